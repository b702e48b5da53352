//! The recipes of docs/proxies.md, adapted to the testbed, and what each must achieve.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use throttle::demo::{Load, Outcome, Results, Route, Server, ServerSpec, ServiceTime, Stream};

use crate::{Daemon, Host, PATIENCE, client4, wait_until};

/// Compiled in, since a guest has no checkout.
const PAGE: &str = include_str!("../../docs/proxies.md");

pub struct Recipe(&'static str);

impl Recipe {
    #[track_caller]
    pub fn titled(heading: &str) -> Self {
        let (_, rest) = (PAGE.split_once(&format!("# {heading}\n"))).expect("no such heading");
        Self(rest.split("\n##").next().unwrap())
    }

    #[track_caller]
    pub fn block(&self, language: &str) -> String {
        let (_, rest) = (self.0.split_once(&format!("```{language}\n"))).expect("no such block");
        let text = rest.split("```").next().unwrap();
        (text.replace("eth0", "srv0")).replace("10.0.0.0/24", "198.18.0.0/24")
    }

    /// Runs its `ip` and `sysctl` commands.
    pub fn prepare(&self, host: &Host) {
        for line in self.block("sh").lines() {
            if let Some(setting) = line.strip_prefix("sysctl ") {
                let (key, value) = setting.split_once('=').unwrap();
                host.sysctl(key, value);
            } else {
                host.ip(line.strip_prefix("ip ").unwrap());
            }
        }
    }

    pub fn start(&self, host: &Host) -> Daemon {
        host.start(&self.config())
    }

    /// With a limit of 2, which a burst passes on any machine.
    pub fn config(&self) -> String {
        format!("{}limit = 2\n", self.block("toml"))
    }

    /// The application of the recipes. It has workers to spare, so that only the limit refuses.
    pub fn serve(host: &Host) -> Server {
        let mut health = Route::new("/healthz");
        health.service_time = Some(ServiceTime::millis(1));
        let spec = ServerSpec::new(8000, 1000, ServiceTime::millis(100));
        Server::start(host, spec.route(health)).unwrap()
    }
}

/// About twenty requests at once.
pub fn burst(
    client: impl AsFd,
    server: impl Into<SocketAddr>,
    stream: fn(Stream) -> Stream,
) -> Results {
    let load = Load::new(server, [stream(Stream::new(400.0, 0.0..0.05))]);
    load.timeout(PATIENCE).run(client).unwrap()
}

/// Sends bursts until some requests of one are served and the rest refused. Each refusal must be
/// `throttle`'s own: a proxy that has given up on its upstream sends no `Retry-After`.
#[track_caller]
pub fn assert_sheds(
    client: impl AsFd,
    server: impl Into<SocketAddr>,
    stream: fn(Stream) -> Stream,
) {
    let server = server.into();
    wait_until("a burst that is partly refused", || {
        let results = burst(&client, server, stream);
        for record in &results.records {
            let is_refusal = record.outcome == Outcome::BUSY && record.retry_after.is_some();
            assert!(
                is_refusal || record.outcome == Outcome::OK,
                "{results}: {record:?}"
            );
        }
        results.count(Outcome::OK) > 0 && results.count(Outcome::BUSY) > 0
    });
}

/// Blocks one client behind a proxy, who then claims to be another, and sees that other served.
/// `sources` and `explain` must go by the same addresses.
#[track_caller]
pub fn assert_tells_clients_apart(client: &Host, front: impl Into<SocketAddr>, server: &Host) {
    let front = front.into();
    server.throttle(&["block", "198.19.7.1"]);
    let blocked = burst(client, front, |stream| {
        (stream.sources([client4(7, 1)])).header("X-Forwarded-For", "198.19.7.2")
    });
    let requests = blocked.records.len();
    assert_eq!(blocked.count(Outcome::Status(403)), requests, "{blocked}");
    assert_sheds(client, front, |stream| {
        (stream.sources([client4(7, 2)])).header("X-Forwarded-For", "198.19.7.1")
    });

    let sources = server.throttle(&["sources"]);
    let row = format!("198.19.7.1 {requests} {requests} ");
    let words = sources.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains(&row) && words.contains("198.19.7.2"),
        "{sources}"
    );
    let explanation = server.throttle(&["explain", "198.19.7.1"]);
    for words in ["through a listed proxy too", "It was last refused"] {
        assert!(explanation.contains(words), "{explanation}");
    }
}
