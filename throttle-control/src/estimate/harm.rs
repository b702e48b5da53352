//! Whether anyone is being harmed: the wait is passing their patience, or they are giving up.

use std::time::Duration;

use super::{
    ALIKE, Baselines, Estimate, HEADROOM, LONGEST_WAIT,
    backlog::{Backlog, SLOW, slow_s},
    trend::{Trend, Verdict},
};
use crate::{
    Harm, Settings,
    observe::{MISSING_ANSWERS, Observation, Traffic},
    stats::{Average, LIKELY, RECENT_SAMPLES, SURE, TINY},
};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(1);
/// The limit comes at this part of the patience, since the queue grows on until the next window.
const NEARLY: f64 = 0.9;
/// A shorter patience would be below the noise of the scheduler.
const MIN_PATIENCE_S: f64 = 0.005;
/// Chance makes a queue of this length, times one plus the variability, about once in ten thousand
/// requests at 70% load. On a slow server that takes longer than any patience.
const CHANCE_QUEUE: f64 = 16.0;
/// Clients are giving up if this many have within about a second, and they are this share of all.
const LEAVERS: f64 = 5.0;
const LEAVING_SHARE: f64 = 0.2;

/// What the measurements say.
#[derive(Clone, Copy)]
pub(super) struct Measured {
    /// Requests a second that the processor allows, if it is full.
    pub(super) full_cpu: Option<f64>,
    pub(super) has_seen_reads: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Finding {
    pub(super) is_slower_work: bool,
    /// Where the requests wait: in the sockets, or after they have been read.
    pub(super) is_queue_unread: bool,
    pub(super) is_queue_inside: bool,
    pub(super) has_leapt: bool,
}

/// What has been seen since every class was last prompt.
#[derive(Clone, Debug, Default)]
struct Episode {
    trend: Trend,
    /// The requests that have come, those that usually would have, and the usual rate as it began.
    admitted: f64,
    expected: f64,
    usual: Option<f64>,
    /// The usual rate of answers as it began.
    served: Option<f64>,
    has_leapt: bool,
    /// Of the delayed classes: clients that have left of late, after how long, and the answers.
    leavers: f64,
    left_after: Average,
    answers: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Watch {
    episode: Episode,
    /// The wait after which clients were last seen to give up, and when.
    impatience: Option<(f64, f64)>,
}

impl Watch {
    pub(super) fn patience_s(&self, settings: &Settings, cost_s: Option<f64>, now_s: f64) -> f64 {
        let patience_s = if let Some(target) = settings.latency_target {
            (target.as_secs_f64() - cost_s.unwrap_or_default()) / NEARLY
        } else {
            let shown = (self.impatience).filter(|it| now_s < it.1 + crate::observe::FINDING_S);
            let set_s = settings.patience.unwrap_or(DEFAULT_PATIENCE).as_secs_f64();
            shown.map_or(set_s, |it| it.0.min(set_s))
        };
        patience_s.max(MIN_PATIENCE_S)
    }

    pub(super) fn start_over(&mut self) {
        self.episode = Episode::default();
    }

