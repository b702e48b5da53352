//! The versioned files of the state directory.

pub mod changes;
pub mod ids;
pub mod usage;
pub mod versioned;
