//! Turns the kernel's record of refusals into SYN limits for the gate.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use throttle_common::address::Address;
use throttle_common::admission::layout::budgets::{STANDINGS, Standing};
use throttle_common::admission::layout::records::Reason;
use throttle_common::atomic::Word;
use tokio::sync::broadcast;

use super::pool::Pools;
use super::service::Service;
use crate::api::{Event, EventKind};
use crate::control::sharing::{Conduct, Offender};
use crate::daemon::gate::SynLimit;
use crate::kernel::admission::Budgets;
use crate::policy::{Policy, Protocol, Rate};

/// Four rounds: a limit survives a late tick, and lifts soon after the daemon stops asking.
const LIFETIME: Duration = Duration::from_secs(1);

/// All that the gate takes.
const MAX_LIMITS: usize = 4096;

/// A source is followed until it has gone unrefused for longer than any limit would last.
const FOLLOWED_FOR_NS: u64 = 2_000_000_000;

/// A service's limit leaves this part of the reply budget for refusals on open connections.
const REPLY_MARGIN: f64 = 0.1;
/// It lifts when refusals have fallen below this part of the budget.
const LIFT_BELOW: f64 = 0.5;

pub struct Round<'a> {
    pub budgets: &'a Budgets,
    pub policy: &'a Policy,
    pub pools: &'a Pools,
    pub services: &'a [Service],
    pub events: &'a broadcast::Sender<Event>,
    pub now_ns: u64,
    pub elapsed: Duration,
}

#[derive(Default)]
pub struct Escalation {
    sources: HashMap<Address, Source>,
    /// By id, as are the pools' admissions and refusals at the last round.
    services: HashMap<u16, Replies>,
    pools: HashMap<u16, (u64, u64)>,
    has_limits: bool,
}

struct Source {
    prefix: IpNet,
    /// Those on which it was refused.
    ports: BTreeSet<u16>,
    refused: u64,
    admitted: u64,
    /// It is never limited, but if loud it must not pass for an ordinary client either.
    is_proxied: bool,
    offender: Offender,
}

/// A service's counts at the last round.
#[derive(Clone, Copy)]
struct Replies {
    admitted: u64,
    refused: u64,
    withheld: u64,
    is_limited: bool,
}

impl Escalation {
    /// Returns every limit that should stand, unless none does and none did.
    pub fn update(&mut self, round: &Round<'_>) -> Option<Vec<SynLimit>> {
        // By id, each service that has SYNs to limit.
        let services: HashMap<u16, &Service> = (round.services.iter())
            .filter(|it| it.protocol != Protocol::Udp && !round.pools[&it.pool_id].is_outbound())
            .map(|it| (it.id, it))
            .collect();
        self.follow_sources(&services, round);
        let mut limits = self.limit_services(&services, round);
        for source in self.sources.values() {
            if let Some(per_second) = source.offender.syns_per_second() {
                let address = Some(source.prefix.addr());
                limits.extend(
                    source
                        .ports
                        .iter()
                        .map(|&port| syn_limit(address, port, per_second)),
                );
            }
        }
        limits.truncate(MAX_LIMITS);
        let had_limits = mem::replace(&mut self.has_limits, !limits.is_empty());
        (had_limits || self.has_limits).then_some(limits)
    }

    pub fn explain(&self, address: IpAddr) -> Option<String> {
        let source = self
            .sources
            .values()
            .find(|it| it.prefix.contains(&address))?;
        let limit = source.offender.syns_per_second()?;
        Some(format!(
            "it ignores its refusals, so it is held to {limit:.0} SYNs a second"
        ))
    }

    fn follow_sources(&mut self, services: &HashMap<u16, &Service>, round: &Round<'_>) {
        let pools = self.count_pools(round);
        let mut earlier = mem::take(&mut self.sources);
        if earlier.is_empty() && !round.pools.values().any(super::Pool::is_shedding) {
            return;
        }
        let is_recent = |at_ns: &Word| at_ns.load() + FOLLOWED_FOR_NS > round.now_ns;
        let (mut clients, mut followed) = (0.0, Vec::new());
        for entry in round
            .budgets
            .refused
            .iter()
            .filter(|it| is_recent(&it.seen_ns))
        {
            clients += 1.0;
            let (address, last) = (entry.source(), entry.last());
            let service = services.get(&last.service);
            let Some(service) = service.filter(|_| is_recent(&entry.last_ns)) else {
                continue;
            };
            let (refused, admitted) = (entry.refused.load(), entry.admitted.load());
            // A newcomer's admissions in this round are unknown, and must not pass for others'.
            let is_followed = earlier.contains_key(&address);
            let mut source = earlier.remove(&address).unwrap_or_else(|| Source {
                prefix: source_prefix(address.into(), round.policy),
                ports: BTreeSet::new(),
                refused,
                admitted,
                is_proxied: false,
                offender: Offender::default(),
            });
            source.is_proxied = last.is_proxied != 0;
            source.ports.insert(service.port);
            let capacity = round.pools[&service.pool_id].request_capacity();
            let conduct = Conduct {
                refused: refused.saturating_sub(mem::replace(&mut source.refused, refused)),
                admitted: admitted.saturating_sub(mem::replace(&mut source.admitted, admitted)),
                admitted_in_pool: pools[&service.pool_id].0 * u64::from(is_followed),
                capacity: capacity * round.elapsed.as_secs_f64(),
                ordinary: None,
                is_quiet: last.reason != Reason::Busy as u8
                    || usize::from(last.rank) % STANDINGS <= Standing::Quiet as usize,
            };
            followed.push((address, source, service.pool_id, conduct));
        }

        // By pool: the requests and the number of the clients that are not loud.
        let mut others: HashMap<_, _> = (pools.iter())
            .map(|(&id, (admitted, refused))| (id, ((admitted + refused) as f64, clients)))
            .collect();
        for (.., pool, conduct) in followed.iter().filter(|it| it.3.is_loud()) {
            if let Some((requests, clients)) = others.get_mut(pool) {
                *requests -= (conduct.admitted + conduct.refused) as f64;
                *clients -= 1.0;
            }
        }
        for (address, mut source, pool, conduct) in followed {
            let (requests, clients): (f64, f64) = others[&pool];
            let ordinary = (clients > 0.0).then(|| requests / clients);
            source.judge(
                Conduct {
                    ordinary,
                    ..conduct
                },
                round.pools[&pool].is_shedding(),
                round,
            );
            self.sources.insert(address, source);
        }
        for gone in earlier
            .values()
            .filter(|it| it.offender.syns_per_second().is_some())
        {
            round.announce(gone.lifted());
        }
    }

