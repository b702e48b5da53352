//! The real binary between real clients and real servers.

mod browsers;
mod connections;
mod databases;
mod demo;
mod outbound;
mod pipelining;
mod refusals;
mod streams;
mod support;
mod tls;
mod tls_matrix;
mod trace;
mod transports;
mod untimed;
