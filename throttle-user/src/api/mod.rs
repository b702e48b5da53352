//! The control API: its JSON types and its client.

/// Implements `Display` for enums without data, by the names that JSON uses.
macro_rules! display_as_in_json {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )+};
}

pub mod admission;
mod change;
mod client;
mod event;
mod explanation;
pub mod fleet;
pub mod gate;
pub mod incident;
pub mod protection;
mod senders;
pub mod spoken;
mod status;
pub mod unix;
pub mod usage;

pub use change::{Outcome, RecordedChange};
pub use client::{Client, NoDaemon};
pub use event::{Event, EventKind};
pub use explanation::Explanation;
pub use senders::Senders;
pub use status::Status;

/// The name of the API's socket in the run directory.
pub const SOCKET_NAME: &str = "api.sock";

/// The body of every answer that is not a success.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Failure {
    pub error: String,
}
