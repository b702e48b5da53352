//! The control API: its JSON types and its client.

pub mod admission;
pub mod fleet;
pub mod gate;
pub mod usage;
