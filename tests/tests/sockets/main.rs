//! Applications on Unix sockets, behind real proxies. Requests that the application holds fill a
//! fixed limit, so no test depends on a speed.

mod gaps;
mod lifecycle;
mod stacks;
mod support;
