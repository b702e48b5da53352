//! A small model server behind the daemon.

use std::{ops::Range, time::Duration};

use throttle::{
    api::{Client, admission},
    demo::{Load, Results, Route, Server, ServerSpec, ServiceTime, Stream},
};
use throttle_tests::{Daemon, SERVER4, Testbed, client4};

const PORT: u16 = 8080;
pub const API: &str = "[[service]]\nname = 'api'\nport = 8080\nprotocol = 'http'\n";
/// With four workers, a server can do this many ordinary requests a second.
pub const CAPACITY: f64 = 50.0;

pub struct Site {
    _server: Server,
    _daemon: Daemon,
    bed: Testbed,
}

impl Site {
    /// An ordinary request takes 80 ms. Each of `routes` has a prefix and its milliseconds.
    pub fn new(config: &str, workers: usize, routes: &[(&str, u64)]) -> Self {
        let mut spec = ServerSpec::new(PORT, workers, ServiceTime::millis(80));
        for &(prefix, millis) in routes {
            spec = spec.route(Route {
                service_time: Some(ServiceTime::millis(millis)),
                ..Route::new(prefix)
            });
        }
        let bed = Testbed::new();
        Self {
            _server: Server::start(&bed.server, spec).unwrap(),
            _daemon: bed.start(config),
            bed,
        }
    }

    /// Returns when the last request has been answered.
    pub fn offer(&self, streams: impl IntoIterator<Item = Stream>) -> Results {
        let load = Load::new((SERVER4, PORT), streams).timeout(Duration::from_secs(5));
        load.run(&self.bed.client).unwrap()
    }

    /// Runs `work` while `polls` go to the next port, where each waits unanswered until its client leaves.
    pub fn beside_polls<T>(&self, polls: Stream, work: impl FnOnce() -> T) -> T {
        let spec = ServerSpec::new(PORT + 1, 1000, ServiceTime::millis(60_000));
        let _server = Server::start(&self.bed.server, spec).unwrap();
        let load = Load::new((SERVER4, PORT + 1), [polls]).timeout(Duration::from_secs(4));
        std::thread::scope(|scope| {
            scope.spawn(|| load.run(&self.bed.client).unwrap());
            work()
        })
    }

    /// Offers `streams`, and gives the daemon's report of `at_s` seconds in.
    pub fn watch(
        &self,
        streams: impl IntoIterator<Item = Stream>,
        at_s: f64,
    ) -> (Results, admission::Report) {
        std::thread::scope(|scope| {
            let report = scope.spawn(|| {
                std::thread::sleep(Duration::from_secs_f64(at_s));
                let client = Client::new(&self.bed.server.run_dir()).unwrap();
                client.status().unwrap().admission
            });
            (self.offer(streams), report.join().unwrap())
        })
    }
}

/// Twenty clients that ask for `path`, which also names the stream.
pub fn crowd(path: &str, per_second: f64, seconds: Range<f64>) -> Stream {
    let stream = Stream::new(per_second, seconds).named(path);
    (stream.request("GET", path)).sources((1..=20).map(|host| client4(0, host)))
}
