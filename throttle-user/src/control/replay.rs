//! Counts a server's workers from the order and the times of its answers.
//!
//! Suppose that it has `c` workers. Then each request's wait follows from the others' times, and the
//! rest of its latency is its cost. The right `c` leaves costs that are as alike, within each class,
//! as they can be. So every guess is scored by the likelihood of its costs, taken as log-normal.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{
    baseline::{FLAT, UNEVEN},
    stats::{LatencyStats, Timing},
};

/// A larger server seldom queues before it is overloaded, and then gives samples enough without this.
const MAX_WORKERS: usize = 32;
/// Requests scored together: enough for a variance, and over before the work is likely to change.
pub(super) const BLOCK: usize = 24;
/// How far back a request's life can be followed. It also bounds the work for one block.
const HISTORY: usize = 512;
/// The most that a guess loses in one block, in log-likelihood, so that one pause proves nothing.
const MAX_LOSS: f64 = 10.0;
/// The lead over "no queue" at which a guess is believed. It takes two blocks or more.
const BELIEVED: f64 = 14.0;
/// No guess falls further behind, so a change of the server is followed within a few blocks.
const MAX_DEFICIT: f64 = 25.0;
/// What is left of a lead after each block: a belief that nothing renews ends in twenty blocks.
const KEPT: f64 = 0.97;
/// A cost is known to this share of its latency at best, and a closer likeness must not count for more.
const PRECISION: f64 = 0.01;

/// What a server does with more requests than it has workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Model {
    /// They wait their turn.
    Queue(usize),
    /// They share the cores, and all run slower.
    Shared(usize),
    /// One worker takes them in any order.
    EventLoop,
}

impl Model {
    fn all() -> impl Iterator<Item = Self> {
        (1..=MAX_WORKERS)
            .flat_map(|workers| [Self::Queue(workers), Self::Shared(workers)])
            .chain([Self::EventLoop])
    }

    pub(super) fn workers(self) -> usize {
        match self {
            Self::Queue(workers) | Self::Shared(workers) => workers,
            Self::EventLoop => 1,
        }
    }
}

/// A request that held a slot until the server answered it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub(super) at_s: f64,
    pub(super) timing: Timing,
}

