//! The algorithms through the real binary. Their behaviour in detail is tested in virtual time,
//! beside their code.

mod capacity;
mod classes;
mod live;
mod recording;
mod simulate;
mod site;
mod slower;
mod traces;
