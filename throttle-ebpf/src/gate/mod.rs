//! The gate's programs: one for XDP, the same at TC, and one that watches what this host sends.

mod frame;
mod maps;

use core::hint::{black_box, cold_path};
use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, TC_ACT_SHOT, TC_ACT_UNSPEC, xdp_action, xdp_md};
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use throttle_common::address::Address;
use throttle_common::gate::{self, Arrival, Departure, Offload, Plain};
use throttle_common::packet::{Bytes, Link};

use self::frame::{SocketBuffer, XdpFrame};
use self::maps::Kernel;
use crate::linear::Linear;

#[xdp(frags)]
pub fn gate_xdp(context: XdpContext) -> u32 {
    let plain = Arrival::read_plain(&Linear::of_frame(context.ctx), Offload::default());
    if admit(plain, |arrival| gate_read_frame(context.ctx, arrival)) {
        xdp_action::XDP_PASS
    } else {
        xdp_action::XDP_DROP
    }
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
    let (buffer, offload) = (context.skb.skb, SocketBuffer(context).offload());
    let passes = match link {
        Link::Ethernet => {
            let plain = Arrival::read_plain(&Linear::of_buffer(buffer), offload);
            admit(plain, |arrival| gate_read_ethernet(buffer, arrival))
        }
        Link::Ip => admit(None, |arrival| gate_read_ip(buffer, arrival)),
    };
    if passes { TC_ACT_UNSPEC } else { TC_ACT_SHOT }
}

/// `read` is for a packet that is not plain.
#[inline(always)]
fn admit(plain: Option<Arrival>, read: impl FnOnce(*mut Arrival) -> u32) -> bool {
    let mut arrival = MaybeUninit::uninit();
    if let Some(plain) = plain {
        arrival.write(plain);
    } else {
        cold_path();
        // Linux 6.1 lets a global function have only memory that has been written.
        arrival = MaybeUninit::zeroed();
        black_box(&mut arrival);
        black_box(read(arrival.as_mut_ptr()));
    }
    // Or LLVM copies the gate for each branch, and doubles its stack.
    black_box(&mut arrival);
    // SAFETY: either branch has written it.
    gate::admit(&Kernel, unsafe { arrival.assume_init_ref() })
}

#[inline(always)]
fn depart(context: &TcContext, link: Link) -> i32 {
    if !gate::observes(&Kernel) {
        return TC_ACT_UNSPEC;
    }
    let buffer = SocketBuffer(context);
    let plain = match link {
        Link::Ethernet => {
            Departure::read_plain(&Linear::of_buffer(context.skb.skb), buffer.offload())
        }
        Link::Ip => Plain::Unusual,
    };
    match plain {
        Plain::Segment(departure) => gate::observe(&Kernel, &departure),
        Plain::Datagram => {}
        Plain::Unusual => {
            if let Some(departure) = Departure::read(&buffer, link, buffer.offload()) {
                gate_observe(&raw const departure);
            }
        }
    }
    TC_ACT_UNSPEC
}

#[inline(always)]
pub fn coarse_now_ns() -> u64 {
    gate::coarse_now_ns(&Kernel)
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
pub fn is_blocked(address: &Address) -> bool {
    gate_is_blocked(address.words[0], address.words[1]) != 0
}

// Exported functions are global to the verifier: it walks each once, and knows nothing of its
// arguments but that a pointer is null or leads to a whole value.

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_read_frame(context: *mut xdp_md, arrival: *mut Arrival) -> u32 {
    let frame = XdpFrame(context);
    read_into(arrival, &frame, Link::Ethernet, Offload::default())
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_read_ethernet(context: *mut __sk_buff, arrival: *mut Arrival) -> u32 {
    let buffer = SocketBuffer(&TcContext::new(context));
    read_into(arrival, &buffer, Link::Ethernet, buffer.offload())
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_read_ip(context: *mut __sk_buff, arrival: *mut Arrival) -> u32 {
    let buffer = SocketBuffer(&TcContext::new(context));
    read_into(arrival, &buffer, Link::Ip, buffer.offload())
}

/// Returns a number, or Linux 6.1 may take a leftover pointer to the stack for the result.
#[inline(always)]
fn read_into(arrival: *mut Arrival, bytes: &impl Bytes, link: Link, offload: Offload) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let Some(arrival) = (unsafe { arrival.as_mut() }) else {
        return 0;
    };
    *arrival = Arrival::read(bytes, link, offload);
    arrival.bytes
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
