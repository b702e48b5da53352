//! The pure step from a policy to the contents of the kernel's maps.

pub mod admission;
pub mod gate;
