//! Programs, maps and links: the only code that knows aya.

pub mod admission;
pub mod gate;
pub mod meters;
pub mod queue;
