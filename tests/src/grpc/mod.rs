//! Real gRPC peers. Each takes the arguments, and prints the lines, that `peer.py` describes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

use crate::{Host, Process, SERVER4, repository, require, wait_until};

pub const PORT: u16 = 50051;
pub const OK: i32 = 0;
pub const RESOURCE_EXHAUSTED: i32 = 8;
pub const UNAVAILABLE: i32 = 14;

/// A config with one service, named `app`; `more` is further keys of it.
pub fn service(protocol: &str, more: &str) -> String {
    format!("[[service]]\nname = \"app\"\nport = {PORT}\nprotocol = \"{protocol}\"\n{more}\n")
}

/// A program, with its first arguments.
#[derive(Clone)]
pub struct Peer(pub Vec<OsString>);

#[derive(Clone, Debug)]
pub struct Call {
    pub code: i32,
    pub seconds: f64,
    pub message: String,
}

/// A peer at work.
pub struct Running {
    process: Process,
    output: NamedTempFile,
}

impl Peer {
    pub fn grpcio() -> Self {
        let python = require("/usr/bin/python3", "python3");
        let script = repository().join("tests/src/grpc/peer.py");
        Self([python, PathBuf::from("-B"), script].map(Into::into).into())
    }

    /// Only a server.
    pub fn node() -> Self {
        let script = repository().join("tests/src/grpc/peer.js");
        Self([require("node", "nodejs"), script].map(Into::into).into())
    }

    /// Its handler takes `millis`.
    pub fn serve(&self, host: &Host, millis: u32, more: &[&str]) -> Running {
        let mut command = self.command(host, &format!("server {PORT} {millis}"));
        let server = Running::spawn(command.args(more));
        wait_until("the server to listen", || {
            (host.enter(|| TcpStream::connect(("127.0.0.1", PORT)))).is_ok()
        });
        server
    }

    /// On one connection to the testbed's server.
    pub fn call(&self, host: &Host, calls: u32, threads: u32, more: &[&str]) -> Running {
        self.call_at(host, &format!("{SERVER4}:{PORT}"), calls, threads, more)
    }

    pub fn call_at(
        &self,
        host: &Host,
        target: &str,
        calls: u32,
        threads: u32,
        more: &[&str],
    ) -> Running {
        let mut command = self.command(host, &format!("client {target} {calls} {threads}"));
        Running::spawn(command.args(more))
    }

    pub fn command(&self, host: &Host, arguments: &str) -> Command {
        let mut command = host.command(&self.0[0]);
        // grpcio logs each page that a proxy sends in place of a status.
        command.env("GRPC_VERBOSITY", "NONE");
        command.args(&self.0[1..]).args(arguments.split(' '));
        command
    }
}

impl Running {
    fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let sink = File::options().append(true).open(&output).unwrap();
        let process = Process::spawn(command.stdin(Stdio::piped()).stdout(sink));
        Self { process, output }
    }

    /// Of a server.
    pub fn handled(&self) -> usize {
        self.lines().len()
    }

    /// Of a client, so far.
    pub fn calls(&self) -> Vec<Call> {
        let parse = |line: String| {
            let mut words = line.splitn(3, ' ');
            Call {
                code: words.next().unwrap().parse().unwrap(),
                seconds: words.next().unwrap().parse().unwrap(),
                message: words.next().unwrap_or_default().to_owned(),
            }
        };
        self.lines().into_iter().map(parse).collect()
    }

    /// Waits for a client to end.
    #[track_caller]
    pub fn finish(mut self) -> Vec<Call> {
        drop(self.process.stdin.take());
        assert!(self.process.wait_for_exit().success());
        self.calls()
    }

    fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.output).unwrap();
        let whole = text
            .split_inclusive('\n')
            .filter_map(|it| it.strip_suffix('\n'));
        whole.map(str::to_owned).collect()
    }
}

pub fn count(calls: &[Call], code: i32) -> usize {
    calls.iter().filter(|it| it.code == code).count()
}

/// How many TCP connections the host has opened.
pub fn connections_opened(host: &Host) -> u64 {
    let counters = host.enter(|| fs::read_to_string("/proc/thread-self/net/snmp").unwrap());
    let mut rows = counters.lines().filter(|it| it.starts_with("Tcp:"));
    let (names, values) = (rows.next().unwrap(), rows.next().unwrap());
    let mut columns = names.split(' ').zip(values.split(' '));
    let (_, opened) = columns.find(|it| it.0 == "ActiveOpens").unwrap();
    opened.parse().unwrap()
}
