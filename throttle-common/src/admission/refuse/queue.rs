//! The kernel's half of the holding queue: a request's first segment waits in the daemon's TAP.

use crate::admission::judge::Need;
use crate::admission::kernel::{Kernel, Verdict, Way};
use crate::admission::layout::budgets::{Pool, STANDINGS};
use crate::admission::layout::flow::{Flow, Parking};
use crate::admission::layout::records::Reason;
use crate::admission::work::Work;

const ETHERNET_BYTES: u32 = 14;

/// Whether the segment is a retransmission of the parked one.
#[inline(always)]
pub fn is_holding(kernel: &impl Kernel, work: &Work, flow: &Flow) -> bool {
    work.now_ns < flow.head.parked_until_ns
        && flow.parking != Parking::Released
        && has_usher(kernel, work)
}

/// Sends a new request behind those that are parked. `None` for one whose daemon has died: it is
/// admitted, so that nobody is stranded.
#[inline(always)]
pub fn prepare(kernel: &impl Kernel, work: &mut Work, flow: &Flow) -> Option<()> {
    if flow.head.parked_until_ns != 0 {
        return has_usher(kernel, work).then_some(());
    }
    let pool = kernel.pool(work.request.pool.into())?;
    work.request.must_queue = pool.queued.load() != 0
        && pool.queued.load() < pool.queue_length.load()
        && may_park(kernel, work, flow, pool)
        && work.host(kernel)?.dry_run == 0;
    Some(())
}

/// On success the verdict must be to redirect.
#[inline(never)]
pub fn park(kernel: &impl Kernel, work: &Work, flow: &mut Flow) -> Option<()> {
    let request = &work.request;
    let pool = kernel.pool(request.pool.into())?;
    if request.refusal.reason != Reason::Busy || !may_park(kernel, work, flow, pool) {
        return None;
    }
    let (queued, length) = (pool.queued.load(), pool.queue_length.load());
    if flow.head.parked_until_ns == 0 {
        let priority = u64::from(request.rank) / STANDINGS as u64;
        let has_place = queued < length || priority < pool.queue_worst_priority.load();
        // One that was turned away before has had its wait.
        if !(has_place || request.must_queue) || flow.held_since_ns != work.now_ns {
            return None;
        }
        flow.head.parked_until_ns = work.now_ns.wrapping_add(pool.queue_wait_ns.load());
        kernel.service(request.service)?.parked.add(1);
    } else if work.now_ns >= flow.head.parked_until_ns || queued > length {
        return None;
    }
    if work.segment.ip_offset == 0 {
        add_ethernet_header(kernel, work)?;
    }
    (flow.head.parked_ifindex, flow.head.parked_pool) = (kernel.ifindex(), request.pool);
    flow.parking = Parking::Allowed;
    pool.queued.add(1);
    kernel.redirect(kernel.settings()?.queue_ifindex.load() as u32, Way::Out);
    Some(())
}

/// The frame enters its interface again, so that `rp_filter` and the firewall see it as it came.
#[inline(always)]
pub fn release(kernel: &impl Kernel, work: &Work) -> Option<Verdict> {
    let flow = kernel.flow(&work.segment.key)?;
    if flow.head.parked_until_ns == 0 {
        return None;
    }
    flow.parking = Parking::Released;
    kernel.redirect(flow.head.parked_ifindex, Way::In);
    Some(Verdict::Redirect)
}

/// The client has closed: its parked frame is to be discarded.
#[inline(always)]
pub fn abandon(flow: &mut Flow) {
    (flow.head.parked_until_ns, flow.parking) = (0, Parking::Abandoned);
}

#[inline(always)]
fn may_park(kernel: &impl Kernel, work: &Work, flow: &Flow, pool: &Pool) -> bool {
    work.request.need == Need::Slot
        && pool.queue_wait_ns.load() != 0
        && !work.segment.is_local
        && flow.parking != Parking::Abandoned
        && has_usher(kernel, work)
}

#[inline(always)]
fn has_usher(kernel: &impl Kernel, work: &Work) -> bool {
    kernel
        .settings()
        .is_some_and(|settings| settings.has_queue(work.now_ns))
}

/// A TAP carries nothing else. The kernel strips it again on the way back.
#[inline(always)]
fn add_ethernet_header(kernel: &impl Kernel, work: &Work) -> Option<()> {
    let ether_type: u16 = if work.segment.is_ipv6 { 0x86dd } else { 0x0800 };
    kernel.grow_head(ETHERNET_BYTES)?;
    kernel.write(ETHERNET_BYTES - 2, &ether_type.to_be())
}
