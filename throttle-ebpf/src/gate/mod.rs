//! The gate's programs: one for XDP, the same at TC, and one that watches what this host sends.

mod frame;
mod maps;

use core::hint::black_box;
use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action, xdp_md};
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use throttle_common::address::Address;
use throttle_common::gate::{self, Arrival, Departure, Offload};
use throttle_common::packet::{self, Link};

use self::frame::SocketBuffer;
use self::maps::Kernel;
use crate::linear::Linear;

/// Never returned to the kernel.
const UNDECIDED: u32 = xdp_action::XDP_ABORTED;

#[xdp(frags)]
pub fn gate_xdp(context: XdpContext) -> u32 {
    let mut verdict = admit_plain_ipv4(context.ctx);
    if verdict == UNDECIDED {
        verdict = admit_plain_ipv6(context.ctx);
    }
    if verdict == UNDECIDED {
        let mut arrival = MaybeUninit::uninit();
        black_box(read_frame(context.ctx, &mut arrival));
        verdict = xdp_verdict(Some(gate_admit(arrival.as_ptr()) != 0));
    }
    verdict
}

#[classifier]
pub fn gate_tc_ethernet(context: TcContext) -> i32 {
    arrive(&context, Link::Ethernet)
}

#[classifier]
pub fn gate_tc_ip(context: TcContext) -> i32 {
    arrive(&context, Link::Ip)
}

#[classifier]
pub fn gate_egress_ethernet(context: TcContext) -> i32 {
    depart(&context, Link::Ethernet)
}

#[classifier]
pub fn gate_egress_ip(context: TcContext) -> i32 {
    depart(&context, Link::Ip)
}

#[inline(always)]
fn arrive(context: &TcContext, link: Link) -> i32 {
    let mut arrival = MaybeUninit::uninit();
    black_box(match link {
        Link::Ethernet => read_buffer::<true>(context.skb.skb, &mut arrival),
        Link::Ip => read_buffer::<false>(context.skb.skb, &mut arrival),
    });
    if gate_admit(arrival.as_ptr()) == 0 {
        TC_ACT_SHOT
    } else {
        TC_ACT_UNSPEC
    }
}

#[inline(always)]
fn depart(context: &TcContext, link: Link) -> i32 {
    let buffer = SocketBuffer(context);
    if gate::observes(&Kernel)
        && let Some(departure) = Departure::read(&buffer, link, buffer.offload())
    {
        gate_observe(&raw const departure);
    }
    TC_ACT_UNSPEC
}

// Parsing has stack frames of its own, so that they do not add to that of `gate_admit`. Each
// returns a number, or Linux 6.1 may take a leftover pointer to the stack for its result.

#[inline(never)]
fn read_frame(context: *mut xdp_md, arrival: &mut MaybeUninit<Arrival>) -> u32 {
    let frame = Linear::of_frame(context);
    arrival
        .write(Arrival::read(&frame, Link::Ethernet, Offload::default()))
        .bytes
}

#[inline(never)]
fn read_buffer<const ETHERNET: bool>(
    context: *mut __sk_buff,
    arrival: &mut MaybeUninit<Arrival>,
) -> u32 {
    let buffer = SocketBuffer(&TcContext::new(context));
    let link = if ETHERNET { Link::Ethernet } else { Link::Ip };
    arrival
        .write(Arrival::read(&buffer, link, buffer.offload()))
        .bytes
}

#[inline(never)]
fn admit_plain_ipv4(context: *mut xdp_md) -> u32 {
    let frame = Linear::of_frame(context);
    let packet = packet::parse_plain_ipv4(&frame);
    xdp_verdict(gate::admit_lean(&Kernel, &frame, packet))
}

#[inline(never)]
fn admit_plain_ipv6(context: *mut xdp_md) -> u32 {
    let frame = Linear::of_frame(context);
    let packet = packet::parse_plain_ipv6(&frame);
    xdp_verdict(gate::admit_lean(&Kernel, &frame, packet))
}

#[inline(always)]
fn xdp_verdict(passes: Option<bool>) -> u32 {
    match passes {
        None => UNDECIDED,
        Some(false) => xdp_action::XDP_DROP,
        Some(true) => xdp_action::XDP_PASS,
    }
}

/// Whether the open connections of each source are to be counted.
#[inline(always)]
pub fn counts_connections() -> bool {
    gate::counts_connections(&Kernel)
}

/// The source that a connection from `address` to `port` counts against, and its limit; zero
/// counts without limiting. `None` if the connection is not counted.
#[inline(always)]
pub fn connection_budget(mut address: Address, port: u16) -> Option<(Address, u32)> {
    let limit = u32::try_from(gate_connection_budget(&raw mut address, port.into())).ok()?;
    Some((address, limit))
}

/// Whether the lists block `address`, such as a client that a proxy names. A dry run changes
/// nothing about the answer.
#[inline(always)]
#[allow(dead_code, reason = "admission is about to call it")]
pub fn is_blocked(address: &Address) -> bool {
    gate_is_blocked(address.words[0], address.words[1]) != 0
}

// Exported functions are global to the verifier: it walks each once, and knows nothing of its
// arguments but that a pointer is null or leads to a whole value.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_admit(arrival: *const Arrival) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let arrival = unsafe { arrival.as_ref() };
    arrival.map_or(1, |arrival| gate::admit(&Kernel, arrival).into())
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_observe(departure: *const Departure) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let Some(departure) = (unsafe { departure.as_ref() }) else {
        return 0;
    };
    gate::observe(&Kernel, departure);
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_is_blocked(high: u64, low: u64) -> u32 {
    gate::is_blocked(&Kernel, Address { words: [high, low] }).into()
}

/// Turns `address` into its source, and returns the limit, or -1.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_connection_budget(address: *mut Address, port: u32) -> i64 {
    // SAFETY: the verifier checks each caller's pointer.
    let Some(address) = (unsafe { address.as_mut() }) else {
        return -1;
    };
    let Some((source, limit)) = gate::connection_budget(&Kernel, *address, port as u16) else {
        return -1;
    };
    *address = source;
    limit.into()
}
