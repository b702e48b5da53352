//! What these tests share.

pub mod http;
pub mod nginx;
pub mod overload;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use throttle::api::protection::Reason;
use throttle::api::{Client, admission};
use throttle_tests::{Host, PATIENCE, repository, require, wait_until};

/// A config with one service, named `app`; `more` is further keys of it.
pub fn service(port: u16, protocol: &str, more: &str) -> String {
    format!("[[service]]\nname = \"app\"\nport = {port}\nprotocol = \"{protocol}\"\n{more}\n")
}

/// What the daemon on `host` says of its only service, and of that service's pool.
pub fn status(host: &Host) -> (admission::Service, admission::Pool) {
    let status = Client::new(&host.run_dir()).unwrap().status().unwrap();
    let admission::Report {
        services, pools, ..
    } = &status.admission;
    (services[0].clone(), pools[0].clone())
}

/// Why that service is not fully protected.
pub fn gap(host: &Host) -> Option<Reason> {
    status(host).0.protection?.reason()
}

/// A connection on which no read or write waits for ever.
pub fn connect(host: &Host, server: impl Into<SocketAddr>) -> io::Result<TcpStream> {
    let server = server.into();
    let socket = host.enter(|| TcpStream::connect_timeout(&server, PATIENCE))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

pub fn wait_for_port(host: &Host, port: u16) {
    wait_until(&format!("port {port} to open"), || {
        connect(host, ([127, 0, 0, 1], port)).is_ok()
    });
}

/// Debian's Python, which is the one that sees Debian's modules, on a script of the repository.
pub fn python(host: &Host, script: &str) -> Command {
    let mut command = host.command(require("/usr/bin/python3", "python3"));
    command.arg("-B").arg(repository().join(script));
    command
}

/// One of the scripts beside these tests.
pub fn script(host: &Host, name: &str) -> Command {
    python(host, &format!("tests/tests/protocols/scripts/{name}"))
}

pub fn curl(host: &Host) -> Command {
    let mut command = host.command(require("curl", "curl"));
    command.args(["--disable", "--silent", "--show-error", "--max-time", "20"]);
    command
}
