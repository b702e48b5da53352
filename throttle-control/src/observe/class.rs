//! One class of requests: its rates, its latency, and which of its answers were work.

use serde::{Deserialize, Serialize};

use super::{
    Ended, Observation,
    treatment::{LONG_RATIO, LONG_S, POLL_RATIO},
};
use crate::{
    ClassCounts, Outcome, Sample, TICK, Treatment,
    stats::{Average, BRIEF_S, Moments, RECENT_SAMPLES, SLOW},
};

/// A class holds long polls if about this many have been seen within this long.
const POLLS: f64 = 3.0;
const POLLS_S: f64 = 60.0;

/// Requests that came within this part of their latency came together, in no order.
pub(crate) const TOGETHER: f64 = 0.01;

/// The newest request of a class that has been answered. Older ones have been overtaken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Front {
    pub(crate) arrived_s: f64,
    pub(crate) latency_s: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Class {
    pub(crate) treatment: Treatment,
    /// Its requests take so much longer than the others that they seem to wait for events.
    pub(crate) is_long: bool,
    /// Requests a second: on offer, and answered.
    pub(crate) offered: Average,
    pub(crate) served: Average,
    /// Requests that have not ended. It errs on the high side.
    pub(crate) outstanding: f64,
    /// Of the requests that were work: the latency, and its two parts.
    pub(crate) latency: Average,
    pub(crate) unread: Average,
    pub(crate) inside: Moments,
    /// Of all requests, however they ended.
    pub(super) duration: Average,
    pub(crate) front: Option<Front>,
    /// When the first request came that nothing has answered since.
    pub(super) silent_since_s: Option<f64>,
    /// The long polls that were seen of late.
    polls: f64,
    /// When two findings lapse: that it stood in a queue, and that it stayed prompt while others did.
    pub(super) queues_until_s: f64,
    pub(super) passes_until_s: f64,
    /// Of the window in hand.
    counts: [f64; 3],
    pub(super) samples: Vec<Sample>,
}

/// The part of a class that takes more than a moment to learn.
#[derive(Serialize, Deserialize)]
pub(crate) struct Findings {
    treatment: Treatment,
    is_long: bool,
    /// `offered`, `served`, `latency` and `duration`.
    averages: [Average; 4],
    /// The polls, and the findings of a queue and of passing one.
    history: [f64; 3],
}

impl From<Findings> for Class {
    fn from(findings: Findings) -> Self {
        let [offered, served, latency, duration] = findings.averages;
        let [polls, queues_until_s, passes_until_s] = findings.history;
        Self {
            treatment: findings.treatment,
            is_long: findings.is_long,
            offered,
            served,
            latency,
            duration,
            polls,
            queues_until_s,
            passes_until_s,
            ..Self::default()
        }
    }
}

impl Class {
    pub(crate) fn findings(&self) -> Findings {
        Findings {
            treatment: self.treatment,
            is_long: self.is_long,
            averages: [self.offered, self.served, self.latency, self.duration],
            history: [self.polls, self.queues_until_s, self.passes_until_s],
        }
    }

    pub(crate) fn is_work(&self) -> bool {
        self.treatment != Treatment::Waits && !self.is_long
    }

    /// Whether long polls are mixed with its work, as they are inside TLS.
    pub(crate) fn has_polls(&self) -> bool {
        self.polls > POLLS
    }

    pub(super) fn count(&mut self, counts: &ClassCounts) {
        let new = [counts.admitted, counts.refused, counts.completed];
        (self.counts.iter_mut().zip(new)).for_each(|(sum, count)| *sum += count as f64);
    }

    /// Adds its part of the window to `seen`. Returns how many were admitted, answered, and answered promptly.
    pub(super) fn observe(
        &mut self,
        id: u32,
        baseline: Option<&Moments>,
        usual_s: f64,
        seen: &mut Observation,
    ) -> [f64; 3] {
        let [admitted, refused, completed] = std::mem::take(&mut self.counts);
        (self.offered).add(admitted + refused, seen.elapsed_s, usual_s);
        self.outstanding = (self.outstanding + admitted - completed).max(0.0);
        if self.is_work() {
            seen.admitted += admitted;
        }
        if admitted > 0.0 {
            self.silent_since_s.get_or_insert(seen.now_s);
        }

        let answers = self.sort_samples(id, baseline, seen);
        for answer in &answers {
            self.latency.add(answer.latency_s, 1.0, RECENT_SAMPLES);
            self.inside.add(answer.work_s(), RECENT_SAMPLES);
            if let Some(unread_s) = answer.unread_s {
                self.unread.add(unread_s, 1.0, RECENT_SAMPLES);
            }
        }
        let answered = answers.len() as f64 * seen.weight;
        self.served.add(answered, seen.elapsed_s, usual_s);
        let slow_s = baseline.map_or(0.0, |it| SLOW * it.typical_s());
        let prompt = answers.iter().filter(|it| it.latency_s < slow_s).count() as f64 * seen.weight;
        seen.answers.extend(answers);
        [admitted, answered, prompt]
    }

