//! The TC programs that time and admit requests.

mod frame;
mod maps;

use aya_ebpf::bindings::{__sk_buff, TC_ACT_REDIRECT, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns, bpf_loop};
use aya_ebpf::{macros::classifier, programs::TcContext};
use core::ffi::c_void;
use throttle_common::admission::hook;
use throttle_common::admission::kernel::{Kernel, Steps, Verdict, Way};
use throttle_common::packet::Link;

use crate::linear::Linear;

/// One run of a program.
struct Run(*mut __sk_buff);

#[classifier]
pub fn ingress_ethernet(context: TcContext) -> i32 {
    packet(&context, Link::Ethernet, Way::In)
}

#[classifier]
pub fn ingress_ip(context: TcContext) -> i32 {
    packet(&context, Link::Ip, Way::In)
}

#[classifier]
pub fn egress_ethernet(context: TcContext) -> i32 {
    packet(&context, Link::Ethernet, Way::Out)
}

#[classifier]
pub fn egress_ip(context: TcContext) -> i32 {
    packet(&context, Link::Ip, Way::Out)
}

/// On the holding queue's TAP.
#[classifier]
pub fn release(context: TcContext) -> i32 {
    maps::work(Way::In).map_or(TC_ACT_SHOT, |work| {
        action(hook::release(&Run(context.skb.skb), work))
    })
}

/// Never attached: the daemon runs it.
#[classifier]
pub fn reap(context: TcContext) -> i32 {
    hook::reap(&Run(context.skb.skb));
    TC_ACT_SHOT
}

#[inline(always)]
fn packet(context: &TcContext, link: Link, way: Way) -> i32 {
    if link == Link::Ethernet && is_bystander(context.skb.skb) {
        return TC_ACT_UNSPEC;
    }
    maps::work(way).map_or(TC_ACT_UNSPEC, |work| {
        action(hook::packet(&Run(context.skb.skb), work, link, way))
    })
}

#[inline(never)]
fn is_bystander(buffer: *mut __sk_buff) -> bool {
    hook::is_bystander(&Run(buffer), &Linear::of_buffer(buffer)) == Some(true)
}

#[inline(always)]
fn action(verdict: Verdict) -> i32 {
    if verdict == Verdict::Pass {
        // Later programs on the hook still run.
        TC_ACT_UNSPEC
    } else if core::hint::black_box(verdict) == Verdict::Redirect {
        TC_ACT_REDIRECT
    } else {
        TC_ACT_SHOT
    }
}

impl Kernel for Run {
    #[inline(always)]
    fn now_ns(&self) -> u64 {
        // SAFETY: the helper takes nothing.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn random(&self) -> u64 {
        // SAFETY: the helper takes nothing.
        unsafe { u64::from(bpf_get_prandom_u32()) << 32 | u64::from(bpf_get_prandom_u32()) }
    }

    #[inline(always)]
    fn repeat(&self, limit: u32, steps: &mut impl Steps) {
        extern "C" fn step<S: Steps>(_index: u32, steps: &mut S) -> i64 {
            (!steps.step()).into()
        }

        #[inline(always)]
        fn run<S: Steps>(limit: u32, steps: &mut S) {
            // SAFETY: the helper calls `step` with `steps`, which lies on the stack, and keeps
            // neither.
            unsafe {
                bpf_loop(limit, step::<S> as *mut c_void, (&raw mut *steps).cast(), 0);
            }
        }
        run(limit, steps);
    }
}
