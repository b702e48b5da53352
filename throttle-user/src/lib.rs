//! Keeps a Linux service answering under overload, from XDP and TC.
//!
//! [`control`] is the supported public API: the limit algorithms, with no I/O and no clock. The
//! other modules make up the `throttle` binary. Each imports only from those listed before it.

#[doc(hidden)]
pub mod text;

mod shapes;

mod pacing;

#[doc(hidden)]
pub mod policy;

pub use throttle_control as control;

#[doc(hidden)]
pub mod replay;

#[doc(hidden)]
pub mod kernel;

#[doc(hidden)]
pub mod discovery;

#[doc(hidden)]
pub mod api;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod recording;

#[doc(hidden)]
pub mod fleet;

#[doc(hidden)]
pub mod daemon;

#[doc(hidden)]
pub mod demo;

#[doc(hidden)]
pub mod cli;
