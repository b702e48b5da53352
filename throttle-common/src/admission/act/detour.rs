//! Direct server return: requests come from a balancer, and replies leave by another way. A refusal
//! has to take that way too.

use crate::admission::flow::{Flow, Link};
use crate::admission::memory::Kernel;
use crate::admission::segment::Segment;
use crate::atomic::Word;

const ETHERNET_BYTES: u32 = 14;

/// Whether a reply to the client's segment would not go back the way that it came.
#[inline(never)]
pub fn is_needed(kernel: &impl Kernel, segment: &Segment, way_back: &Link) -> bool {
    let arrival = segment.link(kernel);
    let is_straight =
        arrival.ifindex == way_back.ifindex && is_same(arrival.macs[1], way_back.macs[0]);
    !segment.is_local && way_back.ifindex != 0 && !is_straight
}

/// A refused SYN has no reply to follow, so it follows that of a connection that came as it did.
#[inline(never)]
pub fn remember(kernel: &impl Kernel, segment: &Segment, flow: &Flow) -> Option<()> {
    if !is_needed(kernel, segment, &flow.tcp.way_back) {
        return None;
    }
    let [arrival, way_back] = &kernel.service(flow.binding.service)?.detour;
    store(arrival, segment.link(kernel));
    store(way_back, flow.tcp.way_back);
    Some(())
}

#[inline(never)]
pub(super) fn recall(
    kernel: &impl Kernel,
    syn: &Segment,
    service: u16,
    found: &mut Link,
) -> Option<()> {
    let [arrival, way_back] = &kernel.service(service)?.detour;
    let (earlier, link) = (load(arrival), syn.link(kernel));
    let is_alike = earlier.ifindex == link.ifindex && is_same(earlier.macs[1], link.macs[1]);
    is_alike.then(|| *found = load(way_back))
}

/// Addresses the frame, which has been turned around, for `way_back`.
#[inline(never)]
pub(super) fn take(kernel: &impl Kernel, segment: &Segment, way_back: &Link) -> Option<()> {
    if is_same(way_back.macs[1], [0; 3]) {
        // The kernel strips an Ethernet header for a device that has none.
        return Some(());
    }
    if segment.ip_offset == 0 {
        add_ethernet_header(kernel, segment)?;
    }
    kernel.write(0, &way_back.macs)
}

/// With no addresses.
#[inline(always)]
pub(super) fn add_ethernet_header(kernel: &impl Kernel, segment: &Segment) -> Option<()> {
    let ether_type: u16 = if segment.is_ipv6 { 0x86dd } else { 0x0800 };
    kernel.grow_head(ETHERNET_BYTES)?;
    kernel.write(ETHERNET_BYTES - 2, &ether_type.to_be())
}

/// By hand, since comparing arrays calls `memcmp`, a byte loop in eBPF.
#[inline(always)]
fn is_same(mac: [u16; 3], other: [u16; 3]) -> bool {
    (mac[0] ^ other[0]) | (mac[1] ^ other[1]) | (mac[2] ^ other[2]) == 0
}

#[inline(always)]
fn store(words: &[Word; 2], link: Link) {
    let [first, second]: [u64; 2] = bytemuck::cast(link);
    words[0].store(first);
    words[1].store(second);
}

#[inline(always)]
fn load(words: &[Word; 2]) -> Link {
    bytemuck::cast([words[0].load(), words[1].load()])
}
