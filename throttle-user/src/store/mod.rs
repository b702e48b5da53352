//! The versioned files of the state directory.

pub mod usage;
