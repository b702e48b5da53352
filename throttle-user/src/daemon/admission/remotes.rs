//! Holds back the calls to one remote host, where an outbound service names no address.
//!
//! | a host that | has |
//! |---|---|
//! | sends `Retry-After` | its calls refused for that long |
//! | fails its calls | a share of them refused at random |
//! | is slow to answer | the pool's adaptive limit, which calls to the others pass |

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use throttle_common::address::Address;
use throttle_common::admission::layout::budgets::WHOLE_PPM;
use throttle_common::admission::layout::remotes::Remote;
use throttle_common::atomic::Word;

use super::retry_after;
use crate::kernel::admission::Budgets;
use crate::policy::tables::admission::Ids;
use crate::policy::{Direction, Policy, Service};

/// How long a host's answers are remembered.
const MEMORY: Duration = Duration::from_secs(1);
/// A host is sent this many calls for each that it answers well. So one that fails fewer than half
/// gets them all, and one that recovers gets more than twice as many each second.
const CALLS_PER_SUCCESS: f64 = 2.0;
/// It gets this many within [`MEMORY`] whatever it answers, or no recovery would be seen.
const TRIAL_CALLS: f64 = 3.0;
/// A wrong date must not cut a host off for days.
const MAX_PAUSE: Duration = Duration::from_hours(1);
/// An entry is then free for another host.
const IDLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Remotes {
    /// By id, the pools that tell hosts apart.
    pools: HashMap<u16, PoolHosts>,
    /// By index in the kernel's table.
    hosts: HashMap<usize, Host>,
}

#[derive(Default)]
struct PoolHosts {
    /// A `max_limit` is for all hosts together.
    has_max_limit: bool,
    is_any_paused: bool,
    /// Of its hosts, at the last tick.
    longest_backlog: f64,
}

/// Counts over about [`MEMORY`].
#[derive(Default)]
struct Host {
    /// Calls that were answered, or refused for its failures.
    ended: f64,
    succeeded: f64,
    /// Calls that await their answers, now and on average.
    unanswered: u64,
    backlog: f64,
    idle_for: Duration,
}

impl Remotes {
    pub fn configure(&mut self, policy: &Policy, ids: &Ids, budgets: &Budgets) {
        let calls_any_host = |it: &&Service| {
            it.direction == Direction::Outbound && it.address.is_none() && it.protocol.takes_turns()
        };
        let mut earlier = std::mem::take(&mut self.pools);
        for service in policy.services.iter().filter(calls_any_host) {
            let id = ids.pools.id(&service.pool);
            let kept = || earlier.remove(&id).unwrap_or_default();
            let pool = self.pools.entry(id).or_insert_with(kept);
            pool.has_max_limit = policy.pool_of(service).max_limit.is_some();
        }
        for (id, budget) in (0..).zip(budgets.pools.iter()) {
            budget.has_remotes.store(self.tells_apart(id).into());
        }
    }

    pub fn tells_apart(&self, pool: u16) -> bool {
        self.pools.contains_key(&pool)
    }

    pub fn is_any_paused(&self, pool: u16) -> bool {
        self.pools.get(&pool).is_some_and(|it| it.is_any_paused)
    }

    pub fn steer(&mut self, budgets: &Budgets, elapsed: Duration, now_ns: u64) {
        if self.pools.is_empty() && self.hosts.is_empty() {
            return;
        }
        for pool in self.pools.values_mut() {
            (pool.is_any_paused, pool.longest_backlog) = (false, 0.0);
        }
        for (index, remote) in budgets.remotes.iter().enumerate() {
            let Some(id) = remote.pool() else {
                continue;
            };
            let host = self.hosts.entry(index).or_default();
            let in_flight = budgets.pools[usize::from(id)].in_flight.load();
            host.update(remote, in_flight, elapsed);
            honour_retry_after(remote, now_ns);
            let is_paused = remote.paused_until_ns.load() > now_ns;
            match self.pools.get_mut(&id) {
                Some(pool) if is_paused || host.idle_for < IDLE_AFTER => {
                    pool.is_any_paused |= is_paused;
                    pool.longest_backlog = pool.longest_backlog.max(host.backlog);
                }
                _ => {
                    self.hosts.remove(&index);
                    free(remote);
                }
            }
        }
        for (&index, host) in &self.hosts {
            let remote = &budgets.remotes[index];
            if let Some(pool) = remote.pool().and_then(|id| self.pools.get(&id)) {
                let is_limited = pool.has_max_limit || 2.0 * host.backlog >= pool.longest_backlog;
                remote.is_limited.store(is_limited.into());
                (remote.refused_ppm).store((host.refused_share() * WHOLE_PPM as f64) as u64);
            }
        }
    }
}

