//! The host's degradation level, which follows its busiest inbound pool.

use std::sync::Arc;
use std::time::Duration;

use super::pool::Pools;
use crate::api::admission::Level;
use crate::api::{Event, EventKind};
use crate::control::sharing::{Levels, Threshold};
use crate::policy;

pub struct Degradation {
    levels: Levels,
    names: Vec<Arc<str>>,
    thresholds: Vec<Threshold>,
}

impl Degradation {
    pub fn new(levels: Levels) -> Self {
        Self {
            levels,
            names: Vec::new(),
            thresholds: Vec::new(),
        }
    }

    pub fn configure(&mut self, levels: &[policy::Level]) {
        let threshold = |&policy::Level {
                             enter, leave, hold, ..
                         }| Threshold { enter, leave, hold };
        self.names = levels.iter().map(|it| it.name.as_str().into()).collect();
        self.thresholds = levels.iter().map(threshold).collect();
    }

    /// Returns an event if the level changed.
    pub fn update(&mut self, pools: &Pools, elapsed: Duration) -> Option<Event> {
        let inbound = pools.values().filter(|pool| !pool.is_outbound());
        let load = inbound.map(super::Pool::measured_load).fold(0.0, f64::max);
        let before = self.levels.current();
        (self.levels.update(&self.thresholds, load, elapsed)).then(|| {
            let Level { number, name } = self.level();
            let verb = if usize::from(number) > before {
                "rose"
            } else {
                "fell"
            };
            let message = format!("{verb} from level {before} to level {number}");
            Event::new(
                EventKind::Level,
                name.as_deref().unwrap_or("normal"),
                message,
            )
            .figure("level", number.into())
            .figure("demand_over_capacity", load)
        })
    }

    pub fn level(&self) -> Level {
        let number = self.levels.current();
        Level {
            number: number as u8,
            name: number
                .checked_sub(1)
                .and_then(|it| self.names.get(it).cloned()),
        }
    }

    pub fn levels(&self) -> &Levels {
        &self.levels
    }
}
