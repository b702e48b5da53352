//! The versioned files of the state directory.

pub mod changes;
pub mod events;
pub mod ids;
pub mod incidents;
pub mod lists;
pub mod usage;
pub mod versioned;
