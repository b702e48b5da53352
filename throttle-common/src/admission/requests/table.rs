//! Where a stream's request is kept: in its flow for stream 0, and otherwise in `STREAMS`.

use crate::admission::flow::{Flow, InFlight, Phase, Stream};
use crate::admission::memory::{MAX_STREAMS, Maps};
use crate::admission::slots::{self, Ticket};
use crate::hash::SPREAD;

/// The entries in which one stream may lie.
const PROBES: u32 = 4;

#[inline(always)]
pub fn find<'a>(maps: &'a impl Maps, flow: &'a mut Flow, stream: u32) -> Option<&'a mut InFlight> {
    if stream == 0 {
        return Some(&mut flow.request);
    }
    Some(&mut find_owned(maps, owner(flow.tcp.id, stream))?.request)
}

/// With no free entry, the oldest request makes room: it loses its slot, and gives no sample.
#[inline(always)]
pub fn find_or_make<'a>(
    maps: &'a impl Maps,
    flow: &'a mut Flow,
    stream: u32,
) -> Option<&'a mut InFlight> {
    if stream == 0 {
        return Some(&mut flow.request);
    }
    Some(&mut make(maps, owner(flow.tcp.id, stream))?.request)
}

#[inline(always)]
pub fn free(maps: &impl Maps, flow_id: u64, stream: u32) {
    if stream != 0
        && let Some(entry) = find_owned(maps, owner(flow_id, stream))
    {
        entry.owner.store(0);
    }
}

#[inline(always)]
fn owner(flow_id: u64, stream: u32) -> u64 {
    (flow_id ^ u64::from(stream)).wrapping_mul(SPREAD) | 1 << 63
}

#[inline(always)]
fn entry(maps: &impl Maps, owner: u64, probe: u32) -> Option<&mut Stream> {
    maps.stream(((owner >> 32) as u32).wrapping_add(probe) % MAX_STREAMS as u32)
}

#[inline(never)]
fn find_owned(maps: &impl Maps, owner: u64) -> Option<&mut Stream> {
    (0..PROBES).find_map(|probe| entry(maps, owner, probe).filter(|it| it.owner.load() == owner))
}

#[inline(never)]
fn make(maps: &impl Maps, owner: u64) -> Option<&mut Stream> {
    // The time of the oldest request, with its probe in the lowest bits.
    let mut oldest = u64::MAX;
    for probe in 0..PROBES {
        let entry = entry(maps, owner, probe)?;
        let asked_ns = match entry.owner.load() {
            found if found == owner => return Some(entry),
            0 => 0,
            _ => entry.request.asked_ns,
        };
        oldest = oldest.min(asked_ns & !u64::from(PROBES - 1) | u64::from(probe));
    }
    let entry = entry(maps, owner, oldest as u32 % PROBES)?;
    entry
        .owner
        .compare_exchange(entry.owner.load(), owner)
        .ok()?;
    slots::release(maps, Ticket(entry.request.ticket.swap(0)));
    let request = &mut entry.request;
    (request.phase, request.first_byte_ns, request.worked_ns) = (Phase::Done, 0, 0);
    Some(entry)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::admission::memory::in_memory::InMemory;
    use crate::admission::protocol::Declared;

    #[test]
    fn each_stream_of_each_flow_has_its_own_request() {
        let kernel = InMemory::serving(80, Declared::Opaque);
        let mut flows = [Flow::zeroed(), Flow::zeroed()];
        (flows[0].tcp.id, flows[1].tcp.id) = (SPREAD, SPREAD.rotate_left(7));
        for (class, (flow, stream)) in (1..).zip([(0, 0), (0, 1), (0, 3), (1, 1)]) {
            find_or_make(&kernel, &mut flows[flow], stream)
                .unwrap()
                .class = class;
        }
        free(&kernel, SPREAD, 3);
        let mut class =
            |flow: usize, stream| find(&kernel, &mut flows[flow], stream).map(|it| it.class);
        let found = [
            class(0, 0),
            class(0, 1),
            class(0, 3),
            class(1, 1),
            class(1, 3),
        ];
        assert_eq!(found, [Some(1), Some(2), None, Some(4), None]);
    }
}
