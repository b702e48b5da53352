//! From a policy to the tables that the TC programs classify requests with.

pub mod classes;
mod ids;
mod origins;
pub mod pages;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use throttle_common::address::{Address, IPV4_PREFIX_OFFSET};
use throttle_common::admission::credential::digest;
use throttle_common::admission::layout::budgets::WHOLE_PPM;
use throttle_common::admission::layout::rules::{
    ClassRules, CredentialKey, MAX_HEADER_NAME_BYTES, Origin, OriginKey, RouteKey, ServiceKey,
    ServiceRules, TenantRules, port_kind, priority, spared_syns,
};
use throttle_common::admission::layout::settings::HostRules;
use throttle_common::admission::protocol::http2::static_index;
use throttle_common::gcra;
use throttle_common::hash::Key;

pub use self::ids::{IdTable, Ids};
use crate::policy::{
    Direction, ForwardedHeader, Policy, Priority, Rate, Service, Tenant, Transport,
};

/// A key of the trie `ROUTES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct RoutePrefix {
    pub bits: u32,
    pub key: RouteKey,
}

/// A key of the trie `ORIGINS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct OriginPrefix {
    pub bits: u32,
    pub key: OriginKey,
}

/// The contents of one half of every table. Keys name half 0.
#[derive(Clone, Debug)]
pub struct Tables {
    pub host: HostRules,
    pub service_ids: HashMap<ServiceKey, u32>,
    /// By id.
    pub services: Vec<(u16, ServiceRules)>,
    pub tenants: Vec<(u16, TenantRules)>,
    pub routes: HashMap<RoutePrefix, ClassRules>,
    pub origins: HashMap<OriginPrefix, Origin>,
    pub credentials: HashMap<CredentialKey, u32>,
}

impl PartialEq for Tables {
    fn eq(&self, other: &Self) -> bool {
        bytemuck::bytes_of(&self.host) == bytemuck::bytes_of(&other.host)
            && self.service_ids == other.service_ids
            && self.services == other.services
            && self.tenants == other.tenants
            && self.routes == other.routes
            && self.origins == other.origins
            && self.credentials == other.credentials
    }
}

/// `ids` must be [assigned](Ids::assigned) for this policy.
pub fn compile(policy: &Policy, ids: &Ids, secret: Key) -> Tables {
    let mut tables = Tables {
        host: host_rules(policy, secret),
        service_ids: HashMap::new(),
        services: Vec::new(),
        tenants: vec![(0, TenantRules::NOBODY)],
        routes: HashMap::new(),
        origins: origins::compile(policy, ids),
        credentials: HashMap::new(),
    };
    for service in &policy.services {
        let id = ids.services.id(&service.name);
        let rules = service_rules(service, policy, ids);
        if service.socket.is_none() {
            tables.service_ids.insert(service_key(service), id.into());
        }
        tables.services.push((id, rules));
        tables.routes.extend(classes::routes(service, policy, ids));
    }
    for tenant in &policy.tenants {
        let id = ids.tenants.id(&tenant.name);
        tables.tenants.push((id, tenant_rules(tenant)));
        let keys = tenant.keys.iter().map(|key| (false, key.expose()));
        let hosts = tenant.hosts.iter().map(|host| (true, host.as_str()));
        for (is_host, value) in keys.chain(hosts) {
            let digest = digest(&secret, is_host, value.as_bytes());
            (tables.credentials).insert(CredentialKey { digest, half: 0 }, id.into());
        }
    }
    tables
}

fn host_rules(policy: &Policy, secret: Key) -> HostRules {
    HostRules {
        secret,
        replies: bucket(Some(policy.replies)),
        ipv4_mask: Address::mask(IPV4_PREFIX_OFFSET + u32::from(policy.per_source.ipv4_prefix)),
        ipv6_mask: Address::mask(policy.per_source.ipv6_prefix.into()),
        dry_run: policy.dry_run.into(),
        reloading_page: pages::reloading(policy),
        unsent_page: pages::unsent(),
    }
}

fn service_key(service: &Service) -> ServiceKey {
    let kind = match (service.direction, Transport::of(service.protocol)) {
        (Direction::Inbound, Transport::Udp) => port_kind::INBOUND_UDP,
        (Direction::Outbound, Transport::Udp) => port_kind::OUTBOUND_UDP,
        (Direction::Inbound, _) => port_kind::INBOUND_TCP,
        (Direction::Outbound, _) => port_kind::OUTBOUND_TCP,
    };
    ServiceKey {
        address: service.address.map(Address::from).unwrap_or_default(),
        half: 0,
        port: service.port,
        kind: kind.into(),
    }
}

fn service_rules(service: &Service, policy: &Policy, ids: &Ids) -> ServiceRules {
    // `X-Forwarded-For` holds addresses, which are looked up among origins and not as keys.
    let header = (service.tenant_header.as_deref()).filter(|name| *name != "x-forwarded-for");
    let header = header.unwrap_or_default();
    let mut tenant_header = [0; MAX_HEADER_NAME_BYTES];
    tenant_header[..header.len()].copy_from_slice(header.as_bytes());
    ServiceRules {
        tenant_header,
        unrouted: classes::unrouted(service, policy, ids),
        unreadable: classes::unreadable(service, policy, ids),
        pool: ids.pools.id(&service.pool),
        protocol: service.protocol as u8,
        has_routes: (!service.routes.is_empty()).into(),
        uses_forwarded: (policy.forwarded_header == ForwardedHeader::Forwarded).into(),
        cors: service.cors.into(),
        tenant_header_is_host: (header == "host").into(),
        spares_syns: match service.reset_syns {
            Some(true) => spared_syns::NOBODY,
            None => spared_syns::PROXIES,
            Some(false) => spared_syns::EVERYONE,
        },
        is_probably_web: service.is_probably_web().into(),
        tenant_header_index: static_index(header.as_bytes()),
    }
}

fn tenant_rules(tenant: &Tenant) -> TenantRules {
    TenantRules {
        requests: bucket(tenant.requests),
        bytes: bucket(tenant.bytes),
        concurrency: tenant.concurrency.unwrap_or_default(),
        weight_milli: tenant.weight * 1000,
        reserved_ppm: (tenant.reserved.unwrap_or_default() * WHOLE_PPM as f64).round() as u32,
        priority: priority_number(tenant.priority).into(),
    }
}

fn bucket(rate: Option<Rate>) -> gcra::Rate {
    rate.map_or(gcra::Rate::UNLIMITED, |rate| {
        gcra::Rate::new(rate.per_second, rate.burst as f64)
    })
}

fn priority_number(of: Priority) -> u8 {
    match of {
        Priority::Critical => priority::CRITICAL,
        Priority::High => priority::HIGH,
        Priority::Normal => priority::NORMAL,
        Priority::Low => priority::LOW,
    }
}
