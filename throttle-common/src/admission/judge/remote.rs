//! What a third party's answers mean for further calls to it.

use super::count;
use super::request::{BUSY_RETRY_NS, Need, Request};
use crate::address::Address;
use crate::admission::layout::budgets::{Pool, WHOLE_PPM};
use crate::admission::layout::records::Reason;
use crate::admission::layout::remotes::{MAX_REMOTES, Remote};
use crate::admission::memory::{Kernel, Maps};
use crate::admission::protocol::Events;
use crate::admission::segment::{Moment, Segment};

/// A host that finds so many entries in a row taken has none, and only the pool's limit.
const PROBES: u16 = 4;

/// Whether a call of a pool that [has remotes](Pool::has_remotes) may go to its host.
#[inline(never)]
pub(super) fn check(kernel: &impl Kernel, request: &mut Request, pool: &Pool) -> Option<bool> {
    request.remote = find(kernel, &request.at, request.pool, &request.server)?;
    if request.remote == 0 {
        return Some(true);
    }
    let remote = kernel.remote(request.remote.into())?;
    let paused_ns = (remote.paused_until_ns.load()).saturating_sub(request.at.now_ns);
    if paused_ns != 0 {
        return Some(request.refuse(Reason::Paused, paused_ns));
    }
    if kernel.random() % WHOLE_PPM < remote.refused_ppm.load() {
        remote.refused.add(request.begun.into());
        return Some(request.refuse(Reason::Busy, BUSY_RETRY_NS));
    }
    request.is_unlimited = remote.is_limited.load() == 0 && pool.is_fixed.load() == 0;
    Some(true)
}

#[inline(always)]
pub(super) fn count_call(maps: &impl Maps, request: &Request) -> Option<u64> {
    if request.remote == 0 || request.need == Need::Timing {
        return None;
    }
    Some((maps.remote(request.remote.into())?.admitted).add(request.begun.into()))
}

/// The answer to an outbound call has begun.
#[inline(never)]
pub fn count_reply(
    maps: &impl Maps,
    segment: &Segment,
    service: u16,
    events: &Events,
) -> Option<()> {
    let pool = maps.service_rules(segment.at.half(), service)?.pool;
    let asks_for_pause = events.has_failed && events.retry_after[0] != 0;
    if maps.pool(pool.into())?.has_remotes.load() == 0 {
        return asks_for_pause.then(|| count::retry_after(maps, pool, &events.retry_after))?;
    }
    let index = find(maps, &segment.at, pool, &segment.key.server).filter(|it| *it != 0)?;
    let remote = maps.remote(index.into())?;
    if !events.has_failed {
        remote.succeeded.add(1);
        return Some(());
    }
    remote.failed.add(1);
    if asks_for_pause {
        for (word, bytes) in remote.retry_after.iter().zip(&events.retry_after) {
            word.store(*bytes);
        }
        remote.retry_after_count.add(1);
    }
    Some(())
}

/// The host's entry, which it takes if it has none; 0 if there is no room. A CPU that loses the race
/// for an entry passes one call uncounted.
#[inline(never)]
fn find(maps: &impl Maps, at: &Moment, pool: u16, server: &Address) -> Option<u16> {
    let hash = (at.host(maps)?.secret).hash(server.words[0], server.words[1]);
    let key = Remote::key(hash, pool);
    let first = 1 + ((hash >> 32) % (MAX_REMOTES as u64 - u64::from(PROBES))) as u16;
    let mut free = 0;
    for probe in 0..PROBES {
        let index = first + probe;
        match maps.remote(index.into())?.key.load() {
            0 => free = index,
            found if found == key => return Some(index),
            _ => {}
        }
    }
    let remote = maps.remote(free.into())?;
    if free == 0 || remote.key.compare_exchange(0, key).is_err() {
        return Some(0);
    }
    remote.address[0].store(server.words[0]);
    remote.address[1].store(server.words[1]);
    Some(free)
}
