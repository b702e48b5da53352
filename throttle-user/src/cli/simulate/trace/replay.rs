//! Gives a recording's entries to the limiter that the daemon runs, and compares the decisions.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::api::admission::{Grounds, Unit};
use crate::control::{Algorithm, Decision, Settings, TICK, Window};
use crate::daemon::admission::Limiter;
use crate::recording::{self, Decided, Entry, Step};

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Takes the place of the recorded one, and of a fixed limit.
    pub algorithm: Option<Algorithm>,
    /// The longest time between two lines.
    pub every: Option<Duration>,
}

/// One pool's. Seconds count from its first window, and leave out the time in which no daemon ran.
#[derive(Debug, Default)]
pub struct Replay {
    pub port: u16,
    pub began: Timestamp,
    /// Refused ones included.
    pub requests: u64,
    /// One for each window.
    pub ticks: Vec<Tick>,
    /// Whenever the limit, the recorded one or the state changed, and as [`Options::every`] asks.
    pub lines: Vec<Line>,
    /// Restarts, losses and changes of settings, with their seconds.
    pub notes: Vec<(f64, String)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub second: f64,
    pub limit: Option<f64>,
    pub recorded_limit: Option<f64>,
    /// In every figure.
    pub is_as_recorded: bool,
    pub in_flight: u32,
    pub latency: Option<Duration>,
    pub capacity_per_second: Option<f64>,
}

#[derive(Debug)]
pub struct Line {
    pub tick: Tick,
    pub decision: Decision,
    pub reason: Grounds,
    pub recorded_reason: String,
}

/// Every pool's replay of what is whole, and the fault if not all of the file is.
pub fn replay(path: &Path, options: Options) -> (Vec<Replay>, Result<()>) {
    let mut players = BTreeMap::<_, Player>::new();
    let outcome = recording::read(path, |time, entry| {
        let player = players.entry((entry.port, entry.pool)).or_default();
        player.take(time, entry, options);
    });
    let replays = players.into_values().map(|it| it.replay);
    (replays.filter(|it| !it.ticks.is_empty()).collect(), outcome)
}

#[derive(Default)]
struct Player {
    replay: Replay,
    /// None until there is an entry to begin at.
    limiter: Option<Limiter>,
    settings: Option<Settings>,
    next_number: u64,
    /// The controller's clock at the last window.
    now: Option<Duration>,
}

impl Player {
    fn take(&mut self, time: Timestamp, entry: Entry, options: Options) {
        self.follow_numbers(time, &entry);
        let Some(limiter) = &mut self.limiter else {
            return;
        };
        match entry.step {
            Step::Snapshot(_) => {}
            Step::Configure(unit, mut settings) => {
                if let (Some(algorithm), Unit::InFlight) = (options.algorithm, unit) {
                    (settings.algorithm, settings.fixed_limit) = (algorithm, None);
                }
                limiter.apply(unit, settings);
                if (self.settings.replace(settings)).is_some_and(|it| it != settings) {
                    self.note("the settings changed");
                }
            }
            Step::ForgetClass(class) => {
                if let Limiter::InFlight(controller) = limiter {
                    controller.forget_class(class);
                }
            }
            Step::Update(window, recorded) => {
                let (window, latencies) = window.unpack();
                limiter.update(&window, &latencies);
                if self.replay.ticks.is_empty() {
                    (self.replay.port, self.replay.began) = (entry.port, time);
                }
                self.compare(&window, recorded, options.every);
            }
        }
    }

    /// A daemon's first entry makes a new limiter. If that entry is gone, its next snapshot does.
    fn follow_numbers(&mut self, time: Timestamp, entry: &Entry) {
        let expected = std::mem::replace(&mut self.next_number, entry.number.saturating_add(1));
        if entry.number < expected {
            self.limiter = None;
            self.note(format!("the controller started again, at {time:.0}"));
        } else if entry.number > expected && self.limiter.is_some() {
            let lost = entry.number - expected;
            self.note(format!("{lost} entries are lost, so decisions may differ"));
        }
        match (&self.limiter, &entry.step) {
            (None, Step::Snapshot(snapshot)) => {
                let read = serde_json::from_str(snapshot).ok();
                if read.is_none() {
                    self.note("a snapshot of another version is left out, so decisions may differ");
                } else if entry.number > 0 {
                    self.note(
                        "the start is gone: going on from a snapshot, so decisions may differ",
                    );
                }
                self.limiter = Some(read.unwrap_or_default());
            }
            (None, _) if entry.number == 0 => self.limiter = Some(Limiter::default()),
            _ => {}
        }
    }

    fn compare(&mut self, window: &Window, recorded: Decided, every: Option<Duration>) {
        let Some(limiter) = &self.limiter else {
            return;
        };
        let (unit, decided) = (limiter.unit(), limiter.decision());
        let before = self.now.replace(window.now);
        let elapsed = before.and_then(|it| window.now.checked_sub(it));
        let (replayed, (_, decision)) = (Decided::new(unit, &decided), decided);
        let tick = Tick {
            second: self.replay.seconds() + elapsed.unwrap_or(TICK).as_secs_f64(),
            limit: replayed.limit,
            recorded_limit: recorded.limit,
            is_as_recorded: replayed == recorded,
            in_flight: window.in_flight,
            latency: decision.latency,
            capacity_per_second: decision.capacity_per_second,
        };
        let reason = &limiter.reasons().current;
        let replay = &mut self.replay;
        let is_same = |last: &Line| {
            // Windows are not quite a tick apart.
            let age_s = tick.second - last.tick.second + TICK.as_secs_f64() / 2.0;
            (last.tick.limit, last.tick.recorded_limit) == (tick.limit, tick.recorded_limit)
                && last.reason.state == reason.state
                && every.is_none_or(|it| age_s < it.as_secs_f64())
        };
        if !replay.lines.last().is_some_and(is_same) {
            replay.lines.push(Line {
                tick,
                decision,
                reason: reason.clone(),
                recorded_reason: recorded.reason,
            });
        }
        let offered = window.admitted().saturating_add(window.refused);
        replay.requests = replay.requests.saturating_add(offered);
        replay.ticks.push(tick);
    }

    fn note(&mut self, text: impl Into<String>) {
        self.replay.notes.push((self.replay.seconds(), text.into()));
    }
}

impl Replay {
    pub fn seconds(&self) -> f64 {
        self.ticks.last().map_or(0.0, |it| it.second)
    }
}

impl Tick {
    pub fn has_other_limit(&self) -> bool {
        self.limit != self.recorded_limit
    }
}
