//! A server, its clients and the kernel's slots in virtual time, to try a controller on.

mod kernel;
mod run;
mod server;
mod service_time;
mod trace;
mod workload;

pub use self::{
    run::{TICK, simulate},
    service_time::{ServiceTime, exponential},
    trace::{Attempt, Moment, Period, Trace},
    workload::{Discipline, Stage, Stream, Work, Workload},
};
