//! One class of requests: its rate, its latency, and whether it stands in the server's queue.

use serde::{Deserialize, Serialize};

use super::{
    Outcome, Sample, Treatment,
    baseline::FLAT,
    staircase::{Queue, SLOW, Staircase},
    stats::{Moments, Timing},
};

/// The recent latency is that of about this many requests, which gives even uneven work to 16%.
pub(super) const RECENT_SAMPLES: f64 = 40.0;
/// A request is overdue after this many horizons, which next to no ordinary one takes.
pub(super) const LEASE_HORIZONS: f64 = 10.0;
/// How long a request that nothing has overtaken may keep its slot beyond that, and the lease
/// before anything is known: the programs' own default, by which most clients have given up.
pub(super) const LONG_LEASE_S: f64 = 10.0;
/// A lease goes by the last window, and two more may pass before the next is set.
pub(super) const LEASE_LAG_S: f64 = 0.1;
/// Overdue requests are the slow part of the work, not long polls, if they are this common and at
/// most this many times slower than the rest: an export beside pages is, and a poll is rarer or longer.
const SLOW_WORK_SHARE: f64 = 0.03;
const SLOW_WORK_RATIO: f64 = 200.0;
/// The memory of the average rate: a health check stays cheap through a burst, and a flood does not.
const AVERAGE_S: f64 = 5.0;
/// How long a finding about a class stands without new evidence. A pause can look like a broadcast,
/// so that one is soon dropped.
const WAITERS_S: f64 = 60.0;
pub(super) const FINDING_S: f64 = 600.0;
/// An answer this many times quicker than usual did not do the work: even uneven work seldom is.
const TOO_QUICK: f64 = 8.0;
/// A broadcast answers at least the arrivals of this long. That is three windows, whose work a server
/// does not do in one once it is past a third of its capacity.
const BROADCAST_S: f64 = 0.15;
/// A class's first rate is taken over five ticks, so that one early request is no flood.
const FIRST_RATE_S: f64 = 0.25;

