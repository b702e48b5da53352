//! Open-loop HTTP load: Poisson arrivals, which do not slow down when the server does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinSet;

use super::background::Background;
use super::client::{Client, Request};
use super::timer::Timer;
use super::{Outcome, Record, Results};
use crate::control::simulation::exponential;

/// Requests of one kind at one mean rate.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Selects the stream in [`Results`]. Streams may share a name.
    pub name: Arc<str>,
    pub per_second: f64,
    /// Counted from the start of the load.
    pub seconds: Range<f64>,
    /// Each request comes from one of these at random; if there are none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    /// A request that is served is followed by so many at once. Its record is of the whole page.
    pub assets: usize,
}

impl Stream {
    /// `GET /`.
    pub fn new(per_second: f64, seconds: Range<f64>) -> Self {
        Self {
            name: "".into(),
            per_second,
            seconds,
            sources: Vec::new(),
            method: "GET".into(),
            path: "/".into(),
            headers: Vec::new(),
            assets: 0,
        }
    }

    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    #[must_use]
    pub fn sources(mut self, sources: impl IntoIterator<Item = impl Into<IpAddr>>) -> Self {
        self.sources = sources.into_iter().map(Into::into).collect();
        self
    }

    #[must_use]
    pub fn request(mut self, method: &str, path: &str) -> Self {
        self.method = method.into();
        self.path = path.into();
        self
    }

    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    #[must_use]
    pub fn assets(mut self, assets: usize) -> Self {
        self.assets = assets;
        self
    }

    fn encode(&self, keep_alive: bool) -> Request {
        let mut lines = vec![format!("{} {} HTTP/1.1", self.method, self.path)];
        let is_host = |(name, _): &(String, String)| name.eq_ignore_ascii_case("host");
        if !self.headers.iter().any(is_host) {
            lines.push("Host: model".into());
        }
        let headers = self.headers.iter();
        lines.extend(headers.map(|(name, value)| format!("{name}: {value}")));
        if !keep_alive {
            lines.push("Connection: close".into());
        }
        Request {
            method: self.method.clone(),
            bytes: (lines.join("\r\n") + "\r\n\r\n").into_bytes(),
        }
    }

    fn arrival_after(&self, time: Duration, random: &mut Rng) -> Option<Duration> {
        let next = time.as_secs_f64() + exponential(random) / self.per_second;
        (next < self.seconds.end).then(|| Duration::from_secs_f64(next))
    }
}

#[derive(Clone, Debug)]
pub struct Load {
    /// Each request goes to one of these at random.
    pub servers: Vec<SocketAddr>,
    pub streams: Vec<Stream>,
    /// Reuse a source's idle connections, rather than open one for each request.
    pub keep_alive: bool,
    /// For each attempt, from before connecting to the end of the response.
    pub timeout: Duration,
    /// After anything but a 200, try once more, on another of the servers.
    pub retry_elsewhere: bool,
    pub seed: u64,
}

impl Load {
    /// A connection for each request, a timeout of a second and no retry.
    pub fn new(server: impl Into<SocketAddr>, streams: impl IntoIterator<Item = Stream>) -> Self {
        Self {
            servers: vec![server.into()],
            streams: streams.into_iter().collect(),
            keep_alive: false,
            timeout: Duration::from_secs(1),
            retry_elsewhere: false,
            seed: 1,
        }
    }

    #[must_use]
    pub fn keep_alive(mut self) -> Self {
        self.keep_alive = true;
        self
    }

    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the load to its end.
    pub fn run(self, namespace: impl AsFd) -> Result<Results> {
        self.start(namespace)?.finish()
    }

    pub fn start(self, namespace: impl AsFd) -> Result<RunningLoad> {
        ensure!(!self.servers.is_empty(), "a load needs a server");
        let encode = |stream: &Stream| stream.encode(self.keep_alive);
        let run = Arc::new(Run {
            requests: self.streams.iter().map(encode).collect(),
            client: Client::new(self.timeout),
            load: self,
            started: Instant::now(),
            records: Mutex::default(),
        });
        let generated = run.clone();
        let thread = Background::start("load", namespace, move || {
            Ok(async move { tokio::spawn(generated.generate()).await? })
        })?;
        Ok(RunningLoad { run, thread })
    }
}

/// A load under way. Dropping it stops the load.
pub struct RunningLoad {
    run: Arc<Run>,
    thread: Background,
}

impl RunningLoad {
    /// Seconds since the start, on the clock of streams and results.
    pub fn seconds(&self) -> f64 {
        self.run.started.elapsed().as_secs_f64()
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// The requests that have ended by now.
    pub fn so_far(&self) -> Results {
        let records = self.run.records().clone();
        let ends = self.run.load.streams.iter().map(|it| it.seconds.end);
        let seconds = 0.0..ends.fold(0.0, f64::max).min(self.seconds());
        Results { records, seconds }
    }

    /// Waits until every request has ended.
    pub fn finish(mut self) -> Result<Results> {
        self.thread.join()?;
        Ok(self.so_far())
    }
}

struct Run {
    load: Load,
    /// One for each stream.
    requests: Vec<Request>,
    client: Client,
    started: Instant,
    records: Mutex<Vec<Record>>,
}

impl Run {
    fn records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn generate(self: Arc<Self>) -> Result<()> {
        let timer = Timer::new()?;
        let mut random = Rng::with_seed(self.load.seed);
        let mut arrivals = BinaryHeap::new();
        for (index, stream) in self.load.streams.iter().enumerate() {
            let start = Duration::from_secs_f64(stream.seconds.start);
            let first = stream.arrival_after(start, &mut random);
            arrivals.extend(first.map(|at| Reverse((at, index))));
        }
        let mut in_flight = JoinSet::new();
        while let Some(Reverse((at, index))) = arrivals.pop() {
            timer.sleep_until(self.started + at).await?;
            in_flight.spawn(self.clone().request(index, random.fork()));
            while in_flight.try_join_next().transpose()?.is_some() {}
            let next = self.load.streams[index].arrival_after(at, &mut random);
            arrivals.extend(next.map(|at| Reverse((at, index))));
        }
        in_flight.join_all().await;
        Ok(())
    }

    async fn request(self: Arc<Self>, index: usize, mut random: Rng) {
        let (stream, request) = (&self.load.streams[index], &self.requests[index]);
        let servers = &self.load.servers;
        let source = random.choice(&stream.sources).copied();
        let mut server = random.usize(..servers.len());
        let began = Instant::now();
        let mut answer = self.client.send((source, servers[server]), request).await;
        let retried = self.load.retry_elsewhere && answer.outcome != Outcome::OK;
        if retried {
            server = (server + random.usize(1..servers.len().max(2))) % servers.len();
            answer = self.client.send((source, servers[server]), request).await;
        }
        if answer.outcome == Outcome::OK {
            let endpoints = (source, servers[server]);
            let assets = (0..stream.assets).map(|_| self.client.send(endpoints, request));
            let answers = join_all(assets).await.into_iter();
            let worst = answers.max_by_key(|it| (it.outcome != Outcome::OK, it.ended));
            answer = worst.unwrap_or(answer);
        }
        self.records().push(Record {
            stream: stream.name.clone(),
            sent_at_seconds: (began - self.started).as_secs_f64(),
            latency: answer.ended - began,
            outcome: answer.outcome,
            retry_after: answer.retry_after,
            retried,
        });
    }
}
