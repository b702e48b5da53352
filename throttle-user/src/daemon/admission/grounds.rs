//! Why a limit is what it is, as a word for programs and a sentence for people.

use std::time::Duration;

use crate::api::admission::Grounds;
use crate::control::{Decision, Reason, Settings};

/// The reason in force, and the one with which the latest limit began.
#[derive(Clone, Debug, Default)]
pub struct Reasons {
    pub current: Grounds,
    pub cause: Option<Grounds>,
    /// What `current` says. Most pools are idle, and need no new sentence each tick.
    worded: Option<Reason>,
    /// An overload has set the limit, and the settings have not.
    is_overloaded: bool,
}

impl Reasons {
    pub fn follow(&mut self, decision: &Decision) {
        let reason = decision.reason;
        if self.worded.replace(reason) != Some(reason) {
            let tagged = serde_json::to_value(reason).unwrap_or_default();
            let state = tagged["state"].as_str().unwrap_or_default();
            self.set(state, &reason.to_string(), decision.limit.is_some());
        }
    }

    pub fn follow_rate(&mut self, limit: Option<f64>, decision: &Decision, settings: &Settings) {
        let (state, message) = of_rate(limit, decision, settings);
        self.set(state, &message, limit.is_some());
    }

    fn set(&mut self, state: &str, message: &str, has_limit: bool) {
        self.current = Grounds {
            state: state.into(),
            message: message.into(),
        };
        if has_limit && !self.is_overloaded {
            self.cause = Some(self.current.clone());
        }
        self.is_overloaded = has_limit && !matches!(state, "fixed" | "capped" | "reference");
    }
}

/// The states are those of [`Reason`].
fn of_rate(limit: Option<f64>, decision: &Decision, settings: &Settings) -> (&'static str, String) {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let latency = (decision.latency.zip(decision.baseline)).map(|(latency, baseline)| {
        let (latency, baseline) = (ms(latency), ms(baseline));
        format!("latency is {latency:.1} ms, against {baseline:.1} ms without a queue")
    });
    match (limit, latency) {
        (Some(limit), _) if settings.fixed_limit.is_some() => {
            ("fixed", format!("the limit is fixed at {limit:.0}/s"))
        }
        (Some(limit), _) if settings.max_limit.is_some_and(|it| limit >= it.into()) => {
            ("capped", format!("max_limit is {limit:.0}/s"))
        }
        (Some(limit), latency) => {
            let (demand, latency) = (decision.demand_per_second, latency.unwrap_or_default());
            let message = format!("admitting {limit:.0}/s of {demand:.0}/s: {latency}");
            ("holding", message)
        }
        (None, Some(latency)) => ("open", format!("no limit: {latency}")),
        (None, None) => {
            let message = "no limit: no latency has been probed or reported yet";
            ("learning", message.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Harm;

    #[test]
    fn the_cause_is_the_first_reason_of_the_latest_limit() {
        let draining = |backlog| Reason::Draining {
            harm: Harm::GivingUp { after_s: 0.5 },
            backlog,
        };
        let (capped, widening) = (Reason::Capped { limit: 9 }, Reason::Widening { limit: 5 });
        let mut reasons = Reasons::default();
        for (limit, reason, cause) in [
            (None, Reason::Learning, None),
            (Some(4), draining(30), Some(draining(30))),
            (Some(4), draining(20), Some(draining(30))),
            (Some(5), widening, Some(draining(30))),
            (None, Reason::Learning, Some(draining(30))),
            (Some(9), capped, Some(capped)),
            (Some(4), draining(9), Some(draining(9))),
        ] {
            let mut decision = Decision::default();
            (decision.limit, decision.reason) = (limit, reason);
            reasons.follow(&decision);
            assert_eq!(*reasons.current.message, reason.to_string());
            let said = reasons.cause.as_ref().map(|it| it.message.to_string());
            assert_eq!(said, cause.map(|it| it.to_string()));
        }
        assert_eq!(&*reasons.current.state, "draining");
    }

    #[test]
    fn a_rate_has_a_sentence_for_each_state() {
        let (mut decision, mut settings) = (Decision::default(), Settings::default());
        let said = |limit, decision: &Decision, settings: &Settings| {
            let (state, message) = of_rate(limit, decision, settings);
            format!("{state}: {message}")
        };
        assert!(said(None, &decision, &settings).starts_with("learning: no limit"));
        decision.latency = Some(Duration::from_millis(30));
        decision.baseline = Some(Duration::from_millis(20));
        (decision.demand_per_second, settings.max_limit) = (900.0, Some(500));
        let latency = "latency is 30.0 ms, against 20.0 ms without a queue";
        assert_eq!(
            [None, Some(300.4), Some(500.0)].map(|limit| said(limit, &decision, &settings)),
            [
                format!("open: no limit: {latency}"),
                format!("holding: admitting 300/s of 900/s: {latency}"),
                "capped: max_limit is 500/s".to_owned()
            ]
        );
        settings.fixed_limit = Some(7);
        let fixed = said(Some(7.0), &decision, &settings);
        assert_eq!(fixed, "fixed: the limit is fixed at 7/s");
    }
}
