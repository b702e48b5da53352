//! Counters in, protection out, in virtual time.

use throttle_common::admission::layout::diversions::Obstacle;

use super::bypass::Bypass;
use super::*;
use crate::api::admission::{Pool, Service};
use crate::api::protection::{Reason, State};
use crate::policy::Protocol;

struct Rig {
    service: Service,
    pool: Pool,
    bypasses: Vec<Bypass>,
    dry_run: bool,
    assessment: Assessment,
    logged: Vec<EventKind>,
}

impl Rig {
    fn new(protocol: &str) -> Self {
        let service = Service {
            protocol: protocol.into(),
            ..Service::default()
        };
        Self {
            assessment: Assessment::new(Evidence::new(&service)),
            service,
            pool: Pool {
                baseline_ms: Some(1.0),
                ..Pool::default()
            },
            bypasses: Vec::new(),
            dry_run: false,
            logged: Vec::new(),
        }
    }

    /// Applies `traffic` four times a second.
    fn run(&mut self, seconds: u32, traffic: impl Fn(&mut Service)) -> (State, Option<Reason>) {
        for _ in 0..seconds * 4 {
            traffic(&mut self.service);
            (self.assessment.evidence).update(&self.service, &self.pool, INTERVAL);
            let found = gaps::assess(&Facts {
                service: &self.service,
                pool: &self.pool,
                evidence: &self.assessment.evidence,
                attached: &["eth0".to_owned()],
                bypasses: &self.bypasses,
                dry_run: self.dry_run,
            });
            let logged = self.assessment.adopt(found, INTERVAL);
            self.logged.extend(logged.map(|(kind, _)| kind));
        }
        let protection = &self.assessment.protection;
        (protection.state, protection.reason())
    }

    fn bypass(&mut self, interface: &str, open: usize, closed: usize) {
        self.bypasses = vec![Bypass {
            interface: interface.to_owned(),
            open,
            closed,
        }];
    }
}

const FINE: (State, Option<Reason>) = (State::Protected, None);
const IDLE: (State, Option<Reason>) = (State::Idle, None);

fn unprotected(reason: Reason) -> (State, Option<Reason>) {
    (State::Unprotected, Some(reason))
}

fn silence(_: &mut Service) {}

fn requests(it: &mut Service) {
    it.admitted += 25;
    it.connections.syns += 25;
    it.connections.syn_acks += 25;
}

#[test]
fn a_healthy_service_goes_through_its_states_and_logs_nothing() {
    let mut rig = Rig::new("http");
    assert_eq!(rig.run(1, silence), (State::Idle, Some(Reason::NoTraffic)));
    rig.pool.baseline_ms = None;
    assert_eq!(rig.run(1, requests), (State::Learning, None));
    rig.pool.baseline_ms = Some(1.0);
    assert_eq!(rig.run(59, silence), FINE);
    assert_eq!(rig.run(2, silence), IDLE);
    rig.dry_run = true;
    assert_eq!(rig.run(1, requests), unprotected(Reason::DryRun));
    assert_eq!(rig.logged, []);
}

#[test]
fn local_health_checks_are_no_wrong_interface_but_a_local_proxy_is() {
    let mut rig = Rig::new("http");
    rig.bypass("eth0", 5, 0);
    assert_eq!(rig.run(2, silence).0, State::Idle);
    rig.bypass("lo", 1, 0);
    assert_eq!(rig.run(2, silence), unprotected(Reason::WrongInterface));
    rig.bypass("lo", 1, 60);
    assert_eq!(rig.run(1, requests), FINE);
    assert_eq!(rig.run(90, silence), IDLE);
    rig.bypass("lo", 1, 600);
    assert_eq!(rig.run(2, silence), unprotected(Reason::WrongInterface));
}

#[test]
fn missing_replies_are_told_from_loss_overload_and_a_server_that_has_returned() {
    let losing = |lost: u64| {
        move |it: &mut Service| {
            requests(it);
            it.connections.syn_acks -= lost;
        }
    };
    let mut rig = Rig::new("http");
    assert_eq!(rig.run(30, losing(2)), FINE);
    rig.pool.shedding = true;
    assert_eq!(rig.run(30, losing(12)), FINE);
    rig.pool.shedding = false;
    assert_eq!(
        rig.run(30, losing(12)),
        unprotected(Reason::RepliesPartlySeen)
    );
    assert_eq!(rig.run(30, losing(25)), unprotected(Reason::RepliesNotSeen));
    assert_eq!(rig.run(70, |it| it.admitted += 1), FINE);
    assert_eq!(rig.logged.last(), Some(&EventKind::GapClosed));
}

#[test]
fn a_scanner_raises_no_lasting_alarm() {
    let stray = |it: &mut Service| (it.connections.foreign, it.connections.unknown) = (1, 1);
    for protocol in ["http", "auto"] {
        let mut rig = Rig::new(protocol);
        rig.run(1, requests);
        assert_eq!(rig.run(5, stray), FINE);
    }
    assert_eq!(Rig::new("http").run(61, stray), IDLE);
}

