//! The way of packets that have no flow: datagrams, SYNs, and the segment that makes one.

use super::scratch::Scratch;
use super::stages::Stages;
use super::{accounting, admit};
use crate::admission::act::{self, Action};
use crate::admission::binding;
use crate::admission::judge::{self, classify, count};
use crate::admission::layout::records::{MeterKey, NO_SERVICE};
use crate::admission::memory::{Kernel, Verdict};
use crate::admission::protocol::Speaks;
use crate::admission::segment::Segment;
use crate::admission::tcp::handshake::{self, Opening};
use crate::admission::tcp::{connections, options, table};

/// Each UDP packet from a client is a request.
#[inline(never)]
pub fn datagram(kernel: &impl Stages, scratch: &mut Scratch) -> Option<Verdict> {
    let (segment, request) = (&scratch.segment, &mut scratch.request);
    let service = binding::service(kernel, segment);
    if service == NO_SERVICE || binding::is_in_transit(kernel, segment) {
        return None;
    }
    let tenant = if segment.is_from_client() {
        classify::packet(kernel, segment, service, request)?;
        if admit::turns_packet_away(kernel, request) {
            count::refusal(kernel, request);
            return Some(Verdict::Drop);
        }
        request.tenant
    } else {
        binding::origin(kernel, segment.at.half(), &segment.key.client).tenant
    };
    let key = MeterKey { tenant, service };
    count::bytes(
        kernel,
        &segment.at,
        key,
        segment.side,
        segment.payload_length(),
    );
    None
}

#[inline(never)]
pub fn syn(kernel: &impl Stages, scratch: &mut Scratch) -> Option<Verdict> {
    let (syn, request) = (&scratch.segment, &mut scratch.request);
    if !handshake::is_valid(syn) || !make_way(kernel, syn) || binding::is_in_transit(kernel, syn) {
        return None;
    }
    let service = binding::service(kernel, syn);
    if syn.is_from_client() {
        let is_refused = if connections::is_at_limit(kernel, syn) {
            classify::over_connections(kernel, syn, service, request);
            judge::enforces(kernel, request)
        } else {
            classify::packet(kernel, syn, service, request).is_some()
                && admit::turns_packet_away(kernel, request)
        };
        if is_refused {
            (scratch.trace.is_judged, scratch.trace.action) = (true, Action::Reset);
            count::refusal(kernel, request);
            return Some(act::reject_syn(kernel, syn, service, &mut scratch.draft));
        }
        if syn.payload_length() != 0 && reads_requests(kernel, syn, service) == Some(true) {
            options::decline_fast_open(kernel, syn);
        }
        kernel.service(service)?.syns.add(1);
    } else {
        kernel.service(service)?.syn_acks.add(1);
    }
    if syn.is_local {
        handshake::note(kernel, syn);
    }
    None
}

/// Makes the flow of a segment that has none. Gives a verdict unless there now is one.
#[inline(never)]
pub fn open(kernel: &impl Kernel, scratch: &mut Scratch) -> Option<Verdict> {
    let (segment, flow) = (&scratch.segment, &mut scratch.new_flow);
    let opening = handshake::open(kernel, segment, flow);
    if opening == Opening::None {
        return Some(Verdict::Pass);
    }
    let is_late = matches!(opening, Opening::Late | Opening::LateAnswer);
    let service = binding::begin(kernel, segment, flow, is_late);
    if opening == Opening::Subflow {
        flow.conversation.speaks = Speaks::Opaque;
    } else if opening == Opening::LateAnswer {
        flow.conversation.note_unread_request();
    }
    // Handshakes that overlap all pass the check at the SYN, so the exact one is here.
    if connections::take(kernel, segment, &mut flow.tcp) && !is_late && segment.at.is_daemon_alive {
        classify::over_connections(kernel, segment, service, &mut scratch.request);
        if judge::enforces(kernel, &mut scratch.request) {
            connections::give_back(kernel, &flow.tcp);
            count::refusal(kernel, &scratch.request);
            return Some(act::reset_handshake(
                kernel,
                segment,
                flow,
                &mut scratch.draft,
            ));
        }
    }
    if service == NO_SERVICE && flow.tcp.is_counted.load() == 0 {
        return Some(Verdict::Pass);
    }
    if !table::insert(kernel, &segment.key, flow) {
        connections::give_back(kernel, &flow.tcp);
        kernel.settings()?.untracked.add(1);
    } else if segment.is_on_service_port {
        act::detour::remember(kernel, segment, flow);
    }
    None
}

/// Ends an earlier flow on the same ports, once this host shows that it is over. False if the SYN
/// is that flow's.
#[inline(always)]
fn make_way(kernel: &impl Stages, syn: &Segment) -> bool {
    let Some(flow) = table::hold(kernel, &syn.key) else {
        return true;
    };
    let may_be_new = handshake::may_be_new(syn, flow);
    if may_be_new && syn.is_local {
        accounting::discard(kernel, flow);
    }
    accounting::release(kernel, &syn.key, flow);
    may_be_new
}

/// A dry run changes no byte.
#[inline(always)]
fn reads_requests(kernel: &impl Kernel, syn: &Segment, service: u16) -> Option<bool> {
    let declared = kernel.service_rules(syn.at.half(), service)?.declared();
    Some(declared.takes_turns() && syn.at.host(kernel)?.dry_run == 0)
}
