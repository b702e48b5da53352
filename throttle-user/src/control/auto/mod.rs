//! The default algorithm.
//!
//! It [watches](watch) a healthy server and limits nothing. Under overload it [holds](hold) a short
//! queue, and when the baseline is in doubt it [probes](probe) with a brief cut. A server that
//! answers nothing gives no latency to go by, so a [stall](stall) is looked for apart.

mod aim;
mod epoch;
mod hold;
mod plateau;
mod probe;
mod release;
mod stall;
mod surge;
mod suspicion;
mod watch;

use serde::{Deserialize, Serialize};

use self::{
    hold::{Capacity, Hold},
    probe::Probe,
    release::Release,
    stall::Stall,
    watch::Watch,
};
use super::{
    Settings, Window,
    baseline::Baseline,
    tally::{Tally, Timing},
};

/// One window, and what has been worked out from it.
pub(super) struct Tick<'a> {
    pub(super) window: &'a Window<'a>,
    pub(super) elapsed_s: f64,
    pub(super) timings: &'a [Timing],
    pub(super) recent: &'a Tally,
    pub(super) throughput: f64,
    pub(super) settings: &'a Settings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Auto {
    phase: Phase,
    stall: Stall,
    release: Release,
    /// The throughput of the latest overload, or a higher one seen since.
    capacity: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Phase {
    Watch(Watch),
    Hold(Hold),
    Probe(Probe),
}

impl Default for Phase {
    fn default() -> Self {
        Self::Watch(Watch::default())
    }
}

impl Auto {
    pub(super) fn limit(&self, settings: &Settings) -> Option<u32> {
        let found = match &self.phase {
            Phase::Watch(_) => None,
            Phase::Hold(hold) => Some(hold.limit()),
            Phase::Probe(probe) => Some(probe.limit()),
        };
        let limit = found.into_iter().chain(self.stall.limit()).min()?;
        Some(settings.bound(f64::from(limit)) as u32)
    }

    pub(super) fn capacity(&self) -> Option<f64> {
        self.capacity
    }

    pub(super) fn update(&mut self, tick: &Tick<'_>, baseline: &mut Baseline) {
        let was_stalled = self.stall.limit().is_some();
        self.stall.update(tick, baseline);
        if self.stall.limit().is_some() {
            return;
        }
        let next = match &mut self.phase {
            // Whatever buried the server may still be coming, so return by degrees.
            Phase::Watch(_) if was_stalled => {
                let capacity = baseline.known_capacity().max(self.capacity.unwrap_or(0.0));
                Some(Phase::Hold(Hold::engage(
                    Capacity::Guessed(capacity),
                    tick,
                    baseline,
                )))
            }
            Phase::Watch(watch) => watch.update(tick, baseline),
            Phase::Hold(hold) => hold.update(tick, baseline),
            Phase::Probe(probe) => probe.update(tick, baseline),
        };
        if let Some(next) = next {
            self.phase = next;
        }

        let throughput = match &self.phase {
            Phase::Watch(_) => {
                self.capacity = self.capacity.map(|known| known.max(tick.throughput));
                return;
            }
            Phase::Hold(hold) => hold.throughput(),
            Phase::Probe(probe) => probe.throughput(),
        };
        self.capacity = Some(throughput);
        if self.release.is_due(tick, throughput) {
            self.phase = Phase::default();
            self.release = Release::default();
        }
    }
}
