//! The wait of a request in its server's socket.
//!
//! Only a connection with one request at a time has it: a read of an HTTP/2 connection does not tell
//! which calls it took, and serves only to name the reader's cgroup. A Multipath connection is read
//! through a socket that sends no packet.

use crate::admission::flow::{Flow, Phase};
use crate::admission::layout::reads::Read;
use crate::admission::memory::Kernel;
use crate::admission::segment::Segment;
use crate::admission::slots::Ticket;

/// Before the segment can end the request: copies the time at which the server read it.
#[inline(always)]
pub fn collect(kernel: &impl Kernel, flow: &mut Flow) -> Option<()> {
    let socket = flow.tcp.socket;
    if flow.request.phase == Phase::Waiting && socket != 0 {
        flow.request.read_ns = kernel.socket_read(Read::index(socket))?.time_ns(socket)?;
    }
    Some(())
}

/// A segment with new payload passes. If that is a request's latest, the next read is the request's.
#[inline(never)]
pub fn follow(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow) -> Option<()> {
    let (socket, open) = (flow.tcp.socket, &flow.request);
    if segment.key.is_outbound != 0 || flow.tcp.is_multipath() {
        return None;
    }
    if !segment.is_from_client() {
        // The handshake may not have told: a SYN cookie comes from no socket.
        let sender = kernel.socket();
        if sender != 0 {
            flow.tcp.socket = sender;
        }
        return None;
    }
    let (held, index) = (open.ticket(), Read::index(socket));
    let pool = if socket == 0 {
        return None;
    } else if flow.conversation.has_channel {
        (kernel.service_rules(segment.at.half(), flow.binding.service)?).pool
    } else if open.is_unanswered() && open.asked_ns == segment.at.now_ns {
        open.pool
    } else {
        return None;
    };
    let entry = kernel.socket_read(index)?;
    if held.is_held() {
        entry.expect(socket, held.0);
        kernel.slot_read(held.index())?.store(index.into());
    } else {
        entry.expect(socket, Ticket::claim(pool, 0, 0).0);
    }
    Some(())
}
