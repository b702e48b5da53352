//! Follows connections: their handshakes, sequence numbers, turns and ends.

mod binding;
mod client;
mod connections;
mod handshake;
mod reading;
mod server;
mod stream;
mod turn;

pub use self::handshake::syn;
use super::judge::{self, Need};
use super::kernel::{Kernel, Verdict};
use super::layout::flow::{Flow, FlowKey, Mode};
use super::layout::records::MeterKey;
use super::refuse;
use super::work::Work;

/// Any TCP segment but a SYN.
#[inline(always)]
pub fn segment(kernel: &impl Kernel, work: &mut Work) -> Option<Verdict> {
    let flow = if let Some(flow) = kernel.flow(&work.segment.key) {
        flow
    } else {
        if let verdict @ (Verdict::Drop | Verdict::Redirect) = handshake::open(kernel, work)? {
            return Some(verdict);
        }
        kernel.flow(&work.segment.key)?
    };
    if flow.mode == Mode::Refused {
        return refuse::tombstone::answer(kernel, work, flow);
    }
    if flow.generation != work.generation {
        binding::renew(kernel, work, flow);
    }
    if work.segment.is_from_client {
        stream::follow::<true>(kernel, work, flow)
    } else {
        stream::follow::<false>(kernel, work, flow)
    }
}

/// Each UDP packet from a client is a request.
#[inline(never)]
pub fn datagram(kernel: &impl Kernel, work: &mut Work) -> Option<Verdict> {
    let service = binding::service(kernel, work);
    let origin = binding::origin(kernel, work.half(), &work.segment.key.client);
    if work.segment.is_from_client {
        judge::classify::by_address(kernel, work, service, origin, Need::Rate)?;
        if !judge::check(kernel, work)? && refuse::is_enforced(kernel, work)? {
            judge::tally::refusal(kernel, work);
            return Some(Verdict::Drop);
        }
        judge::admit(kernel, work);
    } else {
        kernel.service_rules(work.half(), service)?;
    }
    let tenant = origin.tenant;
    judge::tally::bytes(kernel, work, MeterKey { tenant, service });
    None
}

/// Ends a flow. A slot that it holds is left to its lease: the server may still be working.
#[inline(never)]
pub fn remove(kernel: &impl Kernel, key: &FlowKey, flow: &mut Flow) {
    give_back_connection(kernel, flow);
    kernel.remove_flow(key);
}

/// The server is done with the connection.
#[inline(always)]
pub fn end_service(kernel: &impl Kernel, flow: &mut Flow) {
    flow.head.is_ending = 1;
    turn::free_slot(kernel, flow);
    give_back_connection(kernel, flow);
}

#[inline(always)]
fn give_back_connection(kernel: &impl Kernel, flow: &mut Flow) {
    if flow.is_counted.swap(0) != 0 {
        connections::give_back(kernel, &flow.counted_source);
    }
}