#[test]
fn open_channels_are_remembered_through_silence_and_health_checks() {
    let channels = |it: &mut Service| {
        (
            it.connections.spoken[Protocol::Http2],
            it.connections.foreign,
        ) = (4, 4);
    };
    let mut rig = Rig::new("http");
    assert_eq!(rig.run(3600, channels), unprotected(Reason::SpeaksHttp2));
    assert_eq!(
        rig.run(30, |it| it.admitted += 1),
        unprotected(Reason::SpeaksHttp2)
    );
    assert_eq!(
        rig.run(10, requests),
        (State::Protected, Some(Reason::SpeaksHttp2))
    );
    assert_eq!(rig.logged, [EventKind::Unprotected, EventKind::GapClosed]);
    for protocol in ["http2", "auto"] {
        assert_eq!(
            Rig::new(protocol).run(2, |it| it.connections.spoken[Protocol::Http2] = 4),
            FINE
        );
    }
}

#[test]
fn http2_inside_tls_is_protected_unless_long_lived_connections_carry_it() {
    let mut rig = Rig::new("tls");
    let visitors = |it: &mut Service| {
        it.connections.http2_in_tls += 1;
        it.admitted += 20;
    };
    assert_eq!(rig.run(5, visitors), FINE);
    let channels = |it: &mut Service| {
        it.connections.long_lived_tls_calls += 50;
        it.admitted += 20;
    };
    assert_eq!(rig.run(5, channels), unprotected(Reason::Http2InTls));
    rig.pool.overload_unrelieved = true;
    assert_eq!(
        rig.run(2, channels),
        unprotected(Reason::OverloadUnrelieved)
    );
}

#[test]
fn the_share_of_calls_that_is_covered_decides_the_state() {
    let calls = |covered: u64| {
        move |it: &mut Service| {
            it.covered_calls += covered;
            it.uncovered_calls += 10 - covered;
        }
    };
    let mut rig = Rig::new("http2");
    assert_eq!(rig.run(20, calls(2)), unprotected(Reason::CallsUncovered));
    assert_eq!(
        rig.run(20, calls(9)),
        (State::Protected, Some(Reason::CallsUncovered))
    );
    assert_eq!(rig.assessment.protection.covered_share, Some(0.9));
    assert_eq!(rig.run(20, calls(10)), FINE);
    rig.dry_run = true;
    assert_eq!(rig.run(20, calls(0)), unprotected(Reason::DryRun));
}

#[test]
fn a_few_uncovered_calls_that_escape_their_refusals_leave_it_unprotected() {
    let calls = |escaped: u64| {
        move |it: &mut Service| {
            it.covered_calls += 9;
            it.uncovered_calls += 1;
            it.escaped_calls += escaped;
        }
    };
    let mut rig = Rig::new("http2");
    assert_eq!(rig.run(3, calls(1)), unprotected(Reason::CallsUncovered));
    assert_eq!(rig.run(30, calls(0)).0, State::Protected);
}

#[test]
fn harm_from_diverting_is_told_at_once_and_a_lack_of_evidence_by_its_extent() {
    let mut rig = Rig::new("auto");
    rig.service.obstacle = Obstacle::Unproven;
    assert_eq!(rig.run(2, |it| it.covered_calls += 10), FINE);
    let not_diverted = unprotected(Reason::CallsNotDiverted);
    assert_eq!(rig.run(5, |it| it.uncovered_calls += 10), not_diverted);
    rig.service.obstacle = Obstacle::Ended;
    assert_eq!(rig.run(20, |it| it.covered_calls += 10), not_diverted);
}

#[test]
fn an_application_that_reports_is_not_blamed_for_having_no_calls() {
    let reports = |it: &mut Service| {
        requests(it);
        it.lacks_latency = false;
    };
    let mut rig = Rig::new("opaque");
    rig.service.lacks_latency = true;
    assert_eq!(rig.run(5, silence).0, State::Idle);
    assert_eq!(rig.run(2, requests), unprotected(Reason::NoLatency));
    assert_eq!(rig.run(600, silence), unprotected(Reason::NoLatency));
    assert_eq!(rig.run(1, reports), FINE);
    rig.run(9, silence);
    rig.service.lacks_latency = true;
    assert_eq!(rig.run(30, silence), FINE);
    assert_eq!(rig.run(30, requests), unprotected(Reason::NoLatency));
}

#[test]
fn a_dry_run_hides_no_other_gap() {
    let mut rig = Rig::new("tcp");
    (rig.dry_run, rig.pool.overload_unrelieved) = (true, true);
    assert_eq!(
        rig.run(2, requests),
        unprotected(Reason::OverloadUnrelieved)
    );
}
