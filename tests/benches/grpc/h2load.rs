//! h2load on one connection, with Debian's nghttp2 or a current one.

use std::ffi::OsString;
use std::{env, fs};

use throttle_tests::grpc::PORT;
use throttle_tests::{Host, SERVER4, require, succeed};

/// The refusals that a long burst is to bring.
pub const MANY_REFUSALS: usize = 20_000;

pub struct Burst {
    pub name: &'static str,
    pub calls: usize,
    pub streams: u32,
    /// Of each body, or of a gRPC message's one field.
    pub bytes: u16,
    /// From 1.67 on, nghttp2 ends a connection that brings too many odd frames.
    pub is_current: bool,
}

/// For `LD_PRELOAD`.
pub fn current_library() -> OsString {
    env::var_os("NGHTTP2_LIBRARY").expect("use `cargo xtask bench grpc`")
}

/// The HTTP status of each call that ended. Without a `body` they are `GET`s.
pub fn run(host: &Host, burst: &Burst, headers: &[&str], body: &[u8]) -> Vec<u16> {
    let log = host.write("h2load.log", "");
    let mut h2load = host.command(require("h2load", "nghttp2-client"));
    if burst.is_current {
        h2load.env("LD_PRELOAD", current_library());
    }
    if !body.is_empty() {
        h2load.arg("-d").arg(host.write("body", body));
    }
    h2load
        .args(headers.iter().flat_map(|header| ["-H", header]))
        .args(["-n", &burst.calls.to_string()])
        .args(["-m", &burst.streams.to_string()])
        .args(["--connection-inactivity-timeout", "5", "--log-file"])
        .arg(&log)
        .arg(format!("http://{SERVER4}:{PORT}/shop.Orders/Get"));
    succeed(&mut h2load);
    let log = fs::read_to_string(log).unwrap();
    let statuses = log.lines().filter_map(|line| line.split('\t').nth(1));
    // A stream that was reset has -1.
    statuses.filter_map(|it| it.parse().ok()).collect()
}
