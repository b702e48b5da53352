//! The contents of the gate's maps.

mod ranges;

use std::collections::BTreeSet;
use std::time::SystemTime;

use bytemuck::Zeroable;
use ipnet::IpNet;
use throttle_common::address::{Address, IPV4_PREFIX_OFFSET};
use throttle_common::gate::listing::{Listed, PrefixEntry, PrefixKey, PrefixTable};
use throttle_common::gate::{
    Budget, PORT_EXEMPT, PORT_WORDS, RATE_SETS, Rates, Rules, feature, filter, port_position,
};
use throttle_common::gcra;
use throttle_common::hash::Key;

pub use self::ranges::Ranges;
use crate::policy::{Override, PerSource, Policy, Rate, Transport, Verdict, limits};

const _: () = assert!(limits::MAX_PORT_RULES + 2 * limits::MAX_OVERRIDES + 1 < RATE_SETS as usize);

/// Ample for each kind of control traffic on a large network, and nothing to the stack.
const DEFAULT_CONTROL_PER_SECOND: f64 = 1000.0;
/// It takes this many senders to use up the cap on control traffic.
const CONTROL_SENDERS: f64 = 4.0;
/// The cheap clock advances every 10 ms at worst. A burst of four such ticks rides over them.
pub const COARSE_CLOCK_BURST_SECONDS: f64 = 0.04;

/// One generation, but for the list files: see [`Ranges`].
pub struct Tables {
    pub rules: Rules,
    pub rates: Vec<Rates>,
    pub ports: Vec<u64>,
    pub filter: Vec<u64>,
    prefixes: Vec<TrieEntry>,
}

struct TrieEntry {
    table: PrefixTable,
    prefix: IpNet,
    value: u16,
    expires: Option<SystemTime>,
}

impl Tables {
    pub fn compile(policy: &Policy, key: Key) -> Self {
        let mut tables = Self {
            rules: rules(policy, key),
            rates: vec![Rates::default()],
            ports: vec![0; PORT_WORDS as usize],
            filter: vec![0; filter::WORDS as usize],
            prefixes: Vec::new(),
        };
        for rule in &policy.port_rules {
            let set = tables.add_rates(rates(rule.packets, rule.bytes, None, None));
            tables.classify(rule.protocol, rule.port, set);
        }
        for &port in &policy.management_ports {
            tables.classify(Transport::Tcp, port, PORT_EXEMPT);
        }
        tables.add_overrides(policy);
        let listings = policy.lists.entries.iter();
        (tables.prefixes).extend(listings.map(|(&prefix, listing)| TrieEntry {
            table: match listing.verdict {
                Verdict::Allow if policy.lists.allow_wins => PrefixTable::WinningAllows,
                _ => PrefixTable::Listings,
            },
            prefix,
            value: listed(listing.verdict) as u16,
            expires: listing.expires,
        }));
        for TrieEntry { prefix, .. } in &tables.prefixes {
            filter::insert(&mut tables.filter, prefix.network().into(), bits(*prefix));
        }
        tables.rules.features = tables.features(policy);
        tables
    }

    /// The entries of the trie. `to_clock` turns the time of an expiry into the gate's.
    pub fn prefixes(
        &self,
        generation: u32,
        to_clock: impl Fn(SystemTime) -> u64,
    ) -> impl Iterator<Item = (PrefixKey, PrefixEntry)> {
        self.prefixes.iter().map(move |entry| {
            let (address, bits) = (entry.prefix.network().into(), bits(entry.prefix));
            let expires_ns = entry.expires.map_or(u64::MAX, &to_clock);
            (
                PrefixKey::new(entry.table, generation, address, bits),
                PrefixEntry::new(entry.value, bits, expires_ns),
            )
        })
    }

