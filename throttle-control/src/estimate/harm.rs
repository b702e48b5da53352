//! Whether anyone is being harmed: the wait is passing their patience, or they are giving up.

use super::{
    Baselines, Estimate, HARMLESS_WAIT, HEADROOM, LONGEST_WAIT,
    backlog::{Backlog, slow_s},
    trend::{Trend, Verdict},
};
use crate::{
    Harm, Settings,
    observe::{FINDING_S, Observation, Traffic},
    stats::{
        ALIKE, Average, FEW, HALF, HANDFUL, LIKELY, NEARLY, PRECISION, RECENT_SAMPLES, SLOW, SURE,
        TINY,
    },
};

/// A shorter patience would be below the noise of the scheduler.
const MIN_PATIENCE_S: f64 = 0.005;
/// Chance makes a queue of this length, about once in ten thousand requests at 70% load, and a longer one
/// of clumps or of uneven work. On a slow server that takes longer than any patience.
const CHANCE_QUEUE: f64 = 16.0;
/// Clients are giving up if a handful have within about a second, and they are this share of all.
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
    pub(super) has_leapt: bool,
}

/// What has been seen since every class was last prompt.
#[derive(Clone, Debug, Default)]
struct Episode {
    trend: Trend,
    /// The usual rates as it began: of requests, and of answers.
    usual: Option<(f64, f64)>,
    /// The requests that have come, and those that usually would have.
    admitted: f64,
    expected: f64,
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
            let shown = self.impatience.filter(|it| now_s < it.1 + FINDING_S);
            let set_s = settings
                .patience
                .unwrap_or(Settings::DEFAULT_PATIENCE)
                .as_secs_f64();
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
        let (patience_s, episode) = (estimate.patience_s, &mut self.episode);
        let verdict = episode.trend.update(seen, backlog, known.1, patience_s);
        let is_presumed = episode.follow_demand(seen, backlog, patience_s);
        let (has_leapt, is_silent) = (episode.has_leapt, backlog.slow.is_empty());
        let is_unread = backlog.is_unread();
        let is_measured = is_unread && measured.has_seen_reads || measured.full_cpu.is_some();
        let is_inferred =
            (is_presumed || verdict == Verdict::Queue) && !backlog.lately.lets_some_through;
        let is_queue = is_measured || is_inferred;
        estimate.may_be_pause = is_silent && !has_leapt;

        if is_queue && is_silent && !is_presumed {
            estimate.wait_s = backlog.seen_s;
        } else if is_queue {
            // With workers to spare, uneven work ends in any order.
            let is_in_turn = verdict == Verdict::Queue
                && SURE * backlog.overtaken < backlog.length * backlog.cost.spread().min(1.0);
            let doubt = match (is_measured || has_leapt, is_in_turn) {
                (true, _) => 0.0,
                (false, true) => HALF * LIKELY,
                (false, false) => LIKELY,
            };
            let throughput = throughput(backlog, measured, estimate, doubt);
            estimate.wait_s = backlog.wait_s(throughput, doubt);
        }
        let may_queue = is_queue || is_unread;
        if let Some(after_s) = episode.follow_leavers(seen, known, backlog, may_queue, patience_s) {
            let wait_s = (after_s - backlog.cost.mean_s()).max(HALF * after_s);
            self.impatience = Some((wait_s, seen.now_s));
            estimate.harm = Some(Harm::GivingUp { after_s });
        } else if estimate.wait_s > NEARLY * patience_s
            && is_beyond_chance(backlog, estimate, has_leapt)
        {
            let wait_s = estimate.wait_s;
            estimate.harm = Some(Harm::Wait { wait_s, patience_s });
        }
        let has_other_cause = is_measured || backlog.is_familiar && has_leapt;
        Finding {
            is_slower_work: verdict == Verdict::SlowerWork && (is_unread || !has_other_cause),
            has_leapt,
        }
    }
}

