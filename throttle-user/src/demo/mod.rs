//! A server of known capacity and a load that does not back off, for `throttle demo`, the tests
//! and the benchmarks. Each runs on a thread of its own, inside a given network namespace.

mod background;
mod client;
mod http;
mod load;
mod network;
mod protection;
mod results;
mod server;
pub mod surge;
mod timer;
mod workers;

pub use load::{Load, RunningLoad, Stream};
pub use results::{Outcome, Record, Results};
pub use server::{Route, Server, ServerSpec};

pub use crate::control::simulation::ServiceTime;
pub use workers::Phase;
