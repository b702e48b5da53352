//! A server, its clients and the kernel's slots in virtual time, to try a controller on.

mod run;
mod server;
mod service_time;
mod trace;
mod workload;

pub use self::{
    run::simulate,
    service_time::{ServiceTime, exponential},
    trace::{Attempt, Moment, Period, Trace},
    workload::{Arrivals, Discipline, Kernel, Stage, Stream, Work, Workload},
};