impl Episode {
    /// Whether demand must be the cause. Shared cores answer next to nothing while a flood piles up,
    /// so there is no trend to go by.
    fn follow_demand(&mut self, seen: &Observation, backlog: &Backlog, patience_s: f64) -> bool {
        let (offered, served) = *self.usual.get_or_insert((backlog.offered, backlog.usual));
        let (is_general, is_silent) = (backlog.passing.is_empty(), backlog.slow.is_empty());
        if is_general && !is_silent {
            self.admitted += seen.admitted;
            self.expected += offered * seen.elapsed_s;
        }
        self.has_leapt |= backlog.has_leapt || backlog.is_leap(self.admitted, self.expected);
        let (due, is_long) = (
            served * backlog.span_s,
            backlog.seen_s > LONGEST_WAIT * patience_s,
        );
        backlog.lately.is_flood && is_general && is_long && due > FEW
            || self.has_leapt && backlog.is_familiar && !is_silent && due > HALF * FEW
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
        let is_delayed = |class| backlog.delayed.contains(&class);
        let answers = seen.answers.iter().filter(|it| is_delayed(it.class));
        self.answers = self.answers * kept + answers.count() as f64;
        self.leavers *= kept;
        for left in (seen.abandoned.iter()).filter(|it| it.is_work && is_delayed(it.class)) {
            let was_overdue = (baselines.own(left.class))
                .is_some_and(|it| left.latency_s > slow_s(it, patience_s));
            if is_queue || was_overdue && !left.is_overtaken && !traffic.has_polls(left.class) {
                self.leavers += 1.0;
                self.left_after.add(left.latency_s, 1.0, HANDFUL);
            }
        }
        // Those who had waited too long are not merely fickle. On shared cores they take most of the work.
        let has_waited = is_queue && self.left_after.mean() > NEARLY * patience_s;
        let share = if has_waited { PRECISION } else { LEAVING_SHARE };
        (self.leavers > HANDFUL.max(share * (self.leavers + self.answers)))
            .then(|| self.left_after.mean())
    }
}

/// The rate of answers, or the known capacity where the answers do not refute that.
fn throughput(backlog: &Backlog, measured: Measured, estimate: &Estimate, doubt: f64) -> f64 {
    let by_workers = (backlog.length - backlog.unread) / backlog.cost.mean_s().max(TINY);
    let exact = (measured.full_cpu).or(backlog.is_unread().then_some(by_workers));
    let seen = backlog.throughput(doubt);
    // At first shared cores answer less than they can, as a burst's requests end together.
    let is_early = backlog.seen_s < LONGEST_WAIT * estimate.patience_s
        && backlog.answered < HALF * RECENT_SAMPLES;
    let is_outrun = exact.is_some_and(|it| backlog.admitted > it * backlog.span_s);
    let most = if is_early || is_outrun {
        HEADROOM * seen.max(backlog.usual)
    } else {
        backlog.luckiest_throughput()
    };
    let assumed = f64::from(is_early) * HEADROOM * backlog.usual;
    (exact.or(estimate.capacity).unwrap_or(assumed).min(most)).max(seen)
}

/// A run of slow requests makes a short queue look endless, so a short one must show its wait. Where
/// requests take about as long as the patience, even that is usual.
fn is_beyond_chance(backlog: &Backlog, estimate: &Estimate, has_leapt: bool) -> bool {
    let (cost_s, patience_s) = (backlog.cost.mean_s(), estimate.patience_s);
    let waiting = backlog.length - backlog.answered / backlog.span_s * cost_s;
    let unevenness = backlog.clump.midpoint(1.0) + backlog.cost.variability();
    let is_long = waiting >= CHANCE_QUEUE * unevenness;
    let has_shown = if estimate.wait_s > CHANCE_QUEUE * cost_s {
        backlog.seen_s > HARMLESS_WAIT * patience_s
    } else {
        backlog.seen_s > ALIKE * patience_s && SLOW * cost_s < patience_s
    };
    waiting >= FEW && (has_leapt || is_long || has_shown)
}
