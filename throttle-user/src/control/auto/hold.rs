//! Under overload: keeps the limit at the server's workers and a short queue.

use serde::{Deserialize, Serialize};

use super::{Phase, Tick, aim::Aim, epoch::Epoch, probe::Probe, trial::Trial};
use crate::control::{
    baseline::{Baseline, UNEVEN},
    staircase::{Queue, SLOW},
    stats::LatencyStats,
};

/// One request at work and one ready to follow it.
pub(super) const MIN_LIMIT: f64 = 2.0;
/// With this share refused, the next request is never long in coming, and need not wait ready.
const DELUGE_SHARE: f64 = 0.87;
/// The share of an error that one epoch corrects. More would chase noise.
const GAIN: f64 = 0.7;
/// The limit binds when it refuses this share. Below that, demand sets the pace.
const BINDING_SHARE: f64 = 0.03;
/// An overload's demand does not fall to this share of the capacity by chance.
const EASY_LOAD: f64 = 0.7;
/// A baseline holds while the workers seem to stay within this factor of what they were when the
/// baseline was measured, and for this many epochs. Probes that far apart cost half a percent.
const SAME_WORKERS: f64 = 1.25;
pub(super) const EPOCHS_PROVEN: u32 = 120;
/// Below this share of the throughput with no limit, the limit idles workers. The allowed wait then
/// grows by this much an epoch, and shrinks five times more slowly, so that it seldom starves again.
const STARVED_SHARE: f64 = 0.9;
const EXTRA_WAIT_STEP: f64 = 0.1;
/// Below this share of the throughput of the first backlog, workers plainly stand idle.
const IDLING_SHARE: f64 = 0.7;
/// A smaller change of the limit is within an epoch's error, and needs no time to settle.
const SMALL_STEP: f64 = 0.15;
/// A backlog may take this many times as long to drain as its length says: a server that thrashes is
/// half as fast, and requests whose leases ran out are not counted.
const BACKLOG_MARGIN: f64 = 3.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Hold {
    limit: f64,
    epoch: Epoch,
    /// Both smoothed: answers a second while the server was busy, and the requests in flight less
    /// those that wait, going by the baseline.
    throughput: f64,
    workers: f64,
    /// The workers when the baseline was measured, and the epochs until it must be again.
    proven_workers: f64,
    epochs_proven: u32,
    /// Whether the limit has yet to find the server's workers all busy, so that more may show.
    is_growing: bool,
    /// The first epoch to see a change may straddle it, and is nothing to compare with.
    saw_change: bool,
    is_first_epoch: bool,
    /// Time left in which clients that give up are blamed on the first backlog, and not on the limit.
    backlog_s: f64,
    flat_epochs: u32,
    /// The throughput with no limit, and the wait that is added to the aim to get near it.
    open_throughput: f64,
    extra_wait: f64,
    /// The throughput while the first backlog drained.
    drain_throughput: f64,
    /// Epochs in a row with latency clearly below the aim, or if negative, above it.
    off_epochs: i32,
    /// Until the first epoch ends.
    trial: Option<Trial>,
}

/// The figures of a finished epoch.
struct Reading {
    slowdown: f64,
    aim: f64,
    error: f64,
    leverage: f64,
    /// Whether less than a third of the allowed wait shows.
    is_flat: bool,
    /// Whether it has slow requests of a kind that had not yet ended when the baseline was learned.
    has_new_kind: bool,
}

