//! The TC programs that time and admit requests.

mod frame;
mod maps;
mod reads;
mod stack;
mod stages;
mod trace;
mod unix;

use aya_ebpf::bindings::{__sk_buff, TC_ACT_REDIRECT, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns, bpf_loop};
use aya_ebpf::{macros::classifier, programs::TcContext};
use core::ffi::c_void;
use throttle_common::admission::hook;
use throttle_common::admission::layout::flow::FlowKey;
use throttle_common::admission::memory::{Kernel, Maps, Route, Steps, Verdict, Way};
use throttle_common::admission::slots::{LeaseClock, Ticket};
use throttle_common::{hash::SPREAD, packet::Link};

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
    let scratch = maps::scratch(Way::In);
    (scratch.and_then(|it| hook::release(&Run(context.skb.skb), it))).map_or(TC_ACT_SHOT, action)
}

/// Never attached: the daemon runs it.
#[classifier]
pub fn reap(context: TcContext) -> i32 {
    hook::reap(&Run(context.skb.skb));
    TC_ACT_SHOT
}

#[inline(always)]
fn packet(context: &TcContext, link: Link, way: Way) -> i32 {
    if link == Link::Ethernet && hook::passes_at_once(&Run(context.skb.skb), way) == Some(true) {
        return TC_ACT_UNSPEC;
    }
    let Some(scratch) = maps::scratch(way) else {
        return TC_ACT_UNSPEC;
    };
    let run = Run(context.skb.skb);
    let Some(verdict) = hook::packet(&run, scratch, link, way) else {
        return TC_ACT_UNSPEC;
    };
    if let Some(trace) = run.settings().and_then(|it| scratch.trace_for(it)) {
        trace::admission_trace(trace);
    }
    action(verdict)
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
    fn coarse_now_ns(&self) -> u64 {
        crate::gate::coarse_now_ns()
    }

    #[inline(always)]
    fn random(&self) -> u64 {
        // SAFETY: the helper takes nothing.
        u64::from(unsafe { bpf_get_prandom_u32() }).wrapping_mul(SPREAD)
    }

    #[inline(always)]
    fn route_to_server(&self, key: &FlowKey) -> Route {
        stack::route_to_server(self.0, key)
    }

    #[inline(always)]
    fn has_socket(&self, key: &FlowKey) -> bool {
        stack::has_socket(self.0, key)
    }

    #[inline(always)]
    fn take_slot(&self, claim: Ticket, clock: LeaseClock) -> Ticket {
        Ticket(stages::admission_take_slot(claim.0, clock.0))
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
