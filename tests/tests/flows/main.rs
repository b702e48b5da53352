//! The shipped TC programs, segment by segment.

mod bypass;
mod cgi;
mod classes;
mod connections;
mod detection;
mod disorder;
mod fast_path;
mod inside_tls;
mod learning;
mod pages;
mod proxies;
mod queue;
mod refusals;
mod responses;
mod rig;
mod slots;
mod turns;
mod visits;