impl Hold {
    pub(super) fn engage(
        queue: Queue,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &Baseline,
    ) -> Phase {
        let mean_s = baseline.unloaded(recent).all.mean_s();
        // A server that shares its processor answers little while it is buried.
        let workers = (queue.throughput * mean_s).max(baseline.calm_in_flight() - 1.0);
        // At first only the quick ones of uneven requests have ended, so the mean is underrated.
        let doubt = if baseline.is_trusted() {
            0.0
        } else {
            recent.spread().powi(2).min(2.0)
        };
        let (capacity, workers) = (workers / mean_s, workers * (1.0 + doubt));
        // However poor the baseline, a queue was seen, so not all that are in flight are at work.
        let workers = if baseline.is_trusted() {
            workers
        } else {
            workers.min(tick.in_flight.max(queue.length) / (SLOW / 2.0))
        };
        // What was learned with a third of the workers busy may include some waiting.
        let was_busy = 3.0 * (baseline.calm_in_flight() - 0.5) > workers && !baseline.is_probed();
        let epochs_proven = match (baseline.is_trusted(), was_busy) {
            (false, _) => 0,
            (true, true) => EPOCHS_PROVEN / 3,
            (true, false) => EPOCHS_PROVEN,
        };
        let mut hold = Self::new(workers, capacity, epochs_proven, tick, recent, baseline);
        hold.epoch.wait_for(queue.length);
        Phase::Hold(Self {
            is_first_epoch: true,
            backlog_s: BACKLOG_MARGIN * queue.length.max(tick.in_flight)
                / queue.throughput.max(1.0),
            // A backlog that holds no slots goes on delaying what the limit admits.
            trial: (2.0 * tick.in_flight > queue.length).then(|| Trial::new(tick.in_flight)),
            open_throughput: queue.throughput,
            is_growing: capacity > SAME_WORKERS * queue.throughput,
            ..hold
        })
    }

    pub(super) fn new(
        workers: f64,
        throughput: f64,
        epochs_proven: u32,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &Baseline,
    ) -> Self {
        let limit = Aim::new(workers, tick, recent, baseline).first_limit();
        let mut hold = Self {
            limit: tick.settings.bound(limit.max(MIN_LIMIT)),
            epoch: Epoch::after_change(tick, baseline.unloaded(recent).all.horizon_s()),
            throughput,
            workers,
            proven_workers: workers,
            epochs_proven,
            is_growing: true,
            ..Self::default()
        };
        hold.follow_count(tick, recent, baseline);
        hold
    }

