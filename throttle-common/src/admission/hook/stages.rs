//! The parts of the pipeline that the verifier is to walk once, however many ways lead to them.
//!
//! The programs export each as a function of its own, which takes nothing but memory. So none of
//! them may touch the packet.

use super::calls;
use super::scratch::Scratch;
use crate::admission::act::farewell;
use crate::admission::flow::Flow;
pub use crate::admission::judge::Request;
use crate::admission::memory::Kernel;
use crate::admission::protocol::http2::{Channel, Step};
use crate::admission::requests::streams;
use crate::admission::{judge, reading};

/// Each method does what the function of its name does. A `u32` is a [`Step`].
pub trait Stages: Kernel + Sized {
    fn refuses(&self, request: &mut Request) -> bool {
        refuses(self, request)
    }

    fn admit(&self, request: &mut Request) {
        admit(self, request);
    }

    fn read_frames(&self, scratch: &mut Scratch, flow: &mut Flow, channel: &mut Channel) -> u32 {
        read_frames(self, scratch, flow, channel)
    }

    fn describe_call(&self, scratch: &mut Scratch, flow: &mut Flow) -> bool {
        describe_call(self, scratch, flow)
    }

    fn refuse_call(&self, scratch: &mut Scratch, channel: &mut Channel) {
        refuse_call(self, scratch, channel);
    }

    fn advance_call(&self, scratch: &mut Scratch, flow: &mut Flow, channel: &mut Channel) -> u32 {
        advance_call(self, scratch, flow, channel)
    }

    fn report_finding(&self, scratch: &mut Scratch, flow: &mut Flow) {
        report_finding(self, scratch, flow);
    }

    fn compose_farewell(&self, scratch: &mut Scratch, flow: &mut Flow) {
        compose_farewell(self, scratch, flow);
    }

    fn cancel_calls(&self, flow: &mut Flow) {
        cancel_calls(self, flow);
    }
}

#[cfg(not(target_arch = "bpf"))]
impl Stages for crate::admission::memory::in_memory::InMemory {}

#[inline(always)]
pub fn refuses(kernel: &impl Kernel, request: &mut Request) -> bool {
    judge::refuses(kernel, request)
}

#[inline(always)]
pub fn admit(kernel: &impl Kernel, request: &mut Request) -> bool {
    judge::admit(kernel, request).is_some()
}

#[inline(always)]
pub fn read_frames(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &Flow,
    channel: &mut Channel,
) -> u32 {
    let step = reading::frames(kernel, &scratch.segment, flow, channel, &mut scratch.cursor);
    step.unwrap_or(Step::Done) as u32
}

/// Looks the channel up for itself. That holds the key to the routes, and Linux 6.1 takes a key from
/// the stack or a map, but not through a global function's argument.
#[inline(always)]
pub fn describe_call(kernel: &impl Kernel, scratch: &mut Scratch, flow: &mut Flow) -> bool {
    let channel = kernel.channel(flow.tcp.id);
    channel.is_some_and(|channel| calls::describe(kernel, scratch, flow, channel).is_some())
}

#[inline(always)]
pub fn refuse_call(kernel: &impl Kernel, scratch: &mut Scratch, channel: &mut Channel) -> bool {
    calls::refuse(kernel, scratch, channel).is_some()
}

#[inline(always)]
pub fn advance_call(
    kernel: &impl Kernel,
    scratch: &mut Scratch,
    flow: &mut Flow,
    channel: &mut Channel,
) -> u32 {
    calls::advance(kernel, scratch, flow, channel);
    Step::Next as u32
}

#[inline(always)]
pub fn report_finding(kernel: &impl Kernel, scratch: &Scratch, flow: &Flow) -> bool {
    calls::report(kernel, scratch, flow).is_some()
}

#[inline(always)]
pub fn compose_farewell(kernel: &impl Kernel, scratch: &mut Scratch, flow: &Flow) -> bool {
    let channel = kernel.channel(flow.tcp.id);
    let composed = channel.map(|it| farewell::compose(kernel, &it.farewell, &mut scratch.draft));
    composed.is_some()
}

#[inline(always)]
pub fn cancel_calls(kernel: &impl Kernel, flow: &mut Flow) -> bool {
    streams::cancel_all(kernel, flow).is_some()
}
