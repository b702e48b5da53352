//! Exported functions are global to the verifier: it walks each once, and knows nothing of its
//! arguments but that a pointer is null or leads to a whole value.

use throttle_common::admission::flow::Flow;
use throttle_common::admission::hook::Scratch;
use throttle_common::admission::hook::stages::{self, Request, Stages};
use throttle_common::admission::memory::Kernel;
use throttle_common::admission::protocol::http2::{Channel, Step};
use throttle_common::admission::slots::{self, LeaseClock, Ticket};

use super::Run;

/// The verifier would reject any use of its packet.
const MAPS_ONLY: Run = Run(core::ptr::null_mut());

const DONE: u32 = Step::Done as u32;

/// Exports a function of [`stages`]. It gives `$otherwise` for a null pointer, which nobody passes.
macro_rules! export {
    ($name:ident = $stage:ident($($argument:ident: $type:ty),*) or $otherwise:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name($($argument: *mut $type),*) -> u32 {
            $(
                // SAFETY: the verifier checks each caller's pointer.
                let Some($argument) = (unsafe { $argument.as_mut() }) else {
                    return $otherwise;
                };
            )*
            core::hint::black_box(stages::$stage(&MAPS_ONLY, $($argument),*).into())
        }
    };
}

export!(admission_refuses = refuses(request: Request) or 0);
export!(admission_admit = admit(request: Request) or 0);
export!(http2_read = read_frames(scratch: Scratch, flow: Flow, channel: Channel) or DONE);
export!(http2_describe = describe_call(scratch: Scratch, flow: Flow) or 0);
export!(http2_refuse = refuse_call(scratch: Scratch, channel: Channel) or 0);
export!(http2_advance = advance_call(scratch: Scratch, flow: Flow, channel: Channel) or DONE);
export!(http2_report = report_finding(scratch: Scratch, flow: Flow) or 0);
export!(http2_farewell = compose_farewell(scratch: Scratch, flow: Flow) or 0);
export!(http2_cancel = cancel_calls(flow: Flow) or 0);

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn admission_take_slot(claim: u64, clock: u64) -> u64 {
    slots::take(
        &MAPS_ONLY,
        Ticket(claim),
        LeaseClock(clock),
        MAPS_ONLY.random(),
    )
    .0
}

impl Stages for Run {
    #[inline(always)]
    fn refuses(&self, request: &mut Request) -> bool {
        admission_refuses(request) != 0
    }

    #[inline(always)]
    fn admit(&self, request: &mut Request) {
        admission_admit(request);
    }

    #[inline(always)]
    fn read_frames(&self, scratch: &mut Scratch, flow: &mut Flow, channel: &mut Channel) -> u32 {
        http2_read(scratch, flow, channel)
    }

    #[inline(always)]
    fn describe_call(&self, scratch: &mut Scratch, flow: &mut Flow) -> bool {
        http2_describe(scratch, flow) != 0
    }

    #[inline(always)]
    fn refuse_call(&self, scratch: &mut Scratch, channel: &mut Channel) {
        http2_refuse(scratch, channel);
    }

    #[inline(always)]
    fn advance_call(&self, scratch: &mut Scratch, flow: &mut Flow, channel: &mut Channel) -> u32 {
        http2_advance(scratch, flow, channel)
    }

    #[inline(always)]
    fn report_finding(&self, scratch: &mut Scratch, flow: &mut Flow) {
        http2_report(scratch, flow);
    }

    #[inline(always)]
    fn compose_farewell(&self, scratch: &mut Scratch, flow: &mut Flow) {
        http2_farewell(scratch, flow);
    }

    #[inline(always)]
    fn cancel_calls(&self, flow: &mut Flow) {
        http2_cancel(flow);
    }
}