    /// After a probe.
    pub(super) fn resuming(self, limit: Option<f64>, open_throughput: f64) -> Self {
        Self {
            limit: limit.unwrap_or(self.limit),
            open_throughput,
            ..self
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    /// Whether the backlog from before the limit is still being answered.
    pub(super) fn is_draining(&self) -> bool {
        self.is_first_epoch && self.epoch.is_draining()
    }

    pub(super) fn update(
        &mut self,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &mut Baseline,
    ) -> Option<Phase> {
        if self.follow_count(tick, recent, baseline) {
            return None;
        }
        if self.proven_workers == 0.0 {
            // A checkpoint of 0.1.0.
            self.workers = self.throughput * baseline.unloaded(recent).all.mean_s();
            (self.proven_workers, self.epochs_proven) = (self.workers, EPOCHS_PROVEN);
        }
        if let Some(throughput) = self
            .epoch
            .add(tick, self.limit())
            .filter(|_| self.is_first_epoch)
        {
            self.learn_from_drain(throughput, tick, recent, baseline);
        }
        let timings = &tick.flow.timings;
        let abandoned = timings.iter().filter(|it| it.is_abandoned).count();
        self.backlog_s -= tick.elapsed_s;
        if self.is_first_epoch && self.backlog_s > 0.0 && 2 * abandoned > timings.len() {
            // The server is still doing the work of clients that have gone.
            self.epoch.start_over();
            self.trial = None;
        }
        if let Some(trial) = &mut self.trial
            && trial.has_failed(tick, baseline)
        {
            // The work is slower, and it was not a queue. If there is one too, it will show.
            return Some(Phase::default());
        }
        let reading = self.read(tick, baseline)?;
        let epoch = std::mem::take(&mut self.epoch);
        let was_first_epoch = std::mem::take(&mut self.is_first_epoch);
        self.trial = None;
        let is_binding = epoch.refused_share() > BINDING_SHARE;
        if was_first_epoch && is_binding && self.shows_slower_work(&epoch, &reading) {
            baseline.replace(&epoch.stats, false);
            let (throughput, stats) = (self.drain_throughput, &epoch.stats);
            let workers = throughput * stats.all.mean_s();
            let hold = Self::new(
                workers,
                throughput,
                EPOCHS_PROVEN / 3,
                tick,
                stats,
                baseline,
            );
            return Some(Phase::Hold(hold));
        }
        if is_binding && (!reading.is_flat || epoch.throughput() > self.throughput) {
            self.throughput = f64::midpoint(self.throughput, epoch.throughput());
        }
        // Where each worker has its own queue, some idle while others have requests waiting.
        let is_starved =
            self.throughput.max(epoch.throughput()) < STARVED_SHARE * self.open_throughput;
        let change = EXTRA_WAIT_STEP * if is_starved { 1.0 } else { -0.2 };
        self.extra_wait = (self.extra_wait + change).clamp(0.0, 1.0);
        self.saw_change |= was_first_epoch;
        if self.is_unproven(epoch.stats.mean_in_flight(), &reading) && is_binding {
            let usual_limit = (!self.saw_change).then_some(self.limit);
            let probe = Probe::below(epoch.stats, self.throughput, usual_limit, tick, baseline);
            // Later on, it is mostly a change of the workers that calls for a probe.
            let open_throughput = self.open_throughput * f64::from(was_first_epoch);
            return Some(Phase::Probe(probe.recalling(open_throughput)));
        }
        if epoch.refused_share() > 0.0 || reading.slowdown > reading.aim {
            let step = self.step(&reading);
            let is_deluge = epoch.refused_share() > DELUGE_SHARE;
            let floor = if is_deluge { 1.0 } else { MIN_LIMIT };
            self.limit = tick.settings.bound((self.limit * (1.0 + step)).max(floor));
            if step.abs() > SMALL_STEP {
                self.epoch = Epoch::after_change(tick, baseline.unloaded(recent).all.horizon_s());
            }
        }
        None
    }

    /// The first limit went by the old cost. If workers idle under it, and latency is more than a queue
    /// before one worker could make, then this is the new cost, and a probe would only idle more.
    fn shows_slower_work(&self, epoch: &Epoch, reading: &Reading) -> bool {
        epoch.throughput() < IDLING_SHARE * self.drain_throughput
            && reading.slowdown > epoch.stats.mean_in_flight().max(SLOW)
    }

    /// The few requests that showed the queue give a poor measure of the capacity, and the
    /// whole backlog a good one.
    fn learn_from_drain(
        &mut self,
        throughput: f64,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &Baseline,
    ) {
        self.drain_throughput = throughput;
        let unloaded = baseline.unloaded(recent);
        let workers = throughput * unloaded.all.mean_s();
        // Of uneven or mixed work the mean is underrated, and a server that thrashes drains at half its speed.
        let is_better = if workers > self.workers {
            unloaded.all.spread() > UNEVEN
        } else {
            !unloaded.is_uneven()
                && (self.workers / 2.0..self.workers / (SAME_WORKERS * SAME_WORKERS))
                    .contains(&workers)
        };
        if is_better && !baseline.has_queue() {
            let limit = Aim::new(workers, tick, recent, baseline).first_limit();
            let least = if workers > self.workers {
                self.limit
            } else {
                MIN_LIMIT
            };
            self.limit = tick.settings.bound(limit.max(least));
            (self.throughput, self.workers, self.proven_workers) = (throughput, workers, workers);
        }
    }

    /// With the workers counted there is nothing to search for.
    fn follow_count(
        &mut self,
        tick: &Tick<'_>,
        recent: &LatencyStats,
        baseline: &Baseline,
    ) -> bool {
        let Some((workers, capacity)) = tick.counted() else {
            return false;
        };
        let limit = Aim::new(workers, tick, recent, baseline).exact_limit();
        // With uneven work, even one that waits doubles the median.
        let is_deluge =
            tick.demand * (1.0 - DELUGE_SHARE) > capacity && baseline.unloaded(recent).is_uneven();
        let limit = if is_deluge && limit <= MIN_LIMIT {
            1.0
        } else {
            limit
        };
        // Until the release is sure that demand has fallen, chance should not be refused.
        let limit = limit
            * if tick.demand < EASY_LOAD * capacity {
                2.0
            } else {
                1.0
            };
        *self = Self {
            limit: tick.settings.bound(limit),
            throughput: capacity,
            workers,
            proven_workers: workers,
            epochs_proven: EPOCHS_PROVEN,
            is_growing: true,
            // A count is mostly lost because workers were added.
            flat_epochs: 1,
            ..Self::default()
        };
        true
    }

    /// Ends the epoch when its latency is known precisely, or is plainly off.
    fn read(&self, tick: &Tick<'_>, baseline: &Baseline) -> Option<Reading> {
        let stats = &self.epoch.stats;
        let unloaded = baseline.unloaded(stats);
        let error = self.epoch.error(&unloaded)?;
        let aim = Aim::new(self.workers, tick, stats, baseline);
        let (slowdown, wanted) = (
            aim.measure(stats, baseline),
            aim.slowdown_with(self.extra_wait),
        );
        let is_plainly_off = (slowdown / wanted).ln().abs() > 0.1 + 3.0 * error;
        (self.epoch.is_precise(error) || is_plainly_off).then(|| Reading {
            slowdown,
            aim: wanted,
            error,
            leverage: aim.leverage(),
            is_flat: slowdown - 1.0 < (wanted - 1.0) / 3.0,
            has_new_kind: !baseline.is_probed()
                && stats.spread() > unloaded.spread.hypot(1.5 * UNEVEN),
        })
    }

    /// The one reason for a probe. If the workers seem to have changed, either they have or the work
    /// has, and then the baseline is wrong.
    fn is_unproven(&mut self, in_flight: f64, reading: &Reading) -> bool {
        let workers = in_flight / (1.0 + (reading.slowdown - 1.0) * reading.leverage);
        let leeway = SAME_WORKERS * (reading.error * reading.leverage).exp();
        self.workers = f64::midpoint(self.workers, workers);
        self.epochs_proven = self.epochs_proven.saturating_sub(1);
        if self.is_growing {
            self.proven_workers = self.proven_workers.max(self.workers);
            self.is_growing = reading.slowdown < reading.aim;
        }
        // With no queue they follow the limit, unless the work itself got quicker.
        let is_quicker = reading.slowdown.ln() < -SMALL_STEP - 2.0 * reading.error;
        let is_flat = reading.is_flat && !is_quicker;
        let has_changed = is_quicker
            || reading.has_new_kind
            || !is_flat && self.workers > self.proven_workers * leeway
            || reading.slowdown > reading.aim && self.workers * leeway < self.proven_workers;
        let saw_change = std::mem::replace(&mut self.saw_change, has_changed);
        if has_changed {
            saw_change
        } else {
            self.epochs_proven == 0 && !is_flat
        }
    }

    /// The share by which to change the limit: the gradient rule, hurried when it gets nowhere.
    fn step(&mut self, reading: &Reading) -> f64 {
        let gradient = reading.aim / reading.slowdown - 1.0;
        let side = i32::from(gradient > reading.error) - i32::from(gradient < -reading.error);
        let is_same_side = side == self.off_epochs.signum();
        self.off_epochs = side.saturating_add(if is_same_side { self.off_epochs } else { 0 });
        self.flat_epochs = self.flat_epochs.saturating_add(1) * u32::from(reading.is_flat);

        let haste = f64::from(self.off_epochs.unsigned_abs().saturating_sub(1)).exp2();
        let step = GAIN * (reading.leverage * haste).min(1.0) * gradient;
        // With no queue in sight it grows by a quarter, then by a half, and then doubles.
        match self.flat_epochs {
            0 | 1 => step,
            streak => step.max(f64::from(streak.min(4)).exp2() / 16.0),
        }
        .clamp(-0.5, 1.0)
    }
}
