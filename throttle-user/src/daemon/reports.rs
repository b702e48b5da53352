//! The datagram socket on which applications report their own latency.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::UnixDatagram;
use tokio::sync::broadcast;

use super::engine::Engine;
use super::mailbox::Mailbox;
use crate::api::admission::LatencyReport;
use crate::api::{Event, EventKind};

pub const SOCKET_NAME: &str = "report.sock";

/// Twice the longest report.
const MAX_DATAGRAM_BYTES: usize = 2048;
/// Bounds the work of one visit to the control loop.
const MAX_BATCH: usize = 256;
/// A sender gets no answer, so its mistake is a warning, and it will make that mistake often.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

pub fn spawn(
    run_dir: &Path,
    engine: Mailbox<Engine>,
    events: broadcast::Sender<Event>,
) -> Result<()> {
    let path = run_dir.join(SOCKET_NAME);
    let socket = UnixDatagram::bind(&path)
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    tokio::spawn(async move {
        let mut next_warning = Instant::now();
        while socket.readable().await.is_ok() {
            let batch = receive(&socket);
            let Ok(taken) = engine.ask(|engine| take(batch, engine)).await else {
                return;
            };
            if let Err(error) = taken
                && Instant::now() >= next_warning
            {
                next_warning = Instant::now() + WARNING_INTERVAL;
                let message = format!("a report was ignored: {error:#}");
                let warning = Event::new(EventKind::Warning, SOCKET_NAME, message);
                events.send(warning).ok();
            }
        }
    });
    Ok(())
}

fn receive(socket: &UnixDatagram) -> Vec<Result<LatencyReport>> {
    let mut buffer = [0; MAX_DATAGRAM_BYTES + 1];
    let next = || {
        let length = socket.try_recv(&mut buffer).ok()?;
        Some(parse(&buffer[..length]))
    };
    std::iter::from_fn(next).take(MAX_BATCH).collect()
}

fn parse(datagram: &[u8]) -> Result<LatencyReport> {
    ensure!(
        datagram.len() <= MAX_DATAGRAM_BYTES,
        "it is longer than {MAX_DATAGRAM_BYTES} bytes"
    );
    Ok(serde_json::from_slice(datagram)?)
}

/// Takes every good report, and fails with the last bad one.
fn take(batch: Vec<Result<LatencyReport>>, engine: &mut Engine) -> Result<()> {
    let mut outcome = Ok(());
    for report in batch {
        outcome = (report.and_then(|it| engine.take_report(&it))).and(outcome);
    }
    outcome
}