    /// A proxy has only the limits of an override that names it, or a part of it.
    fn add_overrides(&mut self, policy: &Policy) {
        let proxies: BTreeSet<IpNet> = policy.all_proxies().copied().collect();
        let is_proxy = |prefix: IpNet| {
            std::iter::successors(Some(prefix), IpNet::supernet).any(|it| proxies.contains(&it))
        };
        let mut spared = proxies.clone();
        for rule in &policy.overrides {
            let (of_proxies, of_clients): (Vec<_>, _) =
                rule.sources.iter().partition(|&&prefix| is_proxy(prefix));
            for prefix in &of_proxies {
                spared.remove(prefix);
            }
            self.add_override(
                of_clients,
                source_rates(&overridden(&policy.per_source, rule)),
            );
            self.add_override(of_proxies, proxy_rates(rule));
        }
        if limits_clients(policy) {
            let spared = spared.into_iter().collect();
            self.add_override(spared, proxy_rates(&Override::default()));
        }
    }

    fn add_override(&mut self, sources: Vec<IpNet>, rates: Rates) {
        if sources.is_empty() {
            return;
        }
        let value = self.add_rates(rates);
        (self.prefixes).extend(sources.into_iter().map(|prefix| TrieEntry {
            table: PrefixTable::Overrides,
            prefix,
            value,
            expires: None,
        }));
    }

    fn add_rates(&mut self, rates: Rates) -> u16 {
        self.rates.push(rates);
        self.rates.len() as u16 - 1
    }

    fn classify(&mut self, transport: Transport, port: u16, class: u16) {
        let is_udp = transport == Transport::Udp;
        let (index, shift) = port_position(is_udp, port);
        let word = &mut self.ports[index as usize];
        *word = *word & !(0xffff << shift) | u64::from(class) << shift;
        self.rules.classify_ports(is_udp);
    }

    fn features(&mut self, policy: &Policy) -> u64 {
        let rules = &mut self.rules;
        let budgets = |rates: &Rates| [rates.packets, rates.bytes, rates.new_connections];
        let any = |budgets: &[Budget]| budgets.iter().any(|budget| budget.rate.is_limited());

        let aggregates = [rules.unknown_sources, rules.new_connections, rules.verified];
        let shared = [budgets(&rules.network), aggregates].concat();
        let own: Vec<Rates> = self.rates.iter().copied().chain([rules.source]).collect();
        let mut all: Vec<Budget> = own.iter().flat_map(budgets).collect();
        all.extend(&shared);
        let is_limited = any(&all);

        let default_control = is_limited.then(|| Rate::per_second(DEFAULT_CONTROL_PER_SECOND));
        if let Some(control) = policy.aggregate.control.or(default_control) {
            rules.control = budget(Some(control));
            rules.control_sender = budget(Some(Rate {
                per_second: control.per_second / CONTROL_SENDERS,
                burst: control.burst.div_ceil(CONTROL_SENDERS as u64),
            }));
            all.extend([rules.control, rules.control_sender]);
        }

        let files = &policy.lists.files;
        let has_files = !files.block.is_empty() || !files.allow.is_empty();
        let has_listings = !policy.lists.entries.is_empty();
        let has_overrides = (self.prefixes.iter()).any(|it| it.table == PrefixTable::Overrides);
        let is_shared = any(&shared);
        let meters_segments = own.iter().any(|rates| any(&[rates.packets, rates.bytes]));
        let has_several = is_shared
            || !policy.port_rules.is_empty()
            || (own.iter()).any(|rates| any(&[rates.bytes, rates.new_connections]));
        let limits_sources = !policy.overrides.is_empty()
            || any(&budgets(&rules.source))
            || rules.source.connections != 0;
        [
            (feature::DRY_RUN, policy.dry_run),
            (feature::PRECISE_CLOCK, all.iter().any(needs_precise_clock)),
            (feature::STRICT, is_limited || has_files || has_listings),
            (feature::LISTED_PREFIXES, has_listings),
            (feature::LIST_FILES, has_files),
            (feature::ALLOW_WINS, policy.lists.allow_wins),
            (feature::OVERRIDES, has_overrides),
            (feature::VERIFY, meters_segments || is_shared),
            (feature::BUDGETS, is_limited),
            (feature::NETWORK_BUDGETS, any(&budgets(&rules.network))),
            (feature::SHARED_BUDGETS, is_shared),
            (feature::SEVERAL_BUDGETS, has_several),
            (feature::COUNT_CONNECTIONS, limits_sources),
        ]
        .into_iter()
        .filter_map(|(feature, is_needed)| is_needed.then_some(feature))
        .sum()
    }
}

