//! Hosts on a bridge with an etcd beside their client, each with a server that answers at once.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use etcd_client::Client;
use serde_json::Value;

use crate::{Daemon, EtcdMember, Lan, stderr, stdout, wait_for, wait_until};

const PORT: u16 = 8080;
/// Where requests come from: on a network of its own, so that it can be blocked without etcd.
pub const REQUESTER: &str = "198.18.1.2";

/// Protects the hosts' servers, and makes a tenant `gold` of requests with the key `gold-key`.
pub const GOLD_POLICY: &str = r#"
[[service]]
name = "api"
port = 8080
limit = 100
tenant_header = "X-Api-Key"

[[tenant]]
name = "gold"
keys = ["gold-key"]
"#;

pub struct FleetBed {
    pub etcd: Vec<EtcdMember>,
    pub lan: Lan,
}

impl FleetBed {
    pub fn new(hosts: usize, members: u16) -> Self {
        let lan = Lan::new(hosts);
        lan.client
            .ip(&format!("address add {REQUESTER}/24 dev cli0"));
        let etcd = EtcdMember::start_cluster(&lan.client, members, &[]);
        for (index, host) in lan.servers.iter().enumerate() {
            host.ip(&format!(
                "address add {}/24 dev srv0",
                service_address(index)
            ));
            let listener = host.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).unwrap());
            thread::spawn(move || {
                listener
                    .incoming()
                    .flatten()
                    .for_each(|stream| drop(thread::spawn(|| answer(stream))));
            });
        }
        let bed = Self { etcd, lan };
        wait_until("etcd to elect a leader", || {
            bed.try_fleet(&["history"]).status.success()
        });
        bed
    }

    /// A host's `[fleet]` table, to which keys can be added.
    pub fn table(&self) -> String {
        format!("[fleet]\netcd = {:?}\n", self.urls())
    }

    /// Starts a daemon whose name in the fleet is its host's number.
    pub fn start(&self, host: usize) -> Daemon {
        self.lan.servers[host].start(&format!("{}host = '{host}'", self.table()))
    }

    /// Which of the daemons from [`Self::start`] sums the fleet's demand.
    pub fn tallier(&self) -> usize {
        let read = || {
            self.with_client(async |mut client| {
                client.get("/throttle/v1/live/tallier", None).await.unwrap()
            })
        };
        wait_for("a tallier", || {
            read()
                .kvs()
                .first()?
                .value_str()
                .ok()?
                .split_once('/')?
                .0
                .parse()
                .ok()
        })
    }

    /// Works on etcd directly, as another program could.
    pub fn with_client<T: Send>(&self, work: impl AsyncFnOnce(Client) -> T + Send) -> T {
        self.lan.client.enter(|| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime
                .block_on(async { work(Client::connect(self.urls(), None).await.unwrap()).await })
        })
    }

    /// Starts a daemon on every host, and waits until each has counted them all.
    pub fn start_all(&self) -> Vec<Daemon> {
        let daemons = (0..self.lan.servers.len())
            .map(|host| self.start(host))
            .collect();
        self.wait_for_all("to be counted", |fleet| {
            fleet["hosts"] == self.lan.servers.len()
        });
        daemons
    }

    /// Runs `throttle fleet ARGS` beside etcd.
    pub fn try_fleet(&self, args: &[&str]) -> Output {
        self.lan
            .client
            .try_throttle(&[&["fleet"], args, &["--etcd", &self.urls().join(",")]].concat())
    }

    #[track_caller]
    pub fn fleet(&self, args: &[&str]) -> String {
        let output = self.try_fleet(args);
        assert!(
            output.status.success(),
            "fleet {args:?}: {}",
            stderr(&output)
        );
        stdout(&output)
    }

    #[track_caller]
    pub fn fleet_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.fleet(&[args, &["--json"]].concat())).unwrap()
    }

    pub fn try_push(&self, policy: &str, options: &[&str]) -> Output {
        let file = self.lan.client.write("policy.toml", policy);
        self.try_fleet(&[&["push", file.to_str().unwrap()], options].concat())
    }

    #[track_caller]
    pub fn push(&self, policy: &str, options: &[&str]) -> String {
        let output = self.try_push(policy, options);
        assert!(output.status.success(), "{}", stderr(&output));
        stdout(&output)
    }

    /// The fleet's part of a host's own status.
    #[track_caller]
    pub fn standing(&self, host: usize) -> Value {
        self.lan.servers[host].status()["fleet"].take()
    }

    /// `what` completes "timed out waiting for host 1 …".
    #[track_caller]
    pub fn wait_for_host(&self, host: usize, what: &str, holds: impl Fn(&Value) -> bool) {
        wait_until(&format!("host {host} {what}"), || {
            holds(&self.standing(host))
        });
    }

    #[track_caller]
    pub fn wait_for_all(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        for host in 0..self.lan.servers.len() {
            self.wait_for_host(host, what, &holds);
        }
    }

    #[track_caller]
    pub fn wait_for_revision(&self, revision: u64) {
        self.wait_for_all(&format!("to run revision {revision}"), |fleet| {
            fleet["revision"] == revision
        });
    }

    /// Whether a request of the tenant `gold` to `host` is served.
    pub fn is_served(&self, host: usize) -> bool {
        self.lan.client.enter(|| request(host))
    }

    /// Starts a client of the tenant `gold` for each host, at a rate of 0.
    pub fn traffic(&self) -> Traffic {
        let client = |host| {
            let stream = Arc::new(Stream::default());
            let shared = Arc::downgrade(&stream);
            let send = move || {
                let mut due = Instant::now();
                while let Some(stream) = shared.upgrade() {
                    let rate = stream.per_second.load(Relaxed);
                    if rate > 0 && request(host) {
                        stream.served.fetch_add(1, Relaxed);
                    }
                    // A client that was held up catches up, but not on a whole outage.
                    let interval = Duration::from_secs(1) / if rate > 0 { rate } else { 100 };
                    due = (due + interval).max(
                        Instant::now()
                            .checked_sub(Duration::from_millis(200))
                            .unwrap(),
                    );
                    sleep(due.saturating_duration_since(Instant::now()));
                }
            };
            self.lan.client.enter(|| thread::spawn(send));
            stream
        };
        Traffic((0..self.lan.servers.len()).map(client).collect())
    }

    fn urls(&self) -> Vec<&str> {
        self.etcd.iter().map(|member| &*member.url).collect()
    }
}