    /// What each pool admitted and refused in this round.
    fn count_pools(&mut self, round: &Round<'_>) -> HashMap<u16, (u64, u64)> {
        let earlier = mem::take(&mut self.pools);
        let count = |&id: &u16| {
            let pool = &round.budgets.pools[usize::from(id)];
            let now = (pool.admitted.load(), pool.refused.load());
            let then = earlier.get(&id).unwrap_or(&now);
            let new = (now.0.saturating_sub(then.0), now.1.saturating_sub(then.1));
            self.pools.insert(id, now);
            (id, new)
        };
        round.pools.keys().map(count).collect()
    }

    /// When the budget of replies is spent, the services that spend it share what it can pay for.
    fn limit_services(
        &mut self,
        services: &HashMap<u16, &Service>,
        round: &Round<'_>,
    ) -> Vec<SynLimit> {
        let earlier = mem::take(&mut self.services);
        let limited = earlier.values().filter(|it| it.is_limited).count().max(1);
        let replies = round.policy.replies.per_second / limited as f64;
        let mut limits = Vec::new();
        for (&id, service) in services {
            let counters = service.counters(round.budgets);
            let mut now = Replies {
                admitted: counters.admitted.load(),
                refused: counters.refused.iter().map(Word::load).sum(),
                withheld: counters.replies_withheld.load(),
                is_limited: false,
            };
            let then = earlier.get(&id).unwrap_or(&now).to_owned();
            let refused = round.per_second(now.refused.saturating_sub(then.refused));
            let admitted = round.per_second(now.admitted.saturating_sub(then.admitted));
            now.is_limited =
                now.withheld > then.withheld || then.is_limited && refused > replies * LIFT_BELOW;
            let limit = admitted + replies * (1.0 - REPLY_MARGIN);
            if now.is_limited {
                limits.push(syn_limit(None, service.port, limit));
            }
            if now.is_limited != then.is_limited {
                let event = if now.is_limited {
                    let message = "the budget of replies is spent, so its SYNs are limited";
                    Event::new(EventKind::Escalation, &*service.name, message)
                        .figure("syns_per_second", limit)
                } else {
                    lifted(&service.name)
                };
                round.announce(event.figure("refused_per_second", refused));
            }
            self.services.insert(id, now);
        }
        limits
    }
}

impl Source {
    fn judge(&mut self, conduct: Conduct, is_overloaded: bool, round: &Round<'_>) {
        let was_limited = self.offender.syns_per_second().is_some();
        // Refusals for a quota may go on after the overload, and must not keep the limit.
        let is_to_blame = is_overloaded && !self.is_proxied;
        let refused = if is_to_blame { conduct.refused } else { 0 };
        self.offender
            .update(Conduct { refused, ..conduct }, round.elapsed);
        match (was_limited, self.offender.syns_per_second()) {
            (false, Some(limit)) => {
                let message = "ignores its refusals, so its SYNs are limited";
                round.announce(
                    Event::new(EventKind::Escalation, self.name(), message)
                        .figure("syns_per_second", limit)
                        .figure("served_per_second", self.offender.served_per_second())
                        .figure("refused_per_second", round.per_second(refused)),
                );
            }
            (true, None) => round.announce(self.lifted()),
            _ => {}
        }
    }

    fn lifted(&self) -> Event {
        lifted(&self.name()).figure("served_per_second", self.offender.served_per_second())
    }

    fn name(&self) -> String {
        if self.prefix.prefix_len() == self.prefix.max_prefix_len() {
            self.prefix.addr().to_string()
        } else {
            self.prefix.to_string()
        }
    }
}

impl Round<'_> {
    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    fn announce(&self, event: Event) {
        self.events.send(event).ok();
    }
}

/// The burst is a round's worth, so a new limit bites at once.
fn syn_limit(source: Option<IpAddr>, port: u16, per_second: f64) -> SynLimit {
    let burst = (per_second * super::ROUND.as_secs_f64()).ceil() as u64;
    SynLimit {
        source,
        port,
        rate: Rate { per_second, burst },
        lasts: LIFETIME,
    }
}

fn lifted(subject: &str) -> Event {
    Event::new(
        EventKind::Escalation,
        subject,
        "its limit on SYNs is lifted",
    )
}

pub fn source_prefix(address: IpAddr, policy: &Policy) -> IpNet {
    let length = match address {
        IpAddr::V4(_) => policy.per_source.ipv4_prefix,
        IpAddr::V6(_) => policy.per_source.ipv6_prefix,
    };
    IpNet::new_assert(address, length).trunc()
}
