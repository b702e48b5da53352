//! New bytes from a client: where requests begin, are judged, and become complete.

use super::{reading, turn};
use crate::admission::judge::{self, Need};
use crate::admission::kernel::{Kernel, Verdict};
use crate::admission::layout::flow::Flow;
use crate::admission::layout::rules::protocol;
use crate::admission::refuse;
use crate::admission::scan::{Grammar, State};
use crate::admission::work::Work;
use crate::packet::tcp_flags::PSH;

/// Leaves the flow's readers as they were unless the segment passes, since it will come again.
#[inline(never)]
pub fn payload(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<Verdict> {
    if refuse::queue::is_holding(kernel, work, flow) {
        return Some(Verdict::Drop);
    }
    let is_part_of_request = match flow.protocol {
        protocol::HTTP => read_http(kernel, work, flow),
        protocol::TLS => read_tls(kernel, work, flow),
        _ => read_plain(kernel, work, flow),
    }?;

    let found = &work.scan.found;
    let is_judged = found.begun != 0 || found.heads != 0;
    if is_judged {
        let need = if found.begun != 0 && !turn::holds_slot(kernel, flow) {
            Need::Slot
        } else {
            Need::Nothing
        };
        judge::classify::on_connection(kernel, work, flow, need)?;
        if let Some(verdict) = refuse::unless_admitted(kernel, work, flow) {
            return Some(verdict);
        }
        judge::admit(kernel, work);
        turn::take_up(kernel, work, flow);
    }
    flow.client.reader = work.scan.reader;
    if flow.protocol == protocol::HTTP {
        flow.identity = work.scan.identity;
    }
    if flow.turn.is_open && is_part_of_request {
        turn::progress(kernel, work, flow, is_complete(work, flow));
    }
    None
}

/// The server has acknowledged bytes that passed out of order.
#[inline(never)]
pub fn caught_up(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    let is_complete = flow.protocol == protocol::TCP || !flow.client.reader.is_inside_message();
    if flow.turn.is_open && !flow.turn.is_complete && is_complete {
        turn::progress(kernel, work, flow, true);
    }
}

#[inline(always)]
fn read_http(kernel: &impl Kernel, work: &mut Work, flow: &Flow) -> Option<bool> {
    let scan = &mut work.scan;
    (scan.reader, scan.identity) = (flow.client.reader, flow.identity);
    let rules = kernel.service_rules(work.generation & 1, flow.service)?;
    scan.is_from_proxy = flow.origin.is_proxy != 0 && rules.reads_forwarded_for != 0;
    let may_be_next = flow.unanswered() == 0 || flow.server.reader.state == State::Lost;
    if scan.reader.state == State::Lost && may_be_next {
        scan.reader.guess_boundary();
    }
    reading::scan(kernel, work, flow.service, Grammar::Requests)?;
    // Bytes of a pipelined request do not move the clock of the one before it.
    Some(!flow.turn.is_open || !flow.turn.is_complete)
}

#[inline(always)]
fn read_tls(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<bool> {
    let scan = &mut work.scan;
    (scan.reader, scan.peer) = (flow.client.reader, flow.server.reader);
    if scan.reader.state == State::Lost {
        scan.reader.guess_boundary();
    }
    let continues = scan.reader.is_inside_message();
    reading::scan(kernel, work, flow.service, Grammar::ClientRecords)?;
    let is_not_tls = flow.client.is_silent && work.scan.reader.state == State::Lost;
    if is_not_tls || work.scan.found.is_multiplexed {
        turn::leave_alone(kernel, flow);
        return None;
    }
    let has_records = work.scan.found.begun != 0;
    if has_records && flow.turn.perhaps_answered_ns != 0 {
        turn::answer_in_hindsight(kernel, flow);
    }
    begin_if(work, has_records && !flow.turn.is_open);
    Some(continues || has_records)
}

#[inline(always)]
fn read_plain(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<bool> {
    const HTTP2_PREFACE: u64 = u64::from_ne_bytes(*b"PRI * HT");
    if flow.client.is_silent && kernel.read(work.segment.payload_start) == Some(HTTP2_PREFACE) {
        turn::leave_alone(kernel, flow);
        return None;
    }
    work.scan.reader = flow.client.reader;
    begin_if(work, !flow.turn.is_open);
    Some(true)
}

/// Without HTTP's framing, a request is whatever the client sends before the server speaks.
#[inline(always)]
fn begin_if(work: &mut Work, begins: bool) {
    let scan = &mut work.scan;
    (scan.found.begun, scan.found.heads) = (begins.into(), begins.into());
    scan.reader.count = scan.reader.count.saturating_add(begins.into());
}

#[inline(always)]
fn is_complete(work: &Work, flow: &Flow) -> bool {
    let is_inside = flow.client.reader.is_inside_message();
    match flow.protocol {
        protocol::HTTP => !is_inside || flow.unanswered() > 1,
        protocol::TLS => !is_inside,
        // A sender pushes the last segment of each write.
        _ => work.segment.has(PSH),
    }
}
