//! The processor time of each pool's servers: that of the cgroups which read its requests.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use std::{io, mem};

use super::surveyor::{Survey, Surveyor};
use crate::control::Cpu;
use crate::kernel::cgroup::{Allowance, Usage};

/// Quotas and affinities can change while a server runs.
const SURVEY_INTERVAL_NS: u64 = 2_000_000_000;
/// A search walks the whole tree, and one that failed will most likely fail again.
const SEARCH_INTERVAL_NS: u64 = 60_000_000_000;
/// A cgroup no longer serves a pool once others have read its requests for this long.
const REPLACED_NS: u64 = 10_000_000_000;
/// Bounds a tick's work where each connection has a cgroup. A pool with more has no figure.
const MAX_READERS: usize = 8;

pub struct Processors {
    surveyor: Surveyor,
    /// By the cgroup's id.
    accounts: HashMap<u64, Account>,
    /// By the pool's id.
    readers: HashMap<u16, Readers>,
    read_ns: u64,
}

#[derive(Default)]
struct Readers {
    /// When each cgroup was last seen to read a request.
    seen_ns: BTreeMap<u64, u64>,
    /// Some were left out.
    is_crowded: bool,
    /// The log has said why there is no figure.
    is_explained: bool,
}

#[derive(Default)]
struct Account {
    /// None until the first has come.
    survey: Option<anyhow::Result<Survey>>,
    /// When to order the next.
    due_ns: u64,
    total: Option<Usage>,
    /// In the latest tick.
    recent: Option<Usage>,
}

impl Processors {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            surveyor: Surveyor::spawn()?,
            accounts: HashMap::new(),
            readers: HashMap::new(),
            read_ns: 0,
        })
    }

    pub fn note_reader(&mut self, pool: u16, cgroup: u64, now_ns: u64) {
        let readers = self.readers.entry(pool).or_default();
        (readers.seen_ns).retain(|&id, seen_ns| id == cgroup || now_ns - *seen_ns < REPLACED_NS);
        if readers.seen_ns.len() < MAX_READERS || readers.seen_ns.contains_key(&cgroup) {
            readers.seen_ns.insert(cgroup, now_ns);
            readers.is_crowded &= readers.seen_ns.len() == MAX_READERS;
            self.accounts.entry(cgroup).or_default();
        } else {
            readers.is_crowded = true;
        }
    }

    /// Once a tick. Each cgroup is read once, however many pools it serves.
    pub fn read(&mut self, is_pool: impl Fn(u16) -> bool, now_ns: u64) {
        let elapsed = Duration::from_nanos(now_ns - mem::replace(&mut self.read_ns, now_ns));
        for (id, survey) in self.surveyor.finished() {
            if let Some(account) = self.accounts.get_mut(&id) {
                account.take(survey, now_ns);
            }
        }
        self.accounts.retain(|&id, account| {
            if account.due_ns <= now_ns {
                account.due_ns = u64::MAX;
                (self.surveyor).order(id, account.found().map(|it| it.cgroup.clone()));
            }
            let is_used = self.readers.values().any(|it| it.seen_ns.contains_key(&id));
            account.read(elapsed);
            is_used && !account.is_removed()
        });
        self.readers.retain(|&pool, readers| {
            readers
                .seen_ns
                .retain(|id, _| self.accounts.contains_key(id));
            is_pool(pool)
        });
    }

    /// In the latest tick. None unless all the pool's servers are measured.
    pub fn of_pool(&mut self, pool: u16, name: &str) -> Option<Cpu> {
        let readers = self.readers.get_mut(&pool)?;
        let accounts: Vec<_> =
            (readers.seen_ns.keys().map(|id| self.accounts.get(id))).collect::<Option<_>>()?;
        let failure = (accounts.iter()).find_map(|it| it.survey.as_ref()?.as_ref().err());
        if let Some(error) = failure
            && !mem::replace(&mut readers.is_explained, true)
        {
            log::info!("the CPU of {name}'s server is not measured: {error:#}");
        }
        if accounts.is_empty() || readers.is_crowded {
            return None;
        }
        let allowances = (accounts.iter()).filter_map(|it| Some(&it.found()?.allowance));
        let (cores, quota) = Allowance::cores(allowances);
        let mut cpu = Cpu::new(Duration::ZERO, cores);
        cpu.quota = quota;
        for account in &accounts {
            let recent = account.recent?;
            cpu.used += recent.used;
            cpu.starved += recent.starved / accounts.len() as u32;
        }
        Some(cpu)
    }
}

impl Account {
    fn found(&self) -> Option<&Survey> {
        self.survey.as_ref()?.as_ref().ok()
    }

    /// One that was found keeps its files through a failure. They tell whether it is removed.
    fn take(&mut self, survey: anyhow::Result<Survey>, now_ns: u64) {
        if survey.is_ok() || self.found().is_none() {
            self.survey = Some(survey);
        }
        self.due_ns = now_ns
            + self
                .found()
                .map_or(SEARCH_INTERVAL_NS, |_| SURVEY_INTERVAL_NS);
    }

    fn read(&mut self, elapsed: Duration) {
        let total = self.found().and_then(|it| it.meter.read());
        let earlier = mem::replace(&mut self.total, total);
        self.recent = total.zip(earlier).map(|(total, earlier)| Usage {
            used: total.used.saturating_sub(earlier.used),
            // Throttling is summed over the CPUs, and booked only when it ends.
            starved: total.starved.saturating_sub(earlier.starved).min(elapsed),
        });
    }

    fn is_removed(&self) -> bool {
        self.found().is_some() && self.total.is_none()
    }
}
