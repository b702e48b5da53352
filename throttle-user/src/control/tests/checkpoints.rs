//! Controllers that 0.1.0 serialised, on a server of 8 workers and 20 ms. They are in `released/`.

use super::*;
use crate::control::{Controller, Sample, Window, simulation::TICK};

/// Each with the limit that it had.
const RELEASED: [(&str, Option<u32>); 6] = [
    (include_str!("released/watch.json"), None),
    (include_str!("released/hold.json"), Some(12)),
    (include_str!("released/probe.json"), Some(9)),
    (include_str!("released/stall.json"), Some(2)),
    (include_str!("released/vegas.json"), Some(9)),
    (include_str!("released/fixed.json"), Some(9)),
];

#[test]
fn each_keeps_its_limit_and_its_baseline() {
    for (json, limit) in RELEASED {
        let controller: Controller = serde_json::from_str(json).unwrap();
        let saved: serde_json::Value = serde_json::from_str(json).unwrap();
        let sum = |name| saved["baseline"]["tally"][name].as_f64().unwrap();
        let decision = controller.decision();
        assert_eq!(decision.limit, limit);
        let kept = decision.baseline.unwrap().as_secs_f64() * sum("count") / sum("seconds");
        assert_within(kept, 0.999..1.001, "the baseline, over the saved one");
    }
}

#[test]
fn one_that_was_holding_an_overload_goes_on_doing_so() {
    for (json, _) in &RELEASED[1..3] {
        let mut controller: Controller = serde_json::from_str(json).unwrap();
        for tick in 121..400 {
            let in_flight = controller.decision().limit.unwrap();
            let sample = Sample {
                latency: Duration::from_micros(2500) * in_flight.max(8),
                in_flight,
                ..Sample::default()
            };
            let served = (20 * in_flight / 8).min(20);
            controller.update(&Window {
                now: TICK * tick,
                admitted: served.into(),
                refused: (60 - served).into(),
                completed: served.into(),
                in_flight,
                waiting: in_flight,
                samples: &vec![sample; served as usize],
                retry_after: None,
            });
        }
        let decision = controller.decision();
        assert!((9..=12).contains(&decision.limit.unwrap()), "{decision:?}");
        assert_within(
            decision.capacity_per_second.unwrap(),
            380.0..420.0,
            "capacity",
        );
    }
}
