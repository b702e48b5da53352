//! A real etcd, inside a host's namespace.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use nix::sys::signal::Signal;

use crate::{CLIENT4, Host, Process, require, wait_until};

/// One member of a cluster, on a host that has the address [`CLIENT4`].
pub struct EtcdMember {
    pub url: String,
    address: SocketAddr,
    data_dir: PathBuf,
    args: Vec<String>,
    process: Option<Process>,
}

impl EtcdMember {
    /// Starts a cluster with etcd's defaults and `options`, and waits until every member listens.
    /// Clients use TLS if the options name a certificate.
    pub fn start_cluster(host: &Host, members: u16, options: &[&str]) -> Vec<Self> {
        let scheme = if options.contains(&"--cert-file") {
            "https"
        } else {
            "http"
        };
        let peer = |index: u16| format!("http://127.0.0.1:{}", 2480 + index);
        let cluster: Vec<_> = (0..members)
            .map(|index| format!("m{index}={}", peer(index)))
            .collect();
        let member = |index: u16| {
            let address = SocketAddr::new(CLIENT4, 2379 + index);
            let (url, data_dir) = (
                format!("{scheme}://{address}"),
                host.dir().join(format!("etcd{index}")),
            );
            let mut args = vec![
                format!("--name=m{index}"),
                format!("--data-dir={}", data_dir.display()),
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={}", peer(index)),
                format!("--initial-advertise-peer-urls={}", peer(index)),
                format!("--initial-cluster={}", cluster.join(",")),
            ];
            args.extend(options.iter().map(ToString::to_string));
            let mut member = Self {
                url,
                address,
                data_dir,
                args,
                process: None,
            };
            member.spawn(host);
            member
        };
        let members: Vec<Self> = (0..members).map(member).collect();
        for member in &members {
            member.wait_until_listening(host);
        }
        members
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("this member has been killed")
    }

    /// Leaves its connections open and silent, as a machine that hangs does.
    pub fn freeze(&self) {
        self.process().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.process().signal(Signal::SIGCONT);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn lose_data(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.data_dir).unwrap();
    }

    pub fn start_again(&mut self, host: &Host) {
        self.spawn(host);
        self.wait_until_listening(host);
    }

    /// The value of one of its Prometheus metrics that has no labels.
    pub fn metric(&self, host: &Host, name: &str) -> f64 {
        let mut curl = host.command(require("curl", "curl"));
        let metrics =
            crate::succeed(curl.args(["-sS", "-m", "30", &format!("{}/metrics", self.url)]));
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value
            .unwrap_or_else(|| panic!("etcd has no metric {name}"))
            .parse()
            .unwrap()
    }

    fn spawn(&mut self, host: &Host) {
        let log = File::create(self.data_dir.with_extension("log")).unwrap();
        let mut command = host.command(require("etcd", "etcd-server"));
        // Older versions refuse to start on ARM without it.
        command
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args(&self.args);
        self.process = Some(Process::spawn(
            command.stdout(log.try_clone().unwrap()).stderr(log),
        ));
    }

    fn wait_until_listening(&self, host: &Host) {
        wait_until("etcd to listen", || {
            host.enter(|| TcpStream::connect(self.address).is_ok())
        });
    }
}