/// The limits of a source that `rule` applies to.
pub fn overridden(defaults: &PerSource, rule: &Override) -> PerSource {
    PerSource {
        packets: rule.packets.or(defaults.packets),
        bytes: rule.bytes.or(defaults.bytes),
        new_connections: rule.new_connections.or(defaults.new_connections),
        connections: rule.connections.or(defaults.connections),
        ..defaults.clone()
    }
}

/// Whether any limit is meant for one client, or for one network of them.
fn limits_clients(policy: &Policy) -> bool {
    let (source, network) = (&policy.per_source, &policy.per_network);
    let of_sources = [source.packets, source.bytes, source.new_connections];
    let of_networks = [network.packets, network.bytes, network.new_connections];
    of_sources.iter().chain(&of_networks).any(Option::is_some)
        || source.connections.is_some()
        || !policy.port_rules.is_empty()
        || !policy.overrides.is_empty()
}

/// How a source is written: a whole address bare, and a prefix with its length.
pub fn source_name(rules: &Rules, source: Address) -> String {
    let address = std::net::IpAddr::from(source);
    let mask = rules.source_masks[usize::from(address.is_ipv6())];
    match mask.words.iter().map(|word| word.count_ones()).sum() {
        u128::BITS => address.to_string(),
        bits if address.is_ipv4() => format!("{address}/{}", bits - IPV4_PREFIX_OFFSET),
        bits => format!("{address}/{bits}"),
    }
}

fn rules(policy: &Policy, key: Key) -> Rules {
    let (source, network, aggregate) = (&policy.per_source, &policy.per_network, &policy.aggregate);
    let mut rules = Rules::zeroed();
    rules.key = key;
    rules.source_masks = masks(source.ipv4_prefix, source.ipv6_prefix);
    rules.source = source_rates(source);
    rules.network_masks = masks(network.ipv4_prefix, network.ipv6_prefix);
    rules.network = rates(
        network.packets,
        network.bytes,
        network.new_connections,
        None,
    );
    rules.unknown_sources = budget(aggregate.unknown_sources);
    rules.new_connections = budget(aggregate.new_connections);
    rules.verified = budget(aggregate.verified);
    rules
}

fn masks(ipv4_prefix: u8, ipv6_prefix: u8) -> [Address; 2] {
    [
        IPV4_PREFIX_OFFSET + u32::from(ipv4_prefix),
        ipv6_prefix.into(),
    ]
    .map(Address::mask)
}

fn source_rates(limits: &PerSource) -> Rates {
    rates(
        limits.packets,
        limits.bytes,
        limits.new_connections,
        limits.connections,
    )
}

fn proxy_rates(rule: &Override) -> Rates {
    Rates {
        is_proxy: 1,
        ..rates(
            rule.packets,
            rule.bytes,
            rule.new_connections,
            rule.connections,
        )
    }
}

fn rates(
    packets: Option<Rate>,
    bytes: Option<Rate>,
    new_connections: Option<Rate>,
    connections: Option<u32>,
) -> Rates {
    Rates {
        packets: budget(packets),
        bytes: budget(bytes),
        new_connections: budget(new_connections),
        connections: connections.unwrap_or(0),
        is_proxy: 0,
    }
}

fn budget(rate: Option<Rate>) -> Budget {
    rate.map_or_else(Budget::default, |rate| {
        Budget::new(gcra::Rate::new(rate.per_second, rate.burst as f64))
    })
}

fn needs_precise_clock(Budget { rate, .. }: &Budget) -> bool {
    let spare_ns = rate.tolerance_ns.saturating_sub(rate.cost_ns(1));
    rate.is_limited() && (spare_ns as f64) < COARSE_CLOCK_BURST_SECONDS * 1e9
}

fn listed(verdict: Verdict) -> Listed {
    match verdict {
        Verdict::Block => Listed::Block,
        Verdict::Allow => Listed::Allow,
        Verdict::Unlisted => Listed::Neither,
    }
}

/// The length of `prefix` within all 128 bits of an [`Address`].
pub fn bits(prefix: IpNet) -> u32 {
    u128::BITS - u32::from(prefix.max_prefix_len() - prefix.prefix_len())
}