impl Host {
    /// `in_flight` is its pool's.
    fn update(&mut self, remote: &Remote, in_flight: u64, elapsed: Duration) {
        let counts = [
            &remote.admitted,
            &remote.refused,
            &remote.failed,
            &remote.succeeded,
        ];
        let [admitted, refused, failed, succeeded] = counts.map(|it| it.swap(0));
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        self.ended = self.ended * kept + (refused + failed + succeeded) as f64;
        self.succeeded = self.succeeded * kept + succeeded as f64;
        // A call that is given up gets no answer, but does leave the pool.
        let unanswered = (self.unanswered + admitted).saturating_sub(failed + succeeded);
        self.unanswered = unanswered.min(in_flight);
        self.backlog += (1.0 - kept) * (self.unanswered as f64 - self.backlog);
        self.idle_for = match admitted + refused + failed + succeeded {
            0 => self.idle_for + elapsed,
            _ => Duration::ZERO,
        };
    }

    fn refused_share(&self) -> f64 {
        let allowed = CALLS_PER_SUCCESS * self.succeeded + TRIAL_CALLS;
        1.0 - allowed / self.ended.max(allowed)
    }
}

fn honour_retry_after(remote: &Remote, now_ns: u64) {
    if remote.retry_after_count.swap(0) == 0 {
        return;
    }
    let Some(asked) = retry_after::read_words(&remote.retry_after) else {
        return;
    };
    let (pause, earlier_ns) = (asked.min(MAX_PAUSE), remote.paused_until_ns.load());
    (remote.paused_until_ns).store(earlier_ns.max(now_ns + pause.as_nanos() as u64));
    if earlier_ns <= now_ns && !pause.is_zero() {
        let words = remote.address.each_ref().map(Word::load);
        let (address, seconds) = (IpAddr::from(Address { words }), pause.as_secs());
        log::info!("{address} sent Retry-After, so calls to it are refused for {seconds} s");
    }
}

/// The key goes last, since the programs may take the entry at once.
fn free(remote: &Remote) {
    let words = [
        &remote.paused_until_ns,
        &remote.refused_ppm,
        &remote.is_limited,
        &remote.key,
    ];
    for word in words {
        word.store(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);

    /// Offers 20 calls a tick to a host that answers `accepted` of them well. Gives the last share sent.
    fn call(host: &mut Host, seconds: u32, accepted: impl Fn(f64) -> f64) -> f64 {
        let (remote, mut carried) = (Remote::default(), [0.0; 3]);
        for _ in 0..20 * seconds {
            let sent = 20.0 * (1.0 - host.refused_share());
            let calls = [20.0 - sent, sent - accepted(sent), accepted(sent)];
            let words = [&remote.refused, &remote.failed, &remote.succeeded];
            for ((word, calls), carried) in words.into_iter().zip(calls).zip(&mut carried) {
                word.store((*carried + calls) as u64);
                *carried = (*carried + calls).fract();
            }
            host.update(&remote, 0, TICK);
        }
        1.0 - host.refused_share()
    }

    #[test]
    fn calls_follow_what_a_host_accepts_down_and_up() {
        let mut host = Host::default();
        assert!(call(&mut host, 10, |sent| sent * 0.9) > 0.999);
        assert!((0.15..0.25).contains(&call(&mut host, 10, |sent| sent.min(2.0))));
        assert!((0.001..0.02).contains(&call(&mut host, 10, |_| 0.0)));
        assert!(call(&mut host, 7, |sent| sent) > 0.999);
    }
}
