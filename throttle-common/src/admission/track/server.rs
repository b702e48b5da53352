//! New bytes from a server: where requests are answered.

use super::{reading, turn};
use crate::admission::kernel::Kernel;
use crate::admission::layout::flow::{Flow, Mode};
use crate::admission::layout::records::outcome;
use crate::admission::layout::rules::protocol;
use crate::admission::scan::{CONNECT, Grammar, Reader, State};
use crate::admission::work::Work;

#[inline(never)]
pub fn payload(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<()> {
    (work.scan.reader, work.scan.peer) = (flow.server.reader, flow.client.reader);
    match flow.protocol {
        protocol::HTTP => read_http(kernel, work, flow),
        protocol::TLS => read_tls(kernel, work, flow),
        _ => {
            turn::answer(kernel, flow, work.now_ns, outcome::ANSWERED);
            Some(())
        }
    }
}

#[inline(always)]
fn read_http(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<()> {
    let reader = &mut work.scan.reader;
    if reader.state == State::Lost {
        if flow.unanswered() == 0 {
            return None;
        }
        // If a response starts here, it is taken for the latest request's.
        reader.guess_boundary();
        reader.count = flow.client.reader.count.wrapping_sub(1);
    }
    reading::scan(kernel, work, flow.service, Grammar::Responses)?;
    let (reader, found) = (&mut work.scan.reader, &work.scan.found);
    if flow.server.is_silent && found.begun == 0 && reader.state == State::Lost {
        turn::leave_alone(kernel, flow);
        return None;
    }
    // A response to a request that was not seen, or no longer remembered, may be a `HEAD`'s.
    let unanswered = flow.client.reader.count.wrapping_sub(reader.count);
    if unanswered >= Reader::MAX_PIPELINED {
        reader.lose();
        if (unanswered as i32) < 0 {
            reader.count = flow.client.reader.count;
        }
    }
    flow.server.reader = *reader;
    if found.begun != 0 {
        respond(kernel, work, flow);
    }
    Some(())
}

#[inline(always)]
fn respond(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    let status = work.scan.found.status;
    let has_failed = status == 429 || status >= 500;
    if has_failed && work.segment.key.is_outbound != 0 {
        publish_retry_after(kernel, work, flow);
    }
    let outcome = if has_failed {
        outcome::FAILED
    } else {
        outcome::ANSWERED
    };
    if status == 101 || (flow.client.reader.code == CONNECT && status < 300) {
        flow.mode = Mode::Untimed;
    }
    if flow.unanswered() == 0 || flow.mode == Mode::Untimed {
        turn::answer(kernel, flow, work.now_ns, outcome);
    } else {
        turn::answer_one_of_many(kernel, flow, work.now_ns, outcome);
    }
}

#[inline(always)]
fn publish_retry_after(kernel: &impl Kernel, work: &Work, flow: &Flow) {
    let text = &work.scan.found.retry_after;
    if text[0] != 0
        && let Some(pool) = kernel.pool(flow.turn.pool.into())
    {
        for (word, bytes) in pool.retry_after.iter().zip(text) {
            word.store(*bytes);
        }
        pool.retry_after_count.add(1);
    }
}

#[inline(always)]
fn read_tls(kernel: &impl Kernel, work: &mut Work, flow: &mut Flow) -> Option<()> {
    if work.scan.reader.state == State::Lost {
        work.scan.reader.guess_boundary();
    }
    let was_established = work.scan.reader.is_past_tickets();
    reading::scan(kernel, work, flow.service, Grammar::ServerRecords)?;
    let (reader, found) = (&work.scan.reader, &work.scan.found);
    flow.server.reader = *reader;

    // What came before any request, or before a record of another length, was a ticket.
    let known_length = &kernel.service(flow.service)?.ticket_length;
    let saw_ticket = match found.begun {
        0 => found.doubtful_length != 0 && !flow.turn.is_open,
        _ => !was_established && reader.ticket_length() != 0,
    };
    if saw_ticket {
        known_length.store(reader.ticket_length().into());
    }
    if found.begun != 0 {
        turn::answer(kernel, flow, work.now_ns, outcome::ANSWERED);
    } else if found.doubtful_length != 0 && u64::from(found.doubtful_length) != known_length.load()
    {
        turn::perhaps_answer(kernel, flow, work.now_ns);
    }
    Some(())
}