impl Departure {
    fn arrived_s(&self) -> f64 {
        self.at_s - self.timing.seconds
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Replay {
    /// Each model's log-likelihood, less that of "no queue". In the order of [`Model::all`].
    leads: Vec<f64>,
    belief: Option<Model>,
    /// Whether the latest block spoke clearly against the belief of its time, and for no other.
    is_refuted: bool,
    #[serde(skip)]
    history: VecDeque<Departure>,
    /// How many at the end of the history are not scored yet.
    #[serde(skip)]
    unscored: usize,
}

impl Replay {
    pub(super) fn belief(&self) -> Option<Model> {
        self.belief
    }

    pub(super) fn disbelieve(&mut self) {
        self.belief = None;
    }

    /// Whether every other number of workers is far less likely.
    pub(super) fn is_sure(&self) -> bool {
        (self.belief).is_some_and(|model| self.rules_out_all_but(model.workers(), 0))
    }

    /// Takes a window's departures. `is_whole` says that they are all the requests that gave up a slot.
    pub(super) fn update(&mut self, departures: &[Departure], is_whole: bool) {
        for &departure in departures {
            // The end of a response is sometimes known only in a later window.
            let place = (self.history).partition_point(|it| it.at_s <= departure.at_s);
            if place == 0 {
                // The clock has been set back.
                self.history.clear();
            }
            self.history.insert(place, departure);
        }
        self.history
            .drain(..self.history.len().saturating_sub(HISTORY));
        self.unscored += departures.len();
        if !is_whole {
            self.history.clear();
        }
        if self.unscored >= BLOCK {
            self.unscored = 0;
            self.score();
        }
    }

    /// The costs that have become known, in a window with `count` departures.
    pub(super) fn costs(&self, count: usize) -> Vec<Timing> {
        match self.belief {
            Some(Model::Queue(workers)) if count > 0 => {
                // One that cannot be shows that the others are too low, as when long polls are in flight.
                let block = self.block(0, count.max(BLOCK)).into_iter().rev();
                let costs: Option<Vec<_>> =
                    block.map(|it| self.cost_in_queue(it, workers)).collect();
                let mut costs = costs.unwrap_or_default();
                costs.split_off(costs.len().saturating_sub(count))
            }
            Some(Model::EventLoop) => {
                let block = self.block(0, count).into_iter().rev();
                block.map(|it| self.cost_in_loop(it)).collect()
            }
            Some(Model::Shared(cores)) if count > 0 && self.unscored == 0 => {
                let mut older = self.older_block();
                // Under a crowd only the quick ones end, or can be followed back to their start.
                if most_in_flight(&older) > 4 * cores + 8 || self.is_outlived() {
                    older.clear();
                }
                let crowd = Crowd::during(&older, &self.history);
                crowd.costs(&older, cores).map(|it| it.0).collect()
            }
            None if self.is_refuted => self
                .block(0, count.min(BLOCK / 2))
                .iter()
                .map(|it| it.timing)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Up to `count` departures before the last `skipped`, less those that arrived before the history began.
    fn block(&self, skipped: usize, count: usize) -> Vec<&Departure> {
        let began_s = self.history.front().map_or(0.0, |it| it.at_s);
        let latest = self.history.iter().rev().skip(skipped).take(count);
        latest.filter(|it| it.arrived_s() >= began_s).collect()
    }

    /// Whether some requests last for much of the time that the history spans.
    fn is_outlived(&self) -> bool {
        let ends = self.history.front().zip(self.history.back());
        let span_s = ends.map_or(0.0, |(first, last)| last.at_s - first.at_s);
        self.history
            .iter()
            .any(|it| 2.0 * it.timing.seconds > span_s)
    }

    /// Sharing depends on later arrivals too, and those are known only once they have left.
    fn older_block(&self) -> Vec<&Departure> {
        self.block(
            most_in_flight(&self.block(0, BLOCK)).saturating_mul(3),
            BLOCK,
        )
    }

    /// A pause raises latency and the number in flight together, as a lack of workers would.
    fn has_pause(&self, block: &[&Departure]) -> bool {
        let start_s = block
            .iter()
            .map(|it| it.arrived_s())
            .fold(f64::MAX, f64::min);
        let end_s = block.first().map_or(0.0, |it| it.at_s);
        let during = self
            .history
            .iter()
            .filter(|it| (start_s..=end_s).contains(&it.at_s));
        // The longest that some request waited with no answer to any, going back in time.
        let (mut next_s, mut waiting_since_s) = (end_s, end_s);
        let (mut longest_s, mut count) = (0.0_f64, 0.0);
        for departure in during.rev() {
            longest_s = longest_s.max(next_s - departure.at_s.max(waiting_since_s));
            waiting_since_s = waiting_since_s.min(departure.arrived_s());
            (next_s, count) = (departure.at_s, count + 1.0);
        }
        longest_s = longest_s.max(next_s - start_s);
        // Even work may leave all at once, and then nothing does for one service time.
        let quickest_s = self
            .history
            .iter()
            .map(|it| it.timing.seconds)
            .fold(f64::MAX, f64::min);
        longest_s > (8.0 * (end_s - start_s) / count).max(quickest_s)
    }

    fn score(&mut self) {
        let block = self.block(0, BLOCK);
        let most = most_in_flight(&block);
        let least = block
            .iter()
            .map(|it| it.timing.in_flight as usize)
            .min()
            .unwrap_or(most);
        // A quiet spell says nothing, for or against.
        if most < self.belief.map_or(2, Model::workers) {
            return;
        }
        let older = self.older_block();
        if self.has_pause(&block) || self.has_pause(&older) {
            return;
        }
        let crowd = Crowd::during(&older, &self.history);
        let [unqueued, unshared] =
            [&block, &older].map(|it| likelihood(it, it.iter().map(|it| Some((it.timing, 1.0)))));
        let gains: Vec<_> = Model::all()
            .map(|model| match model {
                Model::Queue(workers) if workers < most => {
                    let costs = block
                        .iter()
                        .map(|it| Some((self.cost_in_queue(it, workers)?, 1.0)));
                    likelihood(&block, costs) - unqueued
                }
                Model::Shared(cores) if !older.is_empty() && cores < most_in_flight(&older) => {
                    likelihood(&older, crowd.costs(&older, cores).map(Some)) - unshared
                }
                Model::EventLoop if most > 1 => self.likelihood_in_loop(&block) - unqueued,
                _ => 0.0,
            })
            .collect();

        let floor = gains.iter().copied().fold(0.0, f64::max) - MAX_LOSS;
        let believed = Model::all()
            .zip(&gains)
            .find(|it| Some(it.0) == self.belief);
        self.is_refuted =
            floor < 1.0 - MAX_LOSS && believed.is_some_and(|it| *it.1 < -MAX_LOSS / 2.0);
        self.leads.resize(gains.len(), 0.0);
        for (lead, gain) in self.leads.iter_mut().zip(gains) {
            *lead = KEPT * *lead + gain.max(floor) - floor.max(0.0);
        }
        let best = self.leads.iter().copied().fold(0.0, f64::max);
        let excess = (best - MAX_DEFICIT).max(0.0);
        for lead in &mut self.leads {
            *lead = lead.max(best - MAX_DEFICIT) - excess;
        }
        let likeliest = Model::all()
            .zip(&self.leads)
            .max_by(|a, b| a.1.total_cmp(b.1));
        let believed = likeliest.filter(|it| *it.1 >= BELIEVED).map(|it| it.0);
        // Under a crowd, many numbers of workers may fit equally well. A new count must at least rule
        // out half as many that are twice as quick, since the limit that it gives never would.
        let is_distinct = |model: &Model| {
            let parts = if Some(*model) == self.belief { 4 } else { 5 };
            self.rules_out_all_but(model.workers(), 1 + model.workers() / parts)
        };
        // And any server whose answers are evenly spaced looks like one worker with a long queue.
        let is_near =
            |model: &Model| least <= 2 * model.workers() + 2 || Some(*model) == self.belief;
        // The best of the largest guesses may only be the nearest to a larger one.
        let is_inside = |model: &Model| model.workers() < MAX_WORKERS * 3 / 4 + 1;
        self.belief = believed.filter(|it| is_distinct(it) && is_near(it) && is_inside(it));
    }

    fn rules_out_all_but(&self, workers: usize, give_or_take: usize) -> bool {
        let best = self.leads.iter().copied().fold(0.0, f64::max);
        let mut rivals = Model::all()
            .zip(&self.leads)
            .filter(|it| *it.1 > best - MAX_LOSS / 3.0);
        rivals.all(|(model, _)| model.workers().abs_diff(workers) <= give_or_take)
    }

    /// One that found `n` in flight began when `n - workers` had left. None if it ended before that.
    fn cost_in_queue(&self, request: &Departure, workers: usize) -> Option<Timing> {
        let Some(ahead) = (request.timing.in_flight as usize).checked_sub(workers + 1) else {
            return Some(request.timing);
        };
        let first = (self.history).partition_point(|it| it.at_s <= request.arrived_s());
        let began_s = self.history.get(first + ahead)?.at_s;
        (began_s < request.at_s).then(|| request.timing.lasting(request.at_s - began_s))
    }

    /// Uneven work leaves any busy server at random, so only even work can show an event loop.
    fn likelihood_in_loop(&self, block: &[&Departure]) -> f64 {
        let costs: Vec<_> = block.iter().map(|it| self.cost_in_loop(it)).collect();
        if LatencyStats::from_iter(&costs).spread() > UNEVEN {
            return f64::NEG_INFINITY;
        }
        // Any of those in flight could have been next, which is as likely as if they had shared it.
        let chance = |it: Timing| Some((it, it.in_flight.max(1.0).recip()));
        likelihood(block, costs.into_iter().map(chance))
    }

    /// It began when it arrived, or when the one before it was answered.
    fn cost_in_loop(&self, request: &Departure) -> Timing {
        let place = self.history.partition_point(|it| it.at_s < request.at_s);
        let previous = self.history.range(..place).next_back();
        let began_s = previous.map_or(0.0, |it| it.at_s).max(request.arrived_s());
        request.timing.lasting(request.at_s - began_s)
    }
}

fn most_in_flight(block: &[&Departure]) -> usize {
    let counts = block.iter().map(|it| it.timing.in_flight as usize);
    counts.max().unwrap_or(usize::MAX)
}

/// Of the costs of a block's requests, each with the speed at which it ended. None cannot be.
fn likelihood(block: &[&Departure], costs: impl Iterator<Item = Option<(Timing, f64)>>) -> f64 {
    let mut all = Vec::with_capacity(block.len());
    for (request, cost) in block.iter().zip(costs) {
        let Some((cost, speed)) = cost else {
            return f64::NEG_INFINITY;
        };
        let error_s = PRECISION * request.timing.seconds * speed;
        let cost = cost.lasting(cost.seconds.max(error_s));
        all.push(Cost {
            class: cost.class,
            log: cost.log,
            blur: error_s / cost.seconds,
            speed,
        });
    }
    all.sort_unstable_by(|a, b| a.class.cmp(&b.class).then(a.log.total_cmp(&b.log)));
    // Two costs can be alike by chance.
    let classes = all
        .chunk_by(|a, b| a.class == b.class)
        .filter(|it| it.len() > 2);
    let scores = classes
        .map(|costs| likeness(costs) + costs.iter().map(|it| it.speed.ln() - it.log).sum::<f64>());
    scores.sum()
}

struct Cost {
    class: u32,
    log: f64,
    /// Its relative error.
    blur: f64,
    speed: f64,
}

/// The log-likelihood of sorted costs. A class may hold several kinds of work, as it does inside
/// TLS, so it is split at its widest gap, if that fits clearly better.
fn likeness(costs: &[Cost]) -> f64 {
    let count = costs.len() as f64;
    // One cost goes to finding the mean, and gains nothing by being small.
    let spent = costs
        .iter()
        .map(|it| (it.blur / PRECISION).ln())
        .sum::<f64>()
        / count;
    if count < 3.0 {
        return -spent * count;
    }
    let mean = costs.iter().map(|it| it.log).sum::<f64>() / count;
    let squares: f64 = costs
        .iter()
        .map(|it| (it.log - mean).powi(2) + it.blur.powi(2))
        .sum();
    let as_one = -(count - 1.0) / 2.0 * (squares / count).ln() - spent;
    let gaps = (1..costs.len()).map(|at| (at, costs[at].log - costs[at - 1].log));
    let widest = gaps
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|it| it.1 > FLAT.ln());
    widest.map_or(as_one, |(at, _)| {
        let parts = <[_; 2]>::from(costs.split_at(at));
        let scores =
            parts.map(|it| likeness(it) + it.len() as f64 * (it.len() as f64 / count).ln());
        as_one.max(scores[0] + scores[1] - 2.0)
    })
}

/// The number in flight from each moment on, in the order of time.
struct Crowd(Vec<(f64, f64)>);

impl Crowd {
    /// Requests that are still in flight are not in the history, but each arrival counted them.
    fn during(block: &[&Departure], history: &VecDeque<Departure>) -> Self {
        let start_s = block
            .iter()
            .map(|it| it.arrived_s())
            .fold(f64::MAX, f64::min);
        let mut changes: Vec<_> = (history.iter().rev())
            .take_while(|it| it.at_s >= start_s)
            .flat_map(|it| [(it.arrived_s(), it.timing.in_flight), (it.at_s, 0.0)])
            .collect();
        changes.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut in_flight = 0.0_f64;
        for (_, count) in &mut changes {
            in_flight = if *count > 0.0 {
                *count
            } else {
                in_flight - 1.0
            };
            *count = in_flight.max(1.0);
        }
        Self(changes)
    }

    /// The processor time that each request had, and the speed at which it ended.
    fn costs(&self, block: &[&Departure], cores: usize) -> impl Iterator<Item = (Timing, f64)> {
        let speed = move |in_flight: f64| (cores as f64 / in_flight).min(1.0);
        let mut progress = vec![0.0];
        for pair in self.0.windows(2) {
            progress
                .push(progress[progress.len() - 1] + (pair[1].0 - pair[0].0) * speed(pair[0].1));
        }
        block.iter().map(move |request| {
            let [began, ended] = [request.arrived_s(), request.at_s]
                .map(|at_s| self.0.partition_point(|it| it.0 < at_s));
            let cost = request.timing.lasting(progress[ended] - progress[began]);
            (cost, speed(self.0[ended.saturating_sub(1)].1))
        })
    }
}
