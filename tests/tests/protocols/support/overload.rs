//! A calm and then a surge, in any protocol, and what a protected server must make of it.
//!
//! Rates are low, so that a busy machine passes. An unprotected server fails by far: it answers nobody in time.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use throttle::demo::{Outcome, Record, Results, Stream};
use throttle_tests::Host;

pub const TIMEOUT: Duration = Duration::from_secs(1);
const CALM_SECONDS: Range<f64> = 0.0..1.5;
const SURGE_SECONDS: Range<f64> = 1.5..11.0;
/// Three seconds into the surge, the queue from its onset must have drained.
const JUDGED_SECONDS: Range<f64> = 4.5..11.0;
const TARGET_SHARE: f64 = 0.85;

/// A server's capacity.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub workers: usize,
    pub service_millis: u64,
}

impl Capacity {
    pub fn per_second(self) -> f64 {
        self.workers as f64 * 1000.0 / self.service_millis as f64
    }

    /// 40% of capacity, then three times it.
    pub fn streams(self) -> [Stream; 2] {
        [
            Stream::new(self.per_second() * 0.4, CALM_SECONDS),
            Stream::new(self.per_second() * 3.0, SURGE_SECONDS),
        ]
    }

    /// Makes `call` on a thread of its own for each arrival of [`Self::streams`], evenly spaced.
    pub fn surge(self, host: &Host, call: impl Fn() -> io::Result<()> + Sync) -> Results {
        let records = Mutex::new(Vec::new());
        let start = Instant::now();
        let timed_call = || {
            let sent_at = start.elapsed();
            let result = call();
            let latency = start.elapsed().saturating_sub(sent_at);
            let outcome = match result.map_err(|error| error.kind()) {
                _ if latency >= TIMEOUT => Outcome::Timeout,
                Ok(()) => Outcome::OK,
                Err(ErrorKind::InvalidData) => Outcome::Corrupt,
                Err(_) => Outcome::Reset,
            };
            let record = record(sent_at.as_secs_f64(), latency, outcome);
            records.lock().unwrap().push(record);
        };
        host.enter(|| {
            thread::scope(|scope| {
                for stream in self.streams() {
                    let mut due = stream.seconds.start;
                    while due < stream.seconds.end {
                        thread::sleep(Duration::from_secs_f64(due).saturating_sub(start.elapsed()));
                        scope.spawn(timed_call);
                        due += 1.0 / stream.per_second;
                    }
                }
            });
        });
        results(records.into_inner().unwrap())
    }

    /// A surge from a client with a pool: it reuses an idle connection, and otherwise opens one.
    pub fn pooled_surge(
        self,
        host: &Host,
        server: SocketAddr,
        greet: impl Fn(&mut TcpStream) -> io::Result<()> + Sync,
        call: impl Fn(&mut TcpStream) -> io::Result<()> + Sync,
    ) -> Results {
        let idle = Mutex::new(Vec::new());
        let open = || {
            let mut socket = TcpStream::connect_timeout(&server, TIMEOUT)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            greet(&mut socket).map(|()| socket)
        };
        self.surge(host, || {
            let reused = idle.lock().unwrap().pop();
            let mut socket = reused.map_or_else(open, Ok)?;
            call(&mut socket)?;
            idle.lock().unwrap().push(socket);
            Ok(())
        })
    }

    #[track_caller]
    pub fn assert_protected(self, results: &Results) {
        self.assert_serves(TARGET_SHARE, results);
    }

    /// For a case that is known to miss the target, and is held to the `share` of capacity that it reaches.
    #[track_caller]
    pub fn assert_serves(self, share: f64, results: &Results) {
        // Requests sent at the very end of the calm may already meet the surge.
        let calm = results.during(CALM_SECONDS.start..CALM_SECONDS.end - 0.3);
        let surge = results.during(JUDGED_SECONDS);
        println!("calm: {calm}\nsurge: {surge}");
        assert_eq!(results.count(Outcome::Corrupt), 0);
        assert_eq!(calm.count(Outcome::OK), calm.records.len());
        assert!(surge.goodput() >= share * self.per_second());
        assert!(surge.latency(Outcome::OK, 0.5).unwrap() < TIMEOUT / 2);
    }
}

pub fn record(sent_at_seconds: f64, latency: Duration, outcome: Outcome) -> Record {
    Record {
        stream: "".into(),
        sent_at_seconds,
        latency,
        outcome,
        retry_after: None,
        retried: false,
    }
}

pub fn results(records: Vec<Record>) -> Results {
    let seconds = CALM_SECONDS.start..SURGE_SECONDS.end;
    Results { records, seconds }
}
