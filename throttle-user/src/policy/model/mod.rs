//! What a config means: plain data, with defaults filled in and every reference checked.

mod host;
mod left_alone;
mod lists;
mod service;
mod source;
mod tenant;
mod values;

use std::collections::BTreeMap;

use ipnet::IpNet;

pub use host::{Fleet, FoundInterface, Hook, HookAction, HookEvent, Metrics};
pub use left_alone::{LeftAlone, Why};
pub use lists::{ListFault, ListFiles, Listing, Lists, Spared, Verdict};
pub use service::{
    Algorithm, Direction, Level, Limit, Matching, Pod, Pool, Probe, Protocol, Queue, Route, Service,
};
pub use source::{Aggregate, Override, PerNetwork, PerSource, PortRule, Transport};
pub use tenant::{Tenant, Totals};
use values::keywords;
pub use values::{Priority, Rate, Secret};

keywords! {
    /// Where the gate runs.
    #[derive(Default)]
    GateMode {
        #[default]
        Auto = "auto",
        Xdp = "xdp",
        Tc = "tc",
    }
}

keywords! {
    /// The header in which proxies name the client.
    #[derive(Default)]
    ForwardedHeader {
        #[default]
        XForwardedFor = "x-forwarded-for",
        Forwarded = "forwarded",
    }
}

/// The merge of all layers. Every prefix in it has its host bits cleared.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// May be empty: only a daemon needs one.
    pub interfaces: Vec<String>,
    pub found_interfaces: Vec<FoundInterface>,
    pub gate: GateMode,
    pub dry_run: bool,
    /// Load balancers: never singled out, and believed when they name the client.
    pub proxies: Vec<IpNet>,
    /// Those that leave headers as clients wrote them, so that only their PROXY header is
    /// believed. No prefix is also in `proxies`.
    pub passthrough_proxies: Vec<IpNet>,
    pub forwarded_header: ForwardedHeader,
    pub management_ports: Vec<u16>,
    /// Who besides root may use the socket and the state.
    pub group: Option<String>,
    /// The budget of replies that the kernel writes.
    pub replies: Rate,
    /// The HTML for a browser's refused `GET`; `None` is the built-in page.
    pub busy_page: Option<String>,
    pub lists: Lists,
    pub per_source: PerSource,
    pub per_network: PerNetwork,
    pub aggregate: Aggregate,
    pub port_rules: Vec<PortRule>,
    pub overrides: Vec<Override>,
    /// Each `[[pool]]` that a service uses, then one for each service outside them.
    pub pools: Vec<Pool>,
    pub services: Vec<Service>,
    pub tenants: Vec<Tenant>,
    /// In rising order.
    pub levels: Vec<Level>,
    pub hooks: Vec<Hook>,
    pub metrics: Option<Metrics>,
    pub fleet: Option<Fleet>,
    /// Warnings about how values were written, by their place.
    pub doubts: BTreeMap<String, String>,
    pub discovery_warnings: Vec<String>,
    pub left_alone: Vec<LeftAlone>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            interfaces: Vec::new(),
            found_interfaces: Vec::new(),
            gate: GateMode::default(),
            dry_run: false,
            proxies: Vec::new(),
            passthrough_proxies: Vec::new(),
            forwarded_header: ForwardedHeader::default(),
            management_ports: vec![22],
            group: None,
            // Far above what one server answers, and a small part of one core.
            replies: Rate::per_second(50_000.0),
            busy_page: None,
            lists: Lists::default(),
            per_source: PerSource::default(),
            per_network: PerNetwork::default(),
            aggregate: Aggregate::default(),
            port_rules: Vec::new(),
            overrides: Vec::new(),
            pools: Vec::new(),
            services: Vec::new(),
            tenants: Vec::new(),
            levels: Vec::new(),
            hooks: Vec::new(),
            metrics: None,
            fleet: None,
            doubts: BTreeMap::new(),
            discovery_warnings: Vec::new(),
            left_alone: Vec::new(),
        }
    }
}

impl Policy {
    /// Whether the gate may hold any packet to a rate.
    pub fn has_gate_rates(&self) -> bool {
        self.per_source != PerSource::default()
            || self.per_network != PerNetwork::default()
            || self.aggregate != Aggregate::default()
            || !(self.overrides.is_empty() && self.port_rules.is_empty())
    }

    /// `proxies` and `passthrough_proxies`: all that speak for many clients.
    pub fn all_proxies(&self) -> impl Iterator<Item = &IpNet> + Clone {
        self.proxies.iter().chain(&self.passthrough_proxies)
    }

    /// Only services on Unix sockets do without.
    pub fn lacks_interfaces(&self) -> bool {
        let has_port = self.services.iter().any(|it| it.socket.is_none());
        self.interfaces.is_empty() && (has_port || self.services.is_empty())
    }

    /// The pool of one of this policy's services.
    pub fn pool_of(&self, service: &Service) -> &Pool {
        self.pools
            .iter()
            .find(|pool| pool.name == service.pool)
            .expect("validation gives every service a pool")
    }

    /// The services that share `pool`; at least one.
    pub fn services_in<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Service> {
        self.services
            .iter()
            .filter(|service| service.pool == pool.name)
    }

    /// The position in [`Self::levels`] of the level that an `off_at` names.
    pub fn level_index(&self, name: &str) -> Option<usize> {
        self.levels.iter().position(|level| level.name == name)
    }
}
