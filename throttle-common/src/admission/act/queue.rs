//! The kernel's half of the holding queue: a request's first segment waits in the daemon's TAP.

use super::detour;
use crate::admission::flow::{Flow, Parking};
use crate::admission::judge::{Need, Request};
use crate::admission::layout::budgets::{Pool, STANDINGS};
use crate::admission::layout::records::Reason;
use crate::admission::memory::{Kernel, Verdict, Way};
use crate::admission::segment::Segment;

/// Whether the segment is a retransmission of the parked one.
#[inline(always)]
pub fn is_holding(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> bool {
    segment.is_from_client()
        && segment.at.now_ns < flow.head.parked_until_ns
        && flow.holding.parking != Parking::Released
        && is_served(kernel, segment)
}

/// Whether the request was parked with a daemon that has died since. It is then admitted unjudged.
#[inline(always)]
pub fn is_stranded(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> bool {
    flow.head.parked_until_ns != 0 && !is_served(kernel, segment)
}

/// Whether a new request is to go behind those that are parked.
#[inline(never)]
pub fn has_others_ahead(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &Flow,
    request: &Request,
) -> bool {
    kernel.pool(request.pool.into()).is_some_and(|pool| {
        pool.queued.load() != 0
            && pool.queued.load() < pool.queue_length.load()
            && flow.head.parked_until_ns == 0
            && may_park(kernel, segment, flow, request, pool)
            && segment.at.host(kernel).is_some_and(|it| it.dry_run == 0)
    })
}

/// On success the segment must be [parked](park).
#[inline(never)]
pub(super) fn take_place(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &mut Flow,
    request: &Request,
) -> Option<()> {
    let (pool, now_ns) = (kernel.pool(request.pool.into())?, segment.at.now_ns);
    if request.refusal.reason != Reason::Busy || !may_park(kernel, segment, flow, request, pool) {
        return None;
    }
    let (queued, length) = (pool.queued.load(), pool.queue_length.load());
    if flow.head.parked_until_ns == 0 {
        let priority = u64::from(request.rank) / STANDINGS as u64;
        let has_place = queued < length || priority < pool.queue_worst_priority.load();
        // One that was turned away before has had its wait.
        if !(has_place || request.must_queue) || flow.holding.since_ns != now_ns {
            return None;
        }
        // A burst fills the queue before the daemon has seen any of it.
        if priority > pool.queue_worst_priority.load() {
            pool.queue_worst_priority.store(priority);
        }
        flow.head.parked_until_ns = now_ns.wrapping_add(pool.queue_wait_ns.load());
        kernel.service(request.service)?.parked.add(1);
    } else if now_ns >= flow.head.parked_until_ns || queued > length {
        return None;
    }
    (flow.head.parked_ifindex, flow.head.parked_pool) = (kernel.ifindex(), request.pool as u8);
    flow.holding.parking = Parking::Allowed;
    Some(())
}

#[inline(never)]
pub(super) fn park(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> Option<Verdict> {
    // A TAP carries nothing but Ethernet. The kernel strips the header again on the way back.
    if segment.ip_offset == 0 {
        detour::add_ethernet_header(kernel, segment)?;
    }
    kernel.pool(flow.head.parked_pool.into())?.queued.add(1);
    kernel.redirect(kernel.settings()?.queue_ifindex.load() as u32, Way::Out);
    Some(Verdict::Redirect)
}

/// The frame enters its interface again, so that `rp_filter` and the firewall see it as it came.
#[inline(always)]
pub fn release(kernel: &impl Kernel, flow: &mut Flow) -> Verdict {
    if flow.head.parked_until_ns == 0 {
        return Verdict::Drop;
    }
    flow.holding.parking = Parking::Released;
    kernel.redirect(flow.head.parked_ifindex, Way::In);
    Verdict::Redirect
}

/// The client has closed: its parked frame is to be discarded.
#[inline(always)]
pub fn abandon(flow: &mut Flow) {
    (flow.head.parked_until_ns, flow.holding.parking) = (0, Parking::Abandoned);
}

#[inline(always)]
fn may_park(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &Flow,
    request: &Request,
    pool: &Pool,
) -> bool {
    request.need == Need::Slot
        && pool.queue_wait_ns.load() != 0
        && !segment.is_local
        && flow.holding.parking != Parking::Abandoned
        && is_served(kernel, segment)
}

#[inline(always)]
fn is_served(kernel: &impl Kernel, segment: &Segment) -> bool {
    (kernel.settings()).is_some_and(|settings| settings.has_queue(segment.at.now_ns))
}
