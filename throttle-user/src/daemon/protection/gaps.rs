//! Each way in which a service can go unprotected: how to tell, and what to say.

use throttle_common::admission::layout::diversions::Obstacle;

use super::bypass::Bypass;
use super::evidence::{Evidence, Share};
use crate::api::admission::{Pool, Service};
use crate::api::protection::{Gap, Protection, Reason, State};
use crate::policy::Protocol;

/// One SYN may be in flight and another lost, and a scanner opens a connection or two.
const MORE_THAN_CHANCE: f64 = 2.5;
/// With two uplinks of which one is named, half the replies are seen. Ordinary loss is far less.
const ENOUGH_REPLIES: f64 = 0.75;
/// Enough handshakes to tell those two apart.
const HANDSHAKES_TO_COMPARE: f64 = 20.0;
/// Below this share, the replies that were seen are left over from before the fault.
const NO_REPLIES: f64 = 0.05;
/// Sockets linger for a minute after they close, so this is more than local health checks leave.
const MANY_CLOSED_SOCKETS: usize = 100;
/// A gap that takes in this much of the traffic leaves the service unprotected.
const MOST: f64 = 0.5;
/// One that takes in this much is worth a remark.
const SOME: f64 = 0.01;
/// Of the calls that are to be refused, more than lost segments and new connections let by.
const MANY_ESCAPES: f64 = 0.1;

pub struct Facts<'a> {
    pub service: &'a Service,
    pub pool: &'a Pool,
    pub evidence: &'a Evidence,
    /// The names of the interfaces that have the programs.
    pub attached: &'a [String],
    pub bypasses: &'a [Bypass],
    pub dry_run: bool,
}

enum Finding {
    Unprotected(Gap),
    Watched(Gap),
    Remark(Gap),
}

