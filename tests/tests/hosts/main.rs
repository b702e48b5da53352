//! Getting onto a host and staying there: devices, the life cycle, packages and old kernels.

mod auto;
mod bridges;
mod containers;
mod direct_return;
mod doctor;
mod guest;
mod interfaces;
mod lifecycle;
mod measuring;
mod package;
mod support;
