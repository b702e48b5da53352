//! The shipped TC programs, segment by segment.

mod classes;
mod connections;
mod disorder;
mod refusals;
mod rig;
mod slots;
mod turns;