    /// Returns the samples that tell of the server's work.
    fn sort_samples(
        &mut self,
        id: u32,
        baseline: Option<&Moments>,
        seen: &mut Observation,
    ) -> Vec<Ended> {
        let samples = std::mem::take(&mut self.samples);
        let total_s = samples.iter().map(|it| it.latency.as_secs_f64()).sum();
        (self.duration).add(total_s, samples.len() as f64, RECENT_SAMPLES);
        let typical_s = baseline.map(Moments::typical_s);
        let (mut answers, front) = (Vec::new(), self.front);
        self.polls *= (-seen.elapsed_s / POLLS_S).exp();
        for sample in &samples {
            let ended = self.place(id, sample, seen.now_s);
            if baseline.is_some_and(|it| self.was_poll(&ended, it, sample.outlived_lease)) {
                // Only one that is long by any measure renews the finding.
                self.polls = (self.polls + f64::from(ended.work_s() > LONG_S)).min(LONG_RATIO);
            } else if sample.outcome == Outcome::Abandoned {
                seen.abandoned.push(ended);
            } else if sample.outcome == Outcome::Answered
                // A quick error did not wait for the work.
                || typical_s.is_some_and(|it| ended.latency_s > it)
            {
                self.advance(&ended);
                answers.push(ended);
            }
        }
        if self.is_broadcast(&answers) {
            // After a pause, too, requests of all ages end at once. But none has been overtaken.
            if baseline.is_none()
                || 2 * answers.iter().filter(|it| it.is_overtaken).count() > answers.len()
            {
                // The newest poll would pass for a slow answer.
                (self.polls, self.front) = (LONG_RATIO, front);
            }
            answers.clear();
        }
        answers
    }

    /// Whether the arrivals of half a second or more, of all ages, were answered in one window.
    fn is_broadcast(&self, answers: &[Ended]) -> bool {
        let times = answers.iter().map(Ended::work_s);
        let (least_s, most_s) = (
            times.clone().fold(f64::MAX, f64::min),
            times.fold(0.0, f64::max),
        );
        answers.len() as f64 > LONG_RATIO + BRIEF_S * self.offered.mean()
            && most_s > BRIEF_S.max(POLL_RATIO * least_s)
    }

    fn place(&self, class: u32, sample: &Sample, now_s: f64) -> Ended {
        let latency_s = sample.latency.as_secs_f64();
        let arrived_s = now_s - sample.ago.as_secs_f64() - latency_s;
        let uncounted = if self.is_work() {
            0.0
        } else {
            self.outstanding
        };
        Ended {
            class,
            arrived_s,
            latency_s,
            unread_s: sample.unread.map(|it| it.as_secs_f64().min(latency_s)),
            found: f64::from(sample.in_flight.max(1)) + uncounted,
            is_overtaken: self
                .front
                .is_some_and(|it| it.arrived_s > arrived_s + TOGETHER * latency_s),
            is_work: self.is_work(),
            was_paused: false,
        }
    }

    /// Only a request that far quicker ones have overtaken can have waited for an event. On crowded
    /// cores quick requests overtake slow ones too, but then they are slow themselves.
    fn was_poll(&self, ended: &Ended, baseline: &Moments, outlived_lease: bool) -> bool {
        let front_s = self.front.map_or(0.0, |it| it.latency_s);
        let others_s = front_s.max(self.inside.typical_s());
        let slow_s = LONG_RATIO * baseline.typical_s();
        let is_overdue = if self.has_polls() {
            ended.work_s() > POLL_RATIO * others_s
        } else {
            ended.work_s() > LONG_S.max(LONG_RATIO * baseline.mean_s())
                && others_s < SLOW * baseline.typical_s()
                // On a quick server, one stray answer must not decide.
                || outlived_lease
                    && ended.work_s() > LONG_RATIO * LONG_RATIO * baseline.mean_s().min(slow_s)
                    && self.inside.typical_s() < slow_s
                    && front_s < slow_s.max(TICK.as_secs_f64())
        };
        ended.is_overtaken && is_overdue && self.is_work()
    }

    fn advance(&mut self, answer: &Ended) {
        self.silent_since_s = None;
        if !answer.is_overtaken {
            self.front = Some(Front {
                arrived_s: answer.arrived_s,
                latency_s: answer.latency_s,
            });
        }
    }
}
