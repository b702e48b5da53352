//! The Prometheus endpoint. It is open only while the policy has a `[metrics]` table.

mod classes;
mod series;
mod sheet;
mod tenants;

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use self::classes::Chosen;
use self::tenants::Ranking;
use crate::api::Status;
use crate::api::admission::Report;
use crate::policy::Policy;

/// The port has no authentication, so these two bound what its clients can take from the daemon.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

/// After a failed `accept`, whose usual cause is a want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Latest = watch::Receiver<Arc<Status>>;

#[derive(Default)]
pub struct Metrics {
    serving: Option<Serving>,
}

/// A port that is bound, but not yet served.
pub struct Staged(Option<(SocketAddr, TcpListener)>);

/// Who has series, from one scrape to the next.
#[derive(Default)]
struct Busiest {
    classes: Chosen,
    tenants: Ranking,
}

struct Serving {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Metrics {
    /// Binds the address of `policy`, if that is not the one being served.
    pub fn stage(&self, policy: &Policy) -> Result<Staged> {
        let wanted = policy.metrics.as_ref().map(|it| it.listen);
        let Some(address) = wanted.filter(|it| Some(*it) != self.address()) else {
            return Ok(Staged(None));
        };
        let listener =
            bind(address).with_context(|| format!("cannot serve metrics on {address}"))?;
        listener.set_nonblocking(true)?;
        Ok(Staged(Some((address, TcpListener::from_std(listener)?))))
    }

    pub fn flip(&mut self, policy: &Policy, staged: Staged, status: Latest) {
        if let Some((address, listener)) = staged.0 {
            let task = tokio::spawn(serve(listener, status));
            self.serving = Some(Serving { address, task });
        } else if policy.metrics.is_none() {
            self.serving = None;
        }
    }

    fn address(&self) -> Option<SocketAddr> {
        self.serving.as_ref().map(|it| it.address)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One config serves a whole cluster, in which some kernels may have no IPv6.
fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    std::net::TcpListener::bind(address).or_else(|error| match error.raw_os_error() {
        Some(libc::EAFNOSUPPORT) if address.ip().is_unspecified() => {
            std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        }
        _ => Err(error),
    })
}

async fn serve(listener: TcpListener, status: Latest) {
    let router = Router::new()
        .route("/metrics", get(scrape))
        .with_state((status, Arc::default()));
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        let exchange = (http1::Builder::new().keep_alive(false))
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(timeout(CONNECTION_LIFETIME, exchange));
    }
}

async fn scrape(
    State((status, busiest)): State<(Latest, Arc<Mutex<Busiest>>)>,
) -> Result<impl IntoResponse, StatusCode> {
    let (mut status, now) = (Arc::clone(&status.borrow()), Instant::now());
    let mut busiest = busiest.lock().unwrap_or_else(PoisonError::into_inner);
    let admission = &mut Arc::make_mut(&mut status).admission;
    admission.tenants = busiest.tenants.busiest_first(&admission.tenants, now);
    omit_unused(admission);
    let classes = busiest.classes.choose(&status.admission.pools, now);
    let text = series::render(&status, &classes).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    Ok(([(CONTENT_TYPE, kind)], text))
}

/// Ports come and go by the thousand on some hosts, and each name that was ever scraped stays in Prometheus.
fn omit_unused(report: &mut Report) {
    (report.services).retain(|it| !it.found || it.has_had_traffic());
    let pools: HashSet<_> = report.services.iter().map(|it| &it.pool).collect();
    report.pools.retain(|it| pools.contains(&it.name));
}
