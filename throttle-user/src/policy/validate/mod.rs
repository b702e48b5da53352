//! The checks that need all layers, and the last step from a draft to a policy.

mod services;
mod sizes;
mod tenants;

pub(super) use self::sizes::check as check_sizes;
use super::draft::{Draft, LevelDraft, ServiceDraft};
use super::error::{quoted, suggestion};
use super::{Error, Level, Policy, Pool};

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
    check_proxies(&policy)?;
    services::check(&policy)?;
    tenants::check(&policy.tenants)?;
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

fn check_proxies(policy: &Policy) -> Result<(), Flaw> {
    let mut passthrough = policy.passthrough_proxies.iter();
    match passthrough.find(|prefix| policy.proxies.binary_search(prefix).is_ok()) {
        None => Ok(()),
        Some(prefix) => Err(Flaw {
            path: vec![Step::Key("passthrough_proxies")],
            error: Error::new(format!(
                "`{prefix}` is in both `proxies` and `passthrough_proxies`; keep it in `proxies` only if it sets the header itself"
            )),
        }),
    }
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
