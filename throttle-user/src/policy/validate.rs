//! The checks that need all layers, and the last step from a draft to a policy.

use std::collections::HashMap;
use std::hash::Hash;

use super::draft::{Draft, LevelDraft, ServiceDraft};
use super::error::{quoted, suggestion};
use super::{Direction, Error, Level, Policy, Pool, Protocol, Service, Tenant, limits};

/// An error, and the key that is to blame for it.
pub(super) struct Flaw {
    pub path: Vec<Step>,
    pub error: Error,
}

#[derive(Clone)]
pub(super) enum Step {
    Key(&'static str),
    Named(String),
}

impl Flaw {
    fn of_key(table: &'static str, key: &'static str, message: &str) -> Self {
        Self {
            path: vec![Step::Key(table), Step::Key(key)],
            error: Error::new(message),
        }
    }

    fn of_entry(table: &'static str, name: &str, key: &'static str, message: &str) -> Self {
        Self {
            path: vec![Step::Key(table), Step::Named(name.into()), Step::Key(key)],
            error: Error::new(message).within(format!("{table} {}", quoted(name))),
        }
    }
}

pub(super) fn finish(draft: Draft) -> Result<Policy, Flaw> {
    let Draft {
        mut policy,
        services,
        levels,
        ..
    } = draft;
    policy.levels = finish_levels(levels)?;
    add_services(services, &mut policy)?;
    check_sizes(&policy)?;
    check_tiers(&policy)?;
    policy
        .services
        .iter()
        .try_for_each(|service| check_service(service, &policy))?;
    check_ports(&policy.services)?;
    policy
        .pools
        .iter()
        .try_for_each(|pool| check_pool(pool, &policy))?;
    check_tenants(&policy.tenants)?;
    Ok(policy)
}

fn finish_levels(mut drafts: Vec<LevelDraft>) -> Result<Vec<Level>, Flaw> {
    /// Far enough below `enter` that the relief which a level brings does not end it at once.
    const DEFAULT_LEAVE_OVER_ENTER: f64 = 0.7;

    drafts.sort_by(|a, b| a.enter.total_cmp(&b.enter));
    let mut levels: Vec<Level> = Vec::new();
    for LevelDraft {
        name,
        enter,
        leave,
        hold,
    } in drafts
    {
        let leave = leave.unwrap_or(enter * DEFAULT_LEAVE_OVER_ENTER);
        if leave >= enter {
            return Err(Flaw::of_entry(
                "level",
                &name,
                "leave",
                "`leave` must be below `enter`",
            ));
        }
        if let Some(lower) = levels.last().filter(|lower| lower.enter >= enter) {
            let message = format!("{} has the same `enter`; raise one", quoted(&lower.name));
            return Err(Flaw::of_entry("level", &name, "enter", &message));
        }
        levels.push(Level {
            name,
            enter,
            leave,
            hold,
        });
    }
    Ok(levels)
}

/// Gives each service its pool, and drops the pools that none uses.
fn add_services(drafts: Vec<ServiceDraft>, policy: &mut Policy) -> Result<(), Flaw> {
    let mut own_pools = Vec::new();
    for ServiceDraft {
        mut service,
        own_pool,
    } in drafts
    {
        let flaw = |key, message: &str| Flaw::of_entry("service", &service.name, key, message);
        let shared = || policy.pools.iter().map(|pool| pool.name.as_str());
        if service.pool.is_empty() {
            if shared().any(|name| name == service.name) {
                return Err(flaw(
                    "name",
                    "a pool has the same name; join it with `pool`, or rename one",
                ));
            }
            service.pool.clone_from(&service.name);
            own_pools.push(Pool {
                name: service.name.clone(),
                ..own_pool
            });
        } else if !shared().any(|name| name == service.pool) {
            let advice = suggestion(&service.pool, shared());
            return Err(flaw(
                "pool",
                &format!("no [[pool]] is called {}; {advice}", quoted(&service.pool)),
            ));
        }
        policy.services.push(service);
    }
    policy.pools.retain(|pool| {
        policy
            .services
            .iter()
            .any(|service| service.pool == pool.name)
    });
    policy.pools.extend(own_pools);
    Ok(())
}

fn check_sizes(policy: &Policy) -> Result<(), Flaw> {
    let over_tenants = |count: fn(&Tenant) -> usize| policy.tenants.iter().map(count).sum();
    let routes = policy
        .services
        .iter()
        .map(|service| service.routes.len())
        .sum();
    let overridden: usize = policy
        .overrides
        .iter()
        .map(|entry| entry.sources.len())
        .sum();
    let inline = policy.lists.entries.len() + overridden;
    let keys = over_tenants(|tenant| tenant.keys.len() + tenant.hosts.len());
    let sizes = [
        (
            "interfaces",
            "interfaces",
            policy.interfaces.len(),
            limits::MAX_INTERFACES,
        ),
        (
            "service",
            "services",
            policy.services.len(),
            limits::MAX_SERVICES,
        ),
        ("pool", "pools", policy.pools.len(), limits::MAX_POOLS),
        ("service", "routes", routes, limits::MAX_ROUTES),
        ("level", "levels", policy.levels.len(), limits::MAX_LEVELS),
        (
            "port_rule",
            "port rules",
            policy.port_rules.len(),
            limits::MAX_PORT_RULES,
        ),
        (
            "override",
            "overrides",
            policy.overrides.len(),
            limits::MAX_OVERRIDES,
        ),
        (
            "block",
            "prefixes outside list files",
            inline,
            limits::MAX_INLINE_PREFIXES,
        ),
        (
            "tenant",
            "tenants",
            policy.tenants.len(),
            limits::MAX_TENANTS,
        ),
        (
            "tenant",
            "tenants' sources",
            over_tenants(|t| t.sources.len()),
            limits::MAX_TENANT_SOURCES,
        ),
        (
            "tenant",
            "tenants' keys and hosts",
            keys,
            limits::MAX_TENANT_KEYS,
        ),
    ];
    sizes
        .into_iter()
        .find(|(.., count, most)| count > most)
        .map_or(Ok(()), |(key, what, count, most)| {
            let error = Error::new(format!("there are {count} {what}, and the most is {most}"));
            Err(Flaw {
                path: vec![Step::Key(key)],
                error,
            })
        })
}

fn check_tiers(
    Policy {
        per_source: source,
        per_network: network,
        ..
    }: &Policy,
) -> Result<(), Flaw> {
    let in_use = network
        .packets
        .or(network.bytes)
        .or(network.new_connections)
        .is_some();
    for (key, of_network, of_source) in [
        ("ipv4_prefix", network.ipv4_prefix, source.ipv4_prefix),
        ("ipv6_prefix", network.ipv6_prefix, source.ipv6_prefix),
    ] {
        if in_use && of_network > of_source {
            let message = format!(
                "a network of /{of_network} is narrower than a source of /{of_source}; lower `{key}` in [per_network]"
            );
            return Err(Flaw::of_key("per_network", key, &message));
        }
    }
    Ok(())
}

fn check_service(service: &Service, policy: &Policy) -> Result<(), Flaw> {
    let flaw = |key, message: &str| Flaw::of_entry("service", &service.name, key, message);
    if service.port == 0 {
        return Err(flaw("port", "`port` is missing; add one like port = 8080"));
    }
    let reads_requests = [
        ("route", !service.routes.is_empty()),
        ("tenant_header", service.tenant_header.is_some()),
    ];
    if let Some((key, _)) = reads_requests.into_iter().find(|(_, used)| *used)
        && service.protocol != Protocol::Http
    {
        let message = format!(
            "`{key}` needs plain HTTP, not `{}`; remove it",
            service.protocol
        );
        return Err(flaw(key, &message));
    }
    if let Some(message) = unknown_level(service.off_at.as_deref(), policy) {
        return Err(flaw("off_at", &message));
    }
    let mut seen = HashMap::new();
    for route in &service.routes {
        let route_flaw = |key, message: &str| {
            let inner = Flaw::of_entry("route", &route.name, key, message);
            let mut outer = flaw("route", &inner.error.to_string());
            outer.path.extend_from_slice(&inner.path[1..]);
            outer
        };
        if let Some(message) = unknown_level(route.off_at.as_deref(), policy) {
            return Err(route_flaw("off_at", &message));
        }
        if let Some(first) = seen.insert((&route.method, &route.path), &route.name) {
            let message = format!("{} has the same method and path; change one", quoted(first));
            return Err(route_flaw("path", &message));
        }
    }
    Ok(())
}

fn unknown_level(off_at: Option<&str>, policy: &Policy) -> Option<String> {
    let name = off_at.filter(|name| policy.level_index(name).is_none())?;
    let advice = suggestion(name, policy.levels.iter().map(|level| level.name.as_str()));
    Some(format!("no [[level]] is called {}; {advice}", quoted(name)))
}

fn check_ports(services: &[Service]) -> Result<(), Flaw> {
    let mut seen = HashMap::new();
    for service in services {
        let Service {
            name,
            port,
            address,
            protocol,
            direction,
            ..
        } = service;
        if let Some(first) = seen.insert((direction, protocol.transport(), address, port), name) {
            let message = format!(
                "port `{port}` is taken by the service {}; give one of them another `port` or `address`",
                quoted(first)
            );
            return Err(Flaw::of_entry("service", name, "port", &message));
        }
    }
    Ok(())
}

fn check_pool(pool: &Pool, policy: &Policy) -> Result<(), Flaw> {
    let table = if pool.shared { "pool" } else { "service" };
    let flaw = |key, message: &str| Err(Flaw::of_entry(table, &pool.name, key, message));
    if let Some((least, most)) = pool
        .min_limit
        .zip(pool.max_limit)
        .filter(|(least, most)| least > most)
    {
        return flaw(
            "min_limit",
            &format!("`min_limit` is {least}; make it no more than `max_limit`, {most}"),
        );
    }
    let kind = |service: &Service| (service.direction, service.protocol.takes_turns());
    let first = policy
        .services_in(pool)
        .next()
        .expect("unused pools are dropped");
    if let Some(odd) = policy
        .services_in(pool)
        .find(|service| kind(service) != kind(first))
    {
        let message = format!(
            "it cannot share a pool with {}; keep outbound apart from inbound, and opaque and udp from the rest",
            quoted(&first.name)
        );
        return Err(Flaw::of_entry("service", &odd.name, "pool", &message));
    }
    if pool.queue.is_some() && kind(first) != (Direction::Inbound, true) {
        return flaw(
            "queue",
            "only inbound http, tls and tcp can wait in a `queue`; remove it",
        );
    }
    Ok(())
}

fn check_tenants(tenants: &[Tenant]) -> Result<(), Flaw> {
    check_unshared(
        tenants,
        "sources",
        |tenant| &tenant.sources,
        |prefix| format!("`{prefix}`"),
    )?;
    check_unshared(
        tenants,
        "hosts",
        |tenant| &tenant.hosts,
        |host| quoted(host),
    )?;
    check_unshared(
        tenants,
        "keys",
        |tenant| &tenant.keys,
        |_| "one of its keys".into(),
    )?;
    let mut reserved = 0.0;
    for tenant in tenants {
        reserved += tenant.reserved.unwrap_or_default();
        // Ten shares of 10% do not add up to exactly 1 in floating point.
        if reserved > 1.0 + 1e-9 {
            let message = "the `reserved` shares add up to more than 100%; lower one";
            return Err(Flaw::of_entry("tenant", &tenant.name, "reserved", message));
        }
    }
    Ok(())
}

fn check_unshared<T: Eq + Hash>(
    tenants: &[Tenant],
    key: &'static str,
    identities: impl Fn(&Tenant) -> &Vec<T>,
    describe: impl Fn(&T) -> String,
) -> Result<(), Flaw> {
    let mut owners = HashMap::with_capacity(tenants.len());
    for tenant in tenants {
        for identity in identities(tenant) {
            if let Some(first) = owners.insert(identity, &tenant.name) {
                let message = format!(
                    "{} also belongs to {}; remove it from one",
                    describe(identity),
                    quoted(first)
                );
                return Err(Flaw::of_entry("tenant", &tenant.name, key, &message));
            }
        }
    }
    Ok(())
}
