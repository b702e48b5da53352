//! What is measured of the servers themselves: when they read each request, and what they compute.
//!
//! All of it is optional. Where it is missing the controllers get none of it, and infer the queue.

mod cpu;
mod surveyor;

use std::collections::HashMap;

use anyhow::Result;
use throttle_common::admission::layout::records::{Sample, outcome};
use throttle_common::admission::slots::{Lease, Stage};

use self::cpu::Processors;
use super::pool::Pools;
use super::service::Service;
use crate::kernel::admission::{Budgets, ReadWatch, Reads};
use crate::kernel::{Kernel, monotonic_ns};
use crate::policy::Protocol;

/// A pool that changes its way of reading is believed after this many answers.
const MAX_LEAD: i8 = 8;

pub struct Measurer {
    reads: Reads,
    tracepoint: Tracepoint,
    /// By pool: by how many the recent answers with a read outnumber those without.
    leads: HashMap<u16, i8>,
    processors: Processors,
}

enum Tracepoint {
    Unneeded,
    Unavailable,
    /// The read of a request from before `since_ns` may have been missed.
    Attached {
        since_ns: u64,
        _watch: ReadWatch,
    },
}

impl Measurer {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            reads: Reads::open(kernel)?,
            tracepoint: Tracepoint::Unneeded,
            leads: HashMap::new(),
            processors: Processors::new()?,
        })
    }

    /// The tracepoint costs every reader on the host a little, so it runs only while it is of use.
    pub fn follow(&mut self, services: &[Service], budgets: &Budgets) {
        let timed = || services.iter().filter(|it| it.has_reads);
        let is_only_watched = |it: &Service| {
            it.protocol == Protocol::Auto && it.counters(budgets).admitted.load() == 0
        };
        // A port that has had no client is measured from its first request, unless another is paying for that.
        let is_needed = timed().any(|it| !is_only_watched(it))
            || timed().next().is_some()
                && timed().all(|it| it.counters(budgets).foreign.load() == 0);
        match self.tracepoint {
            Tracepoint::Unneeded if is_needed => self.tracepoint = self.attach(),
            Tracepoint::Attached { .. } if !is_needed => self.tracepoint = Tracepoint::Unneeded,
            _ => {}
        }
    }

    /// Takes the sample's read away unless it can be trusted.
    pub fn vet(&mut self, sample: &mut Sample) {
        if !self.was_watching(sample.asked_ns()) {
            sample.read_ns = 0;
        } else if sample.outcome != outcome::ABANDONED {
            let lead = self.leads.entry(sample.pool).or_default();
            let step = if sample.unread_ns().is_some() { 1 } else { -1 };
            *lead = (*lead + step).clamp(-MAX_LEAD, MAX_LEAD);
        }
    }

    /// Only if that is known: a server whose reads leave no trace has nothing unread.
    pub fn is_unread(&self, lease: &Lease, now_ns: u64) -> bool {
        let lead = self.leads.get(&(lease.ticket.pool() as u16));
        lease.stage() != Stage::Responding
            && lead.is_some_and(|&it| it > 0)
            && self.was_watching(now_ns - lease.age_ns(now_ns))
            && self.reads.is_unread(lease.ticket)
    }

    /// Hands each pool what its servers computed since the last tick.
    pub fn gather_cpu(&mut self, pools: &mut Pools, now_ns: u64) {
        self.leads.retain(|id, _| pools.contains_key(id));
        self.processors.read(|id| pools.contains_key(&id), now_ns);
        for (&id, pool) in pools {
            if let Some(cgroup) = self.reads.take_reader(id) {
                self.processors.note_reader(id, cgroup, now_ns);
            }
            pool.computed(self.processors.of_pool(id, &pool.name));
        }
    }

    fn attach(&self) -> Tracepoint {
        match self.reads.watch() {
            Ok(watch) => Tracepoint::Attached {
                since_ns: monotonic_ns(),
                _watch: watch,
            },
            Err(error) => {
                log::warn!(
                    "queue time and CPU are not measured, so queues are inferred from latency: {error:#}"
                );
                Tracepoint::Unavailable
            }
        }
    }

    fn was_watching(&self, at_ns: u64) -> bool {
        matches!(self.tracepoint, Tracepoint::Attached { since_ns, .. } if since_ns <= at_ns)
    }
}
