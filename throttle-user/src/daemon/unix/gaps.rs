//! Each way in which the requests to a Unix socket cannot be refused, and what to say.

use std::path::Path;

use super::responder::{DeliveryFault, RequestCounters};
use crate::api::protection::{Gap, Reason};
use crate::control::Average;
use crate::kernel::unix::MINIMUM_LINUX;

/// Shares are of about this many of the latest connections or requests.
pub const MEMORY: f64 = 100.0;

const USE_A_PORT: &str = "have the application listen on a port of 127.0.0.1, and protect that";

/// Why a client's connections cannot be refused.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("it is no proxy")]
    NoProxy,
    #[error("{0}")]
    Cgroup(String),
    #[error("it is in another network namespace")]
    Elsewhere,
}

/// The share of the recent requests that came on connections which were kept alive.
pub struct KeepAliveShare {
    counts: RequestCounters,
    share: Average,
}

impl KeepAliveShare {
    pub fn since(counts: RequestCounters) -> Self {
        Self {
            counts,
            share: Average::default(),
        }
    }

    pub fn update(&mut self, now: RequestCounters) {
        let then = std::mem::replace(&mut self.counts, now);
        let new = now.admitted.saturating_sub(then.admitted) as f64;
        let kept_alive = now.kept_alive.saturating_sub(then.kept_alive) as f64;
        self.share.add(kept_alive, new, MEMORY);
    }

    pub fn gap(&self) -> Option<(Gap, f64)> {
        let share = self.share.mean().min(1.0);
        let gap = gap(
            Reason::KeptAlive,
            "the proxy keeps its connections alive, and only a request on a new one can be refused",
            "turn keep-alive to this upstream off, which costs little on a Unix socket",
        );
        (share > 0.0).then_some((gap, share))
    }
}

pub fn unsupported(error: &anyhow::Error) -> Gap {
    gap(
        Reason::SocketsUnsupported,
        format!("Unix sockets cannot be protected here: {error:#}"),
        format!("run Linux {MINIMUM_LINUX} or later and see `throttle doctor`, or {USE_A_PORT}"),
    )
}

pub fn no_listener(path: &Path) -> Gap {
    gap(
        Reason::NoListener,
        format!(
            "nothing in this network namespace listens at {}, or another service has it",
            path.display()
        ),
        "start the application, or correct `socket`",
    )
}

pub fn of_client(program: &str, obstacle: &Obstacle) -> Gap {
    gap(
        Reason::ProxyOutOfReach,
        format!("connections from {program} cannot be refused, since {obstacle}"),
        match obstacle {
            Obstacle::NoProxy => "send the requests through the site's proxy",
            Obstacle::Cgroup(_) => {
                "run the proxy as a service of its own, or under `systemd-run --scope`"
            }
            Obstacle::Elsewhere => "run the proxy in the host's network, or protect its own port",
        },
    )
}

pub fn of_responder(delivery_fault: DeliveryFault) -> Gap {
    match delivery_fault {
        DeliveryFault::Unreached => gap(
            Reason::ResponderUnreachable,
            "the proxy did not reach the daemon's responder, so refusing is paused",
            "let the proxy connect to abstract sockets called @throttle-*, in its SELinux or AppArmor policy",
        ),
        DeliveryFault::Foreign => gap(
            Reason::WrongProtocol,
            "the proxy speaks none of HTTP/1, FastCGI and uwsgi to it, so refusing is paused",
            USE_A_PORT,
        ),
    }
}

fn gap(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Gap {
    Gap {
        reason,
        message: message.into(),
        fix: fix.into(),
    }
}
