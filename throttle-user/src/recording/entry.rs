//! A line of a recording. A change that old files do not fit needs a new format in `file`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::admission::Unit;
use crate::control::{ClassCounts, Cpu, Decision, Outcome, Pending, Sample, Settings, Window};

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub pool: u16,
    /// That of the pool's first service when its recording began. Its name might hold an address.
    pub port: u16,
    /// Counts the pool's entries since its daemon started, so a gap marks those that were lost.
    pub number: u64,
    pub step: Step,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The limiter as JSON. As a first entry it is what the daemon resumed from. Later ones let a
    /// replay begin there.
    Snapshot(String),
    Configure(Unit, Settings),
    ForgetClass(u32),
    Update(PackedWindow, Decided),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    pub limit: Option<f64>,
    /// Empty for a rate, whose controller gives none.
    pub reason: String,
    /// Of every other figure. They would take more room than the window does.
    pub checksum: u32,
}

impl Decided {
    pub fn new(unit: Unit, (limit, decision): &(Option<f64>, Decision)) -> Self {
        let mut checksum = flate2::Crc::new();
        checksum.update(&serde_json::to_vec(&(limit, decision)).unwrap_or_default());
        Self {
            // JSON is not read back to the last digit.
            limit: limit.map(|it| (it * 1e3).round() / 1e3),
            reason: match unit {
                Unit::InFlight => decision.reason.to_string(),
                Unit::PerSecond => String::new(),
            },
            checksum: checksum.sum(),
        }
    }
}

/// A [`Window`] with nothing lost, in rows of numbers. Times are in nanoseconds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PackedWindow {
    now: u64,
    in_flight: u32,
    refused: u64,
    refused_surplus: u64,
    /// Class; admitted, refused, completed.
    classes: Vec<(u32, [u64; 3])>,
    samples: Vec<PackedSample>,
    /// Class, age, is unread.
    pending: Vec<(u32, u64, bool)>,
    /// Used, starved, and the bits of the cores.
    cpu: Option<[u64; 3]>,
    /// Its bits too.
    quota: Option<u64>,
    retry_after: Option<u64>,
    /// Probed or reported.
    latencies: Vec<u64>,
}

/// Class, latency, unread, ago, in flight, outcome, outlived its lease, is late.
type PackedSample = (u32, u64, Option<u64>, u64, u32, Outcome, bool, bool);

impl PackedWindow {
    pub fn new(window: &Window, latencies: &[Duration]) -> Self {
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let class = |it: &ClassCounts| (it.class, [it.admitted, it.refused, it.completed]);
        let pending = |it: &Pending| (it.class, ns(it.age), it.is_unread);
        let sample = |it: &Sample| {
            (
                it.class,
                ns(it.latency),
                it.unread.map(ns),
                ns(it.ago),
                it.in_flight,
                it.outcome,
                it.outlived_lease,
                it.is_late,
            )
        };
        Self {
            now: ns(window.now),
            in_flight: window.in_flight,
            refused: window.refused,
            refused_surplus: window.refused_surplus,
            classes: window.classes.iter().map(class).collect(),
            samples: window.samples.iter().map(sample).collect(),
            pending: window.pending.iter().map(pending).collect(),
            cpu: (window.cpu).map(|it| [ns(it.used), ns(it.starved), it.cores.to_bits()]),
            quota: window.cpu.and_then(|it| it.quota.map(f64::to_bits)),
            retry_after: window.retry_after.map(ns),
            latencies: latencies.iter().copied().map(ns).collect(),
        }
    }

    pub fn unpack(self) -> (Window, Vec<Duration>) {
        let time = Duration::from_nanos;
        let mut window = Window::new(time(self.now));
        (window.in_flight, window.refused) = (self.in_flight, self.refused);
        window.refused_surplus = self.refused_surplus;
        for (class, counts) in self.classes {
            window.classes.push(ClassCounts::new(class, counts));
        }
        for (class, latency, unread, ago, in_flight, outcome, outlived, is_late) in self.samples {
            let mut it = Sample::new(class, time(latency), in_flight);
            (it.unread, it.ago) = (unread.map(time), time(ago));
            (it.outcome, it.outlived_lease, it.is_late) = (outcome, outlived, is_late);
            window.samples.push(it);
        }
        for (class, age, is_unread) in self.pending {
            let mut it = Pending::new(class, time(age));
            it.is_unread = is_unread;
            window.pending.push(it);
        }
        window.cpu = self.cpu.map(|[used, starved, cores]| {
            let mut it = Cpu::new(time(used), f64::from_bits(cores));
            (it.starved, it.quota) = (time(starved), self.quota.map(f64::from_bits));
            it
        });
        window.retry_after = self.retry_after.map(time);
        (window, self.latencies.into_iter().map(time).collect())
    }

    pub(super) fn rows(&self) -> usize {
        self.classes.len() + self.samples.len() + self.pending.len() + self.latencies.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Gives every field another value than its default, so that one which is added later counts too.
    fn filled<T: Serialize + serde::de::DeserializeOwned>(empty: &T) -> T {
        let mut value = json!(empty);
        for (field, number) in value.as_object_mut().unwrap().values_mut().zip(1..) {
            *field = match field.take() {
                Value::Null | Value::Object(_) => json!(Duration::new(number, 123_456_789)),
                Value::Number(_) => json!(number),
                Value::Bool(_) => json!(true),
                other => other,
            };
        }
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_window_comes_back_whole() {
        let (mut sample, mut cpu) = (filled(&Sample::default()), Cpu::default());
        cpu.quota = Some(0.0);
        let mut cpu = filled(&cpu);
        (sample.outcome, cpu.cores) = (Outcome::Abandoned, 4.0 / 3.0);
        let mut window = Window::new(Duration::new(86_400, 1));
        (window.in_flight, window.refused, window.cpu) = (3, 4, Some(cpu));
        window.classes = vec![filled(&ClassCounts::default())];
        window.samples = vec![sample, Sample::default()];
        window.pending = vec![filled(&Pending::default())];
        window.retry_after = Some(Duration::from_secs(7));
        let latencies = vec![Duration::from_nanos(9)];

        let text = serde_json::to_string(&PackedWindow::new(&window, &latencies)).unwrap();
        let packed: PackedWindow = serde_json::from_str(&text).unwrap();
        assert_eq!(packed.unpack(), (window, latencies));
    }
}