/// Requests at steady rates, until it is dropped.
pub struct Traffic(Vec<Arc<Stream>>);

#[derive(Default)]
struct Stream {
    per_second: AtomicU32,
    served: AtomicU32,
}

impl Traffic {
    pub fn offer(&self, per_second: &[u32]) {
        for (stream, rate) in self.0.iter().zip(per_second) {
            stream.per_second.store(*rate, Relaxed);
        }
    }

    /// What each host serves a second, over the coming `window`.
    pub fn measure(&self, window: Duration) -> Vec<f64> {
        let take = || self.0.iter().map(|stream| stream.served.swap(0, Relaxed));
        take().for_each(drop);
        let began = Instant::now();
        sleep(window);
        take()
            .map(|served| f64::from(served) / began.elapsed().as_secs_f64())
            .collect()
    }
}

fn service_address(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 1, 10 + host as u8)
}

fn answer(mut stream: TcpStream) {
    if stream.read(&mut [0; 1024]).is_ok_and(|length| length > 0) {
        drop(
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"),
        );
    }
}

fn request(host: usize) -> bool {
    const TIMEOUT: Duration = Duration::from_millis(500);

    let status = || {
        let mut stream =
            TcpStream::connect_timeout(&(service_address(host), PORT).into(), TIMEOUT)?;
        stream.set_read_timeout(Some(4 * TIMEOUT))?;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: test\r\nX-Api-Key: gold-key\r\n\r\n")?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).map(|()| status)
    };
    status().is_ok_and(|status| status.ends_with(b" 200"))
}