    /// Writes the wait, and the harm if there is any.
    pub(super) fn judge(
        &mut self,
        seen: &Observation,
        known: (&Traffic, &Baselines),
        backlog: &Backlog,
        measured: Measured,
        estimate: &mut Estimate,
    ) -> Finding {
        let (patience_s, baselines, episode) = (estimate.patience_s, known.1, &mut self.episode);
        let verdict = episode.follow_trend(seen, backlog, baselines, patience_s);
        episode.follow_demand(seen, backlog);

        let (has_leapt, is_silent) = (episode.has_leapt, backlog.slow.is_empty());
        let is_unread = 2.0 * backlog.unread > backlog.length();
        let is_measured = is_unread && measured.has_seen_reads || measured.full_cpu.is_some();
        let is_familiar = backlog.is_familiar;
        // Shared cores answer next to nothing while a flood piles up, so there is no trend to go by.
        let due = *episode.served.get_or_insert(backlog.usual) * backlog.span_s;
        let is_flood = backlog.is_flood && backlog.passing.is_empty() && due > MISSING_ANSWERS;
        let is_presumed = is_flood && backlog.seen_s > LONGEST_WAIT * patience_s
            || (has_leapt || backlog.is_losing)
                && is_familiar
                && !is_silent
                && due > MISSING_ANSWERS / 2.0;
        let is_rising = verdict == Verdict::Queue
            || verdict == Verdict::Rising && backlog.seen_s > NEARLY * patience_s;
        let is_queue = is_measured || (is_presumed || is_rising) && !backlog.lets_some_through;
        estimate.may_be_pause = is_silent && !has_leapt;

        if is_queue && is_silent && !is_presumed {
            estimate.wait_s = backlog.seen_s;
        } else if is_queue {
            let slowdown = Some(baselines.slowdown()).filter(|it| *it > ALIKE * ALIKE);
            let cost_s = (backlog.cost.mean_s() * slowdown.unwrap_or(1.0)).max(TINY);
            let by_workers = f64::from(is_unread) * (backlog.length() - backlog.unread) / cost_s;
            // On shared cores the quick overtake the slow, and yet all of them wait.
            let is_shared = backlog.passing.is_empty() && (is_familiar || is_flood);
            let capacity = measured.full_cpu.or(is_unread.then_some(by_workers));
            // At first shared cores answer less than they can, as a burst's requests end together.
            let is_early = backlog.seen_s < LONGEST_WAIT * patience_s
                && backlog.answered < RECENT_SAMPLES / 2.0;
            let known = capacity.or(estimate.capacity);
            let least = match capacity {
                Some(capacity) if is_early || backlog.admitted > capacity * backlog.span_s => {
                    capacity
                }
                _ => f64::from(is_early) * known.unwrap_or(f64::MAX).min(HEADROOM * backlog.usual),
            };
            // With workers to spare, uneven work ends in any order.
            let is_in_turn = verdict == Verdict::Queue
                && backlog.overtaken < backlog.length() * backlog.cost.spread().min(1.0) / SURE;
            let doubt = if is_measured || has_leapt {
                0.0
            } else if is_in_turn {
                1.0
            } else {
                LIKELY
            };
            estimate.wait_s = backlog.wait_s([least, known.unwrap_or_default()], doubt, is_shared);
        }
        if let Some(after_s) =
            episode.follow_leavers(seen, known, backlog, is_queue || is_unread, patience_s)
        {
            let wait_s = (after_s - backlog.cost.mean_s()).max(after_s / 2.0);
            self.impatience = Some((wait_s, seen.now_s));
            estimate.harm = Some(Harm::GivingUp { after_s });
        } else if estimate.wait_s
            > if backlog.admitted > SLOW * backlog.answered {
                NEARLY
            } else {
                1.0
            } * patience_s
            && is_beyond_chance(backlog, estimate.wait_s, has_leapt)
        {
            let wait_s = estimate.wait_s;
            estimate.harm = Some(Harm::Wait { wait_s, patience_s });
        }
        let is_steady = episode
            .trend
            .is_steady(seen, backlog.length(), backlog.seen_s)
            && verdict != Verdict::Queue;
        Finding {
            is_slower_work: (verdict == Verdict::SlowerWork || is_steady && !is_unread)
                && (is_unread || !(is_measured || is_familiar && has_leapt)),
            is_queue_unread: is_unread,
            is_queue_inside: verdict == Verdict::Queue && !is_unread,
            has_leapt,
        }
    }
}

impl Episode {
    fn follow_demand(&mut self, seen: &Observation, backlog: &Backlog) {
        if backlog.passing.is_empty() && !backlog.slow.is_empty() {
            self.admitted += seen.admitted;
            self.expected += *self.usual.get_or_insert(backlog.offered) * seen.elapsed_s;
        }
        self.has_leapt |= backlog.has_leapt || backlog.is_leap(self.admitted, self.expected);
    }

    fn follow_trend(
        &mut self,
        seen: &Observation,
        backlog: &Backlog,
        baselines: &Baselines,
        patience_s: f64,
    ) -> Verdict {
        if backlog.slow.is_empty() && !seen.answers.is_empty() {
            self.trend = Trend::default();
        }
        for answer in seen.answers.iter().filter(|it| !it.is_overtaken) {
            if (baselines.of(answer.class))
                .is_some_and(|it| answer.work_s() > slow_s(it, patience_s))
            {
                self.trend.add(answer);
            }
        }
        let spreads = backlog.slow.iter().filter_map(|&it| baselines.of(it));
        (self.trend).verdict(spreads.map(|it| it.spread()).fold(0.0, f64::max))
    }

    /// After how long clients are giving up, if they are. With no sign of a queue, one that cancels a
    /// long poll, or a slow request among quick ones, says nothing.
    fn follow_leavers(
        &mut self,
        seen: &Observation,
        (traffic, baselines): (&Traffic, &Baselines),
        backlog: &Backlog,
        is_queue: bool,
        patience_s: f64,
    ) -> Option<f64> {
        let kept = (-seen.elapsed_s / (SLOW * self.left_after.mean()).max(1.0)).exp();
        (self.leavers, self.answers) = (self.leavers * kept, self.answers * kept);
        let is_delayed = |class| backlog.delayed.contains(&class);
        self.answers += seen
            .answers
            .iter()
            .filter(|it| is_delayed(it.class))
            .count() as f64;
        for left in (seen.abandoned.iter()).filter(|it| it.is_work && is_delayed(it.class)) {
            let was_overdue = (baselines.own(left.class))
                .is_some_and(|it| left.latency_s > slow_s(it, patience_s));
            if is_queue || was_overdue && !left.is_overtaken && !traffic.has_polls(left.class) {
                self.leavers += 1.0;
                self.left_after.add(left.latency_s, 1.0, LEAVERS);
            }
        }
        (self.leavers > LEAVERS.max(LEAVING_SHARE * (self.leavers + self.answers)))
            .then(|| self.left_after.mean())
    }
}

/// The more that arrivals outnumber answers, the less it can be chance. If the server has slowed down,
/// the queue counts as what it would usually have done meanwhile.
fn is_beyond_chance(backlog: &Backlog, wait_s: f64, has_leapt: bool) -> bool {
    let waiting = backlog.length() - backlog.answered / backlog.span_s * backlog.cost.mean_s();
    let least = CHANCE_QUEUE / 2.0;
    let chance = match (has_leapt, backlog.admitted > SLOW * backlog.answered) {
        (true, _) => least,
        (false, true) => least * (1.0 + backlog.cost.variability()),
        (false, false) => CHANCE_QUEUE * (1.0 + backlog.cost.variability()),
    };
    waiting >= least
        && wait_s > SLOW * backlog.cost.mean_s()
        && (waiting.max(wait_s * backlog.usual) >= chance
            || wait_s > CHANCE_QUEUE * backlog.cost.mean_s())
}