/// Causes before their effects. The dry run comes last, so that it hides no other gap.
const CHECKS: [fn(&Facts<'_>) -> Option<Finding>; 13] = [
    socket_gap,
    detached,
    wrong_interface,
    replies_missing,
    speaks_http2,
    http2_in_tls,
    wrong_protocol,
    calls_not_diverted,
    calls_uncovered,
    no_latency,
    overload_unrelieved,
    no_traffic,
    dry_run,
];

pub fn assess(facts: &Facts<'_>) -> Protection {
    let uncovered = facts.evidence.uncovered;
    let covered_share =
        (uncovered.whole > 0.0).then(|| ((1.0 - uncovered.fraction()) * 100.0).round() / 100.0);
    let mut remark = None;
    for finding in CHECKS.iter().filter_map(|check| check(facts)) {
        let (state, gap) = match finding {
            Finding::Remark(gap) => {
                remark = remark.or(Some(gap));
                continue;
            }
            Finding::Watched(gap) => (State::Watched, gap),
            Finding::Unprotected(gap) => (State::Unprotected, gap),
        };
        return Protection {
            state,
            gap: Some(gap),
            covered_share,
        };
    }
    let state = if facts.evidence.is_idle() {
        State::Idle
    } else if facts.pool.baseline_ms.is_none() && facts.pool.limit.is_none() {
        State::Learning
    } else {
        State::Protected
    };
    Protection {
        state,
        gap: remark,
        covered_share,
    }
}

/// Connections that are kept alive do no harm while refusing the new ones holds the limit.
fn socket_gap(facts: &Facts<'_>) -> Option<Finding> {
    let (gap, part) = facts.service.socket.as_ref()?.gap.clone()?;
    let pool = facts.pool;
    let is_held =
        !pool.overload_unrelieved && pool.limit.is_none_or(|it| pool.in_flight as f64 <= it);
    let finding = by_extent(Share { part, whole: 1.0 })?;
    Some(match gap.reason {
        Reason::KeptAlive if is_held => Finding::Remark(gap),
        // The proxy's own ports are protected in its place.
        Reason::SocketsUnsupported if facts.service.found => Finding::Watched(gap),
        _ => finding(gap),
    })
}

fn detached(facts: &Facts<'_>) -> Option<Finding> {
    (facts.attached.is_empty() && facts.service.socket.is_none()).then(|| {
        unprotected(
            Reason::Detached,
            "no interface has the programs",
            "bring the interface back, or correct `interfaces`",
        )
    })
}

fn wrong_interface(facts: &Facts<'_>) -> Option<Finding> {
    let evidence = facts.evidence;
    let is_telling = |bypass: &&Bypass| {
        evidence.is_idle()
            && !facts.attached.contains(&bypass.interface)
            && (!evidence.has_seen_traffic() || bypass.closed >= MANY_CLOSED_SOCKETS)
    };
    let bypasses = facts.bypasses.iter().filter(is_telling);
    let interface = &bypasses.max_by_key(|it| it.open + it.closed)?.interface;
    Some(unprotected(
        Reason::WrongInterface,
        format!(
            "its clients connect through {interface}, and no traffic is seen on {}",
            facts.interfaces()
        ),
        format!("add \"{interface}\" to `interfaces`"),
    ))
}

fn replies_missing(facts: &Facts<'_>) -> Option<Finding> {
    const FIX: &str = "check that the server accepts connections, and add the interface that its replies take to `interfaces`";
    let answered = facts.evidence.answered;
    // A server whose accept queue is full leaves SYNs unanswered too.
    let is_below = |share, handshakes| {
        answered.whole >= handshakes && answered.fraction() < share && !facts.pool.shedding
    };
    let totals = facts.service.connections;
    let has_never_replied = totals.syn_acks == 0 && totals.syns as f64 >= MORE_THAN_CHANCE;
    if has_never_replied || is_below(NO_REPLIES, MORE_THAN_CHANCE) {
        let message = "clients try to connect, but no reply is seen";
        return Some(unprotected(Reason::RepliesNotSeen, message, FIX));
    }
    is_below(ENOUGH_REPLIES, HANDSHAKES_TO_COMPARE).then(|| {
        let share = percent(answered.fraction());
        let message = format!("replies are seen to only {share} of the attempts to connect");
        unprotected(Reason::RepliesPartlySeen, message, FIX)
    })
}

fn speaks_http2(facts: &Facts<'_>) -> Option<Finding> {
    let evidence = facts.evidence;
    let is_unexpected = (Protocol::ALL.iter())
        .any(|it| evidence.is(*it) && it.takes_turns() && !it.includes(Protocol::Http2));
    let finding = by_extent(evidence.http2).filter(|_| is_unexpected)?;
    Some(finding(gap(
        Reason::SpeaksHttp2,
        format!(
            "clients speak HTTP/2, whose calls `{}` cannot limit",
            facts.service.protocol
        ),
        "set protocol = \"http2\", or \"auto\" if it serves HTTP/1 too",
    )))
}

const FIX_INSIDE_TLS: &str = "protect the cleartext hop behind the proxy or sidecar, or have the server limit its streams and the age of its connections";

/// An overload that is under way says more.
fn http2_in_tls(facts: &Facts<'_>) -> Option<Finding> {
    let finding =
        by_extent(facts.evidence.long_lived_tls).filter(|_| !facts.pool.overload_unrelieved)?;
    Some(finding(gap(
        Reason::Http2InTls,
        "calls come on long-lived connections of HTTP/2 inside TLS, where only new connections can be refused",
        FIX_INSIDE_TLS,
    )))
}

fn wrong_protocol(facts: &Facts<'_>) -> Option<Finding> {
    let (evidence, declared) = (facts.evidence, &facts.service.protocol);
    if evidence.foreign.fraction() < MOST {
        return None;
    }
    if evidence.is(Protocol::Auto) {
        let finding = if facts.service.found {
            Finding::Watched
        } else {
            Finding::Unprotected
        };
        return Some(finding(gap(
            Reason::UnrecognisedProtocol,
            "its protocol is not recognised, so it is only watched",
            "set protocol = \"tcp\" if its clients wait for each answer, as a database's do, \"tls\" for HTTPS, or else \"opaque\"",
        )));
    }
    let is_sure = evidence.foreign.part >= MORE_THAN_CHANCE || !evidence.is_idle();
    is_sure.then(|| {
        unprotected(
            Reason::WrongProtocol,
            format!("its clients do not speak `{declared}`, and are left alone"),
            match evidence.spoken_instead {
                Some(spoken) => format!("set protocol = \"{spoken}\""),
                None => "set `protocol` to what the server speaks".to_owned(),
            },
        )
    })
}

fn calls_not_diverted(facts: &Facts<'_>) -> Option<Finding> {
    const REJECT: &str = "have the server answer paths under /throttle/ with 404 at once";
    let (message, fix) = match facts.service.obstacle {
        Obstacle::None => return None,
        Obstacle::Unproven => {
            return Some(by_calls(facts)?(gap(
                Reason::CallsNotDiverted,
                "`auto` has no evidence that its server bears the refusal of single HTTP/2 calls",
                "set protocol = \"http2\" if it answers unknown paths with 404 at once; docs/grpc.md has the details",
            )));
        }
        Obstacle::Slow => ("its server is slow to reject them", REJECT),
        Obstacle::Accepted => ("its server answered one with success", REJECT),
        Obstacle::Ended => (
            "its server ended a connection after one",
            "have the server read a request's body before it answers 404, or let it speak HTTP/1",
        ),
    };
    let message = format!("refused HTTP/2 calls are no longer diverted: {message}");
    Some(unprotected(Reason::CallsNotDiverted, message, fix))
}

/// What it amounts to that some calls cannot be refused. A dry run edits no connection, and says so
/// itself.
fn by_calls(facts: &Facts<'_>) -> Option<fn(Gap) -> Finding> {
    let Evidence {
        uncovered, escaped, ..
    } = *facts.evidence;
    if facts.dry_run || facts.evidence.is_idle() {
        None
    } else if escaped.part >= MORE_THAN_CHANCE && escaped.fraction() >= MANY_ESCAPES {
        Some(Finding::Unprotected)
    } else {
        by_extent(uncovered)
    }
}

fn calls_uncovered(facts: &Facts<'_>) -> Option<Finding> {
    let uncovered = facts.evidence.uncovered;
    Some(by_calls(facts)?(gap(
        Reason::CallsUncovered,
        format!(
            "only {} of its calls can be refused, since some connections cannot be edited",
            percent(1.0 - uncovered.fraction())
        ),
        "have clients reconnect that were there before the daemon or during a dry run; docs/grpc.md lists the peers that cannot be edited",
    )))
}

fn no_latency(facts: &Facts<'_>) -> Option<Finding> {
    if !facts.service.lacks_latency {
        return None;
    }
    if let Some(error) = &facts.service.probe_error {
        return Some(unprotected(
            Reason::ProbeFailing,
            format!("its probe gives no latency: {error}"),
            "point `probe` at a `port` and `path` that answer with success",
        ));
    }
    // An application has nothing to report while it has no calls.
    facts.evidence.awaits_latency.then(|| {
        unprotected(
            Reason::NoLatency,
            format!(
                "`{}` traffic cannot be timed, and no latency is reported",
                facts.service.protocol
            ),
            "give it a `probe` or a fixed `limit`, or have it use `throttle report`",
        )
    })
}

fn overload_unrelieved(facts: &Facts<'_>) -> Option<Finding> {
    facts.pool.overload_unrelieved.then(|| {
        if facts.service.connections.http2_in_tls != 0 {
            return unprotected(
                Reason::OverloadUnrelieved,
                "it is overloaded through open connections of HTTP/2 inside TLS, whose calls cannot be refused",
                FIX_INSIDE_TLS,
            );
        }
        unprotected(
            Reason::OverloadUnrelieved,
            "it is overloaded, and no limit relieves it",
            "shrink its clients' connection pools, protect the service that calls it, or add capacity",
        )
    })
}

/// A container's sockets cannot be seen from here, so silence alone must raise the question.
fn no_traffic(facts: &Facts<'_>) -> Option<Finding> {
    (!facts.evidence.has_seen_traffic()).then(|| {
        let (place, keys) = match &facts.service.socket {
            Some(socket) => (socket.path.clone(), "`socket`"),
            None => (facts.interfaces(), "`interfaces` and `port`"),
        };
        Finding::Remark(gap(
            Reason::NoTraffic,
            format!("no traffic seen yet on {place}"),
            format!("if it has clients, check {keys}"),
        ))
    })
}

fn dry_run(facts: &Facts<'_>) -> Option<Finding> {
    (facts.dry_run && !facts.evidence.is_idle()).then(|| {
        unprotected(
            Reason::DryRun,
            "a dry run refuses nothing",
            "run `throttle set dry_run false`",
        )
    })
}

impl Facts<'_> {
    fn interfaces(&self) -> String {
        match self.attached {
            few @ ([_] | [_, _]) => few.join(" or "),
            many => format!("any of {} interfaces", many.len()),
        }
    }
}

/// What a gap amounts to that takes in `share` of the traffic.
fn by_extent(share: Share) -> Option<fn(Gap) -> Finding> {
    match share.fraction() {
        MOST.. => Some(Finding::Unprotected),
        SOME.. => Some(Finding::Remark),
        _ => None,
    }
}

fn unprotected(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::Unprotected(gap(reason, message, fix))
}

fn gap(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Gap {
    Gap {
        reason,
        message: message.into(),
        fix: fix.into(),
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}
