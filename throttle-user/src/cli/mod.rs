//! The command line.

pub mod check;
pub mod demo;
pub mod doctor;
pub mod fleet;
pub mod replay;
pub mod report;
pub mod simulate;
pub mod sources;
pub mod top;
pub mod usage;
