//! The requests of a connection that has several at once.

use super::table;
use crate::admission::flow::{Flow, Phase};
use crate::admission::memory::{Kernel, Steps};
use crate::admission::protocol::Side;
use crate::admission::protocol::http2::{Channel, LISTED_CALLS};
use crate::masked;

/// Of a request that is in flight.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub tenant: u16,
    pub is_unanswered: bool,
}

#[inline(always)]
pub fn find(kernel: &impl Kernel, flow: &mut Flow, stream: u32) -> Option<Open> {
    let open = table::find(kernel, flow, stream).filter(|it| it.phase != Phase::Done)?;
    Some(Open {
        tenant: open.tenant,
        is_unanswered: open.is_unanswered(),
    })
}

/// Notes a stream that is to [end with its connection](cancel_all). False if an older one has its
/// place: then only a lease can free its slot.
#[inline(always)]
pub fn list(kernel: &impl Kernel, flow: &mut Flow, channel: &mut Channel, stream: u32) -> bool {
    let place = channel.listing(stream);
    let is_free = *place == 0 || find(kernel, flow, *place).is_none();
    if is_free {
        *place = stream;
    }
    is_free
}

/// One end has reset the stream, and nothing more of it will be seen.
#[inline(always)]
pub fn cancel(kernel: &impl Kernel, flow: &mut Flow, stream: u32, side: Side, now_ns: u64) {
    let id = flow.tcp.id;
    if let Some(open) = table::find(kernel, flow, stream) {
        super::close(kernel, open, side, true, now_ns);
        // The server may still be working, so a slot that is left lasts until its lease ends.
        open.ticket.store(0);
        table::free(kernel, id, stream);
    }
}

/// The connection is over.
#[inline(always)]
pub fn cancel_all(kernel: &impl Kernel, flow: &mut Flow) -> Option<()> {
    struct Cancelling<'a, K>(&'a K, &'a mut Flow, &'a mut Channel);

    impl<K: Kernel> Steps for Cancelling<'_, K> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            let Self(kernel, flow, channel) = self;
            let index = channel.cancelled;
            channel.cancelled = index.wrapping_add(1);
            let stream = core::mem::take(&mut channel.listed[masked(index, LISTED_CALLS)]);
            if stream != 0 {
                cancel(*kernel, flow, stream, Side::Client, kernel.now_ns());
            }
            true
        }
    }

    let channel = kernel.channel(flow.tcp.id)?;
    kernel.repeat(LISTED_CALLS as u32, &mut Cancelling(kernel, flow, channel));
    Some(())
}