/// What a class did in one window.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) admitted: f64,
    pub(super) refused: f64,
    pub(super) completed: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Class {
    pub(super) treatment: Treatment,
    #[serde(skip)]
    pub(super) staircase: Staircase,
    pub(super) recent: Moments,
    /// Requests a second on offer.
    pub(super) rate: f64,
    rate_span_s: f64,
    /// Requests that have not ended. It errs on the high side.
    pub(super) outstanding: f64,
    /// Requests admitted since the class last had an answer, and for how long.
    pub(super) unanswered: f64,
    pub(super) unanswered_s: f64,
    /// How long ago the newest request that has been answered arrived. Older ones are overtaken.
    front_age_s: Option<f64>,
    front_latency_s: f64,
    slow_work_share: f64,
    /// How long its requests have been taking slots, if they once did not.
    pub(super) counted_s: Option<f64>,
    /// Time left of four findings: that some of its requests wait for events; that a broadcast answers
    /// them; that it queues; and that it stayed prompt while others queued.
    has_waiters_s: f64,
    #[serde(default)]
    has_broadcasts_s: f64,
    pub(super) queues_s: f64,
    pub(super) bypasses_s: f64,
    /// Found, and not acted on yet.
    #[serde(skip)]
    pub(super) queue: Option<Queue>,
    #[serde(skip)]
    pub(super) window: ClassWindow,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ClassWindow {
    pub(super) counts: Counts,
    pub(super) samples: f64,
    /// Of the samples.
    pub(super) abandoned: f64,
    pub(super) late: f64,
    timely: f64,
    overtaken: f64,
    slowest_s: f64,
    /// A broadcast shows only after its first answers, which have then passed for work.
    pub(super) has_broadcast: bool,
    recent_before: Moments,
}

impl Class {
    pub(super) fn begin_window(&mut self, elapsed_s: f64) {
        self.window = ClassWindow {
            recent_before: self.recent,
            ..ClassWindow::default()
        };
        self.front_age_s = self.front_age_s.map(|age_s| age_s + elapsed_s);
        self.counted_s = match self.treatment {
            Treatment::Waits => Some(0.0),
            _ => self.counted_s.map(|it| it + elapsed_s),
        };
        for left_s in [
            &mut self.has_waiters_s,
            &mut self.has_broadcasts_s,
            &mut self.queues_s,
            &mut self.bypasses_s,
        ] {
            *left_s = (*left_s - elapsed_s).max(0.0);
        }
    }

    /// Takes a request that ended `since_end_s` ago, and says whether its latency tells of the load.
    pub(super) fn take(
        &mut self,
        sample: &Sample,
        timing: &Timing,
        since_end_s: f64,
        baseline: Option<&Moments>,
    ) -> bool {
        let typical_s = baseline.map(Moments::typical_s);
        // An error, or a client that soon gave up, did not wait for the work.
        let is_cut_short = match sample.outcome {
            Outcome::Answered => false,
            _ => typical_s.is_none_or(|typical_s| timing.seconds < typical_s),
        };
        if is_cut_short {
            return false;
        }
        // Nor did an answer that is far quicker than usual, such as a refusal with status 200.
        let did_work = typical_s.is_none_or(|typical_s| timing.seconds > typical_s / TOO_QUICK);
        // Where requests wait for events, clients leave whatever the server does.
        // And their patience is level, so it would hide the climb of answers that come far too late.
        let is_outdone = self.front_latency_s > FLAT * timing.seconds;
        let age_s = since_end_s + timing.seconds;
        let overtaken_s = self.front_age_s.map_or(0.0, |front_s| age_s - front_s);
        if did_work && !(timing.is_abandoned && (self.has_waiters() || is_outdone)) {
            self.staircase.add(timing.seconds, overtaken_s);
        }
        let is_overtaken = overtaken_s > 0.0;
        if sample.outcome != Outcome::Abandoned && !is_overtaken {
            (self.front_age_s, self.front_latency_s) = (Some(age_s), timing.seconds);
        }
        // On crowded cores quick requests overtake slow ones too, but not promptly.
        let is_prompt = self.front_latency_s < SLOW * typical_s.unwrap_or(f64::INFINITY);
        if self.was_waiting(
            sample,
            is_overtaken && (is_prompt || self.has_waiters()),
            timing.seconds / typical_s.unwrap_or(f64::MAX),
        ) {
            self.has_waiters_s = WAITERS_S;
            return false;
        }
        self.recent.fade_to(RECENT_SAMPLES);
        self.recent.add(timing);
        true
    }

    /// Whether a request waited for an event. Only one that others have overtaken can have.
    fn was_waiting(&mut self, sample: &Sample, is_overtaken: bool, times_typical: f64) -> bool {
        let is_slow = is_overtaken && times_typical > SLOW;
        let window = &mut self.window;
        window.overtaken += f64::from(is_slow);
        window.timely += f64::from(!is_slow);
        // A broadcast answers many at once, and work does not: not even work that is taken out of turn.
        let many = (2.0 * (window.timely + 2.0)).max(self.rate * BROADCAST_S);
        let is_broadcast = is_slow && window.overtaken > many;
        let is_cancelled = is_overtaken
            && sample.outcome == Outcome::Abandoned
            && sample.latency.as_secs_f64() > FLAT * self.front_latency_s;
        window.slowest_s = window.slowest_s.max(sample.latency.as_secs_f64());
        if window.samples > 8.0 + self.rate / 2.0
            && window.slowest_s > 1.0_f64.max(2.0 * sample.latency.as_secs_f64())
        {
            // Half a second's arrivals or more, of all ages, in one window.
            self.has_waiters_s = WAITERS_S;
            window.has_broadcast = true;
        }
        window.has_broadcast |= is_broadcast;
        let is_overdue = is_overtaken && sample.outlived_lease;
        let may_be_work = is_overdue && !is_broadcast && times_typical < SLOW_WORK_RATIO;
        self.slow_work_share +=
            SLOW_WORK_SHARE / 6.0 * (f64::from(may_be_work) - self.slow_work_share);
        is_broadcast
            || is_cancelled
            || is_overdue && !(may_be_work && self.slow_work_share > SLOW_WORK_SHARE)
    }

    /// Returns the requests that the server answered, late ones included.
    pub(super) fn end_window(&mut self, elapsed_s: f64) -> f64 {
        let ClassWindow { counts, .. } = self.window;
        if self.window.has_broadcast {
            self.has_broadcasts_s = WAITERS_S;
            if !self.window.recent_before.is_empty() {
                self.recent = self.window.recent_before;
            }
        }
        let kept_s = self.rate_span_s * (-elapsed_s / AVERAGE_S).exp();
        self.rate_span_s = (kept_s + elapsed_s).max(FIRST_RATE_S);
        let offered = counts.admitted + counts.refused;
        self.rate += (offered - self.rate * elapsed_s.min(self.rate_span_s)) / self.rate_span_s;
        self.outstanding = (self.outstanding + counts.admitted - counts.completed).max(0.0);

        let scale = (counts.completed / self.window.samples.max(1.0)).max(1.0);
        let answered =
            (counts.completed + scale * (self.window.late - self.window.abandoned)).max(0.0);
        self.staircase.count(elapsed_s, counts.admitted, answered);
        self.unanswered += counts.admitted;
        self.unanswered_s += if self.unanswered > 0.0 {
            elapsed_s
        } else {
            0.0
        };
        if answered > 0.0 {
            (self.unanswered, self.unanswered_s) = (0.0, 0.0);
        }
        answered
    }

    pub(super) fn front_age_s(&self) -> Option<f64> {
        self.front_age_s
    }

    /// About how long one of its requests has to wait now, with its own work.
    pub(super) fn delay_s(&self) -> f64 {
        match self.front_age_s {
            Some(age_s) if self.unanswered > 0.0 => age_s,
            _ => self.front_latency_s,
        }
    }

    /// Whether nothing of it has been answered for `seconds`, nor for as long as its work could take.
    pub(super) fn is_silent(&self, seconds: f64, baseline: Option<&Moments>) -> bool {
        let work = baseline.filter(|_| !self.has_waiters());
        self.unanswered_s > seconds.max(work.map_or(0.0, |it| SLOW * it.horizon_s()))
    }

    /// How many of its unanswered requests had arrived by `age_s` ago.
    pub(super) fn unanswered_since(&self, age_s: f64) -> f64 {
        self.unanswered * (1.0 - age_s / self.unanswered_s.max(f64::EPSILON)).max(0.0)
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.has_waiters_s > 0.0
    }

    /// A request gives up its slot when it is both overdue and overtaken. None with no answer to go by.
    pub(super) fn lease_s(&self, baseline: Option<&Moments>) -> Option<f64> {
        let baseline = baseline.filter(|_| !self.recent.is_empty())?;
        let front_slowdown = self.front_latency_s / baseline.typical_s();
        if self.has_broadcasts_s > 0.0 && front_slowdown < SLOW {
            // Its recent latencies may be those of polls, and they would hold the slots that renew them.
            return Some(LEASE_LAG_S + SLOW * baseline.horizon_s() * front_slowdown.max(1.0));
        }
        // Under processor sharing the quick requests show a slowdown long before the slow ones do.
        let slowdown = (self.recent.typical_s() / baseline.typical_s()).max(1.0);
        let overdue_s =
            LEASE_HORIZONS * (self.recent.horizon_s()).max(baseline.horizon_s() * slowdown);
        let front_age_s = self.front_age_s.filter(|_| !self.has_waiters());
        Some(LEASE_LAG_S + overdue_s + front_age_s.unwrap_or(0.0).min(LONG_LEASE_S))
    }
}
