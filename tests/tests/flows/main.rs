//! The shipped TC programs, segment by segment.

mod rig;
mod slots;
