//! Calls to a third party that fails those beyond its own limit.

use super::*;
use crate::{ClassCounts, Controller, Decision, Outcome, Sample, Window};

const CALLERS: u32 = 40;

struct Caller {
    controller: Controller,
    now: Duration,
}

impl Caller {
    fn new(outbound: bool) -> Self {
        Self {
            controller: Controller::new(Settings {
                outbound,
                ..Settings::default()
            }),
            now: Duration::ZERO,
        }
    }

    /// Each call takes one window. Gives the share of calls that failed.
    fn call(&mut self, seconds: u32, accepted: u32, retry_after: Option<Duration>) -> f64 {
        let (mut calls, mut failures) = (0, 0);
        let latency = Duration::from_millis(50);
        for window in 0..20 * seconds {
            let admitted = self.decision().limit.unwrap_or(CALLERS).min(CALLERS);
            let sample = |in_flight| Sample {
                latency,
                in_flight,
                outcome: if in_flight > accepted {
                    Outcome::Failed
                } else {
                    Outcome::Answered
                },
                ..Sample::default()
            };
            self.now += latency;
            let counts = [admitted, CALLERS - admitted, admitted].map(u64::from);
            self.controller.update(&Window {
                refused: counts[1],
                classes: vec![ClassCounts::new(0, counts)],
                samples: (1..=admitted).map(sample).collect(),
                retry_after: retry_after.filter(|_| window == 0),
                ..Window::new(self.now)
            });
            calls += admitted;
            failures += admitted.saturating_sub(accepted);
        }
        f64::from(failures) / f64::from(calls)
    }

    fn decision(&self) -> Decision {
        self.controller.decision()
    }
}

#[test]
fn calls_are_cut_to_what_the_third_party_accepts() {
    let mut caller = Caller::new(true);
    caller.call(2, 10, None);
    assert_within(caller.call(20, 10, None), ..0.12, "failed");
    assert!((7..=14).contains(&caller.decision().limit.unwrap()));
}

#[test]
fn calls_return_by_degrees() {
    let mut caller = Caller::new(true);
    caller.call(5, 0, None);
    assert_eq!(caller.decision().limit, Some(1));
    caller.call(2, CALLERS, None);
    assert!((2..CALLERS / 2).contains(&caller.decision().limit.unwrap()));
    caller.call(7, CALLERS, None);
    assert_eq!(caller.decision().limit, None);
}

#[test]
fn everyday_errors_cut_nothing() {
    let mut caller = Caller::new(true);
    caller.call(10, CALLERS - 2, None);
    assert_eq!(caller.decision().limit, None);
}

#[test]
fn retry_after_pauses_all_calls() {
    let mut caller = Caller::new(true);
    caller.call(1, CALLERS, None);
    caller.call(2, CALLERS, Some(Duration::from_secs(2)));
    assert_eq!(
        (caller.decision().limit, caller.decision().pause),
        (Some(0), Some(Duration::from_millis(50)))
    );
    caller.call(6, CALLERS, None);
    assert_eq!(caller.decision().limit, None);
}

#[test]
fn a_server_of_our_own_is_not_spared_for_its_errors() {
    let mut caller = Caller::new(false);
    caller.call(5, 10, Some(Duration::from_mins(1)));
    assert_eq!(caller.decision().limit, None);
}
