//! Says of each service whether it is protected, and logs when that changes.

mod bypass;
mod evidence;
mod gaps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::broadcast;

use self::bypass::Bypasses;
use self::evidence::Evidence;
use self::gaps::Facts;
use crate::api::admission::Report;
use crate::api::protection::{Gap, Protection};
use crate::api::{Event, EventKind, Status};
use crate::kernel::Mode;
use crate::policy::Policy;

/// Quicker than anyone reads the status, and cheap with hundreds of services.
const INTERVAL: Duration = Duration::from_millis(250);
/// A fault must last this long to be told, since a first latency may still be on its way.
const CONFIRMED_AFTER: Duration = Duration::from_secs(1);

pub struct Assessor {
    services: HashMap<Arc<str>, Assessment>,
    /// The names of the interfaces that had the programs at the last assessment.
    attached: Vec<String>,
    bypasses: Bypasses,
    assessed_at: Instant,
    events: broadcast::Sender<Event>,
}

struct Assessment {
    evidence: Evidence,
    protection: Arc<Protection>,
    /// How long a fault has been found without a break.
    faulty_for: Duration,
}

impl Assessor {
    pub fn start(events: broadcast::Sender<Event>) -> Result<Self> {
        Ok(Self {
            services: HashMap::new(),
            attached: Vec::new(),
            bypasses: Bypasses::start()?,
            assessed_at: Instant::now(),
            events,
        })
    }

    /// Adds the latest assessments to `report`.
    pub fn fill(&self, mut report: Report) -> Report {
        for service in &mut report.services {
            let known = self.services.get(&service.name);
            service.protection =
                Some(known.map_or_else(Arc::default, |it| Arc::clone(&it.protection)));
        }
        report
    }

    /// Call it every tick; it works only when that is due.
    pub fn assess(&mut self, status: &Status, policy: &Policy) {
        let (report, elapsed) = (&status.admission, self.assessed_at.elapsed());
        if elapsed < INTERVAL && report.services.len() == self.services.len() {
            return;
        }
        self.assessed_at += elapsed;
        let has_moved = self.follow_interfaces(status);
        let pools: HashMap<_, _> = report.pools.iter().map(|it| (&it.name, it)).collect();
        let mut earlier = mem::take(&mut self.services);
        for service in &report.services {
            let pool = pools[&service.pool];
            let mut assessment = (earlier.remove(&service.name))
                .unwrap_or_else(|| Assessment::new(Evidence::new(service)));
            if has_moved || !assessment.evidence.is_about(service) {
                assessment.evidence = Evidence::new(service);
            }
            assessment.evidence.update(service, pool, elapsed);
            let found = gaps::assess(&Facts {
                service,
                pool,
                evidence: &assessment.evidence,
                attached: &self.attached,
                bypasses: self.bypasses.of(&service.name),
                dry_run: status.dry_run,
            });
            if let Some((kind, message)) = assessment.adopt(found, elapsed) {
                let event = Event::new(kind, &*service.name, message);
                self.events.send(event).ok();
            }
            self.services.insert(Arc::clone(&service.name), assessment);
        }
        let is_idle = |name: &str| {
            self.services
                .get(name)
                .is_some_and(|it| it.evidence.is_idle())
        };
        (self.bypasses).look_for(policy.services.iter().filter(|it| is_idle(&it.name)));
    }

    /// True if none of the earlier interfaces is left, so that what was seen there proves nothing.
    fn follow_interfaces(&mut self, status: &Status) -> bool {
        let present = (status.interfaces.iter()).filter(|it| it.mode != Mode::Missing);
        let earlier = mem::replace(
            &mut self.attached,
            present.map(|it| it.name.clone()).collect(),
        );
        !earlier.is_empty() && !earlier.iter().any(|it| self.attached.contains(it))
    }
}

impl Assessment {
    fn new(evidence: Evidence) -> Self {
        Self {
            evidence,
            protection: Arc::default(),
            faulty_for: Duration::ZERO,
        }
    }

    /// Returns what to log, if a fault has come, changed or gone.
    fn adopt(&mut self, found: Protection, elapsed: Duration) -> Option<(EventKind, String)> {
        self.faulty_for = match found.fault() {
            Some(_) => self.faulty_for + elapsed,
            None => Duration::ZERO,
        };
        let is_unconfirmed = found.fault().is_some() && self.faulty_for < CONFIRMED_AFTER;
        if is_unconfirmed || found == *self.protection {
            return None;
        }
        let earlier = mem::replace(&mut self.protection, Arc::new(found));
        let reason = |gap: Option<&Gap>| gap.map(|it| it.reason);
        match self.protection.fault() {
            fault if reason(fault) == reason(earlier.fault()) => None,
            Some(gap) => Some((EventKind::Unprotected, gap.to_string())),
            None => Some((
                EventKind::GapClosed,
                format!("{} no longer holds", reason(earlier.fault())?),
            )),
        }
    }
}
