//! An HTTP server of known capacity. Like most, it finishes a request whose client has gone.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, oneshot};

use super::background::Background;
use super::http::{Connection, FILLER, FILLER_HEADER, Head, has_body};
use super::timer::Timer;
use super::workers::Workers;
use super::{Phase, ServiceTime};

/// Deep enough that the workers' queue, not the accept queue, is where an overload waits.
const BACKLOG: u32 = 4096;

/// What the server does with requests whose path begins with `prefix`.
#[derive(Clone, Debug)]
pub struct Route {
    pub prefix: String,
    /// In place of the phase's.
    pub service_time: Option<ServiceTime>,
    pub status: u16,
    pub retry_after_seconds: Option<u32>,
    pub body_bytes: usize,
}

impl Route {
    /// A short 200 in the usual time.
    pub fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.into(),
            service_time: None,
            status: 200,
            retry_after_seconds: None,
            body_bytes: 2,
        }
    }

    fn response(&self, request: &Head) -> Vec<u8> {
        let Self {
            status, body_bytes, ..
        } = *self;
        let retry_after = self
            .retry_after_seconds
            .map_or_else(String::new, |seconds| format!("Retry-After: {seconds}\r\n"));
        let close = if request.closes() {
            "Connection: close\r\n"
        } else {
            ""
        };
        let mut response = format!(
            "HTTP/1.1 {status} Model\r\nContent-Length: {body_bytes}\r\n\
             {FILLER_HEADER}: yes\r\n{retry_after}{close}\r\n"
        )
        .into_bytes();
        if has_body(request.word(0), status) {
            response.extend_from_slice(&vec![FILLER; body_bytes]);
        }
        response
    }
}

#[derive(Clone, Debug)]
pub struct ServerSpec {
    /// On every address, IPv4 and IPv6.
    pub port: u16,
    /// In rising order.
    pub phases: Vec<Phase>,
    /// The first that matches applies.
    pub routes: Vec<Route>,
    pub seed: u64,
}

impl ServerSpec {
    pub fn new(port: u16, workers: usize, service_time: ServiceTime) -> Self {
        let idle = Self {
            port,
            phases: Vec::new(),
            routes: Vec::new(),
            seed: 1,
        };
        idle.then(0.0, workers, service_time)
    }

    /// Changes capacity, `seconds` after the first request.
    #[must_use]
    pub fn then(mut self, seconds: f64, workers: usize, service_time: ServiceTime) -> Self {
        self.phases.push(Phase {
            from: Duration::from_secs_f64(seconds),
            workers,
            service_time,
        });
        self
    }

    #[must_use]
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }
}

/// A running server. Dropping it closes the port and every connection.
pub struct Server {
    shared: Arc<Shared>,
    _thread: Background,
}

impl Server {
    /// Returns once the port is open.
    pub fn start(namespace: impl AsFd, spec: ServerSpec) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                workers: Workers::new(&spec.phases, spec.seed),
                routes: spec.routes,
                requests_read: 0,
                peak_concurrency: 0,
            }),
            rescheduled: Notify::new(),
        });
        let (port, served) = (spec.port, shared.clone());
        let thread = Background::start("server", namespace, move || {
            let listener = listen(port).with_context(|| format!("listening on port {port}"))?;
            Ok(async move {
                let working = tokio::spawn(served.clone().work());
                let accepting = tokio::spawn(served.accept(listener));
                tokio::select! {
                    ended = working => Ok(ended??),
                    ended = accepting => Ok(ended??),
                }
            })
        })?;
        Ok(Self {
            shared,
            _thread: thread,
        })
    }

    pub fn requests_read(&self) -> u64 {
        self.shared.state().requests_read
    }

    /// Requests read and not yet answered, queued ones included.
    pub fn concurrency(&self) -> usize {
        self.shared.state().workers.held()
    }

    pub fn peak_concurrency(&self) -> usize {
        self.shared.state().peak_concurrency
    }

    /// Changes capacity now, until the next phase if there is one.
    pub fn set_capacity(&self, workers: usize, service_time: ServiceTime) {
        self.shared
            .change(|state, now| state.workers.set_capacity(now, workers, service_time));
    }

    pub fn set_routes(&self, routes: Vec<Route>) {
        self.shared.state().routes = routes;
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    socket.listen(BACKLOG)
}

struct State {
    /// A job ends when its sender is dropped.
    workers: Workers<oneshot::Sender<()>>,
    routes: Vec<Route>,
    requests_read: u64,
    peak_concurrency: usize,
}

struct Shared {
    state: Mutex<State>,
    rescheduled: Notify,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the workers up to the present, applies `change`, and moves the timer if need be.
    fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state();
        let (now, planned) = (Instant::now(), state.workers.next_event());
        state.workers.advance(now, drop);
        let result = change(&mut state, now);
        if state.workers.next_event() != planned {
            self.rescheduled.notify_one();
        }
        result
    }

    async fn work(self: Arc<Self>) -> io::Result<()> {
        let timer = Timer::new()?;
        loop {
            let next_event = {
                let workers = &mut self.state().workers;
                workers.advance(Instant::now(), drop);
                workers.next_event()
            };
            match next_event {
                Some(at) => tokio::select! {
                    slept = timer.sleep_until(at) => slept?,
                    () = self.rescheduled.notified() => {}
                },
                None => self.rescheduled.notified().await,
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(self.clone().serve(socket))),
                // Out of descriptors: a real server waits for some to come back, too.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(socket)?;
        loop {
            let request = connection.read_head().await?;
            let body_bytes = request.content_length().unwrap_or(0);
            connection.read_body(body_bytes).await?;
            let (job, done) = oneshot::channel();
            let response = self.change(|state, now| {
                let path = request.word(1);
                let usual = Route::new("");
                let route = state.routes.iter().find(|it| path.starts_with(&it.prefix));
                let route = route.unwrap_or(&usual);
                state.workers.submit(now, job, route.service_time);
                state.requests_read += 1;
                state.peak_concurrency = state.peak_concurrency.max(state.workers.held());
                route.response(&request)
            });
            done.await.ok();
            connection.socket.write_all(&response).await?;
            if request.closes() {
                return Ok(());
            }
        }
    }
}
