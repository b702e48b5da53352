//! Whether services, their routes and their pools fit together.

use std::collections::HashMap;

use super::Flaw;
use crate::policy::error::{quoted, suggestion};
use crate::policy::limits::MAX_ROUTE_PATH_BYTES;
use crate::policy::{Direction, Matching, Policy, Pool, Protocol, Service, Transport};

pub(super) fn check(policy: &Policy) -> Result<(), Flaw> {
    (policy.services.iter()).try_for_each(|service| check_service(service, policy))?;
    check_ports(&policy.services)?;
    (policy.pools.iter()).try_for_each(|pool| check_pool(pool, policy))
}

fn check_service(service: &Service, policy: &Policy) -> Result<(), Flaw> {
    let flaw = |key, message: &str| Flaw::of_entry("service", &service.name, key, message);
    if service.socket.is_some() {
        check_socket(service, policy)?;
    } else if service.port == 0 {
        return Err(flaw("port", "`port` is missing; add one like port = 8080"));
    }
    let reads_requests = [
        ("route", !service.routes.is_empty()),
        ("tenant_header", service.tenant_header.is_some()),
    ];
    if let Some((key, _)) = reads_requests.into_iter().find(|(_, used)| *used)
        && !service.protocol.has_headers()
    {
        let message = format!(
            "`{key}` needs plain HTTP (`http`, `http2`, `fastcgi`, `uwsgi` or `auto`), not `{}`; remove it",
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
        // The kernel needs room for the byte that ends the last segment.
        let needs_end = route.matching == Matching::Segments && !route.path.ends_with('/');
        if needs_end && route.path.len() >= MAX_ROUTE_PATH_BYTES {
            let message = format!(
                "its `path` is too long to match by segments; use up to {} bytes, or match = \"prefix\"",
                MAX_ROUTE_PATH_BYTES - 1
            );
            return Err(route_flaw("path", &message));
        }
        if let Some(first) = seen.insert((&route.method, &route.path), &route.name) {
            let message = format!("{} has the same method and path; change one", quoted(first));
            return Err(route_flaw("path", &message));
        }
    }
    Ok(())
}

fn check_socket(service: &Service, policy: &Policy) -> Result<(), Flaw> {
    let flaw = |key, message: &str| Err(Flaw::of_entry("service", &service.name, key, message));
    let (nowhere, unread) = (
        "a `socket` takes its place",
        "no request on a `socket` is read",
    );
    let misfits = [
        ("port", service.port != 0, nowhere),
        ("address", service.address.is_some(), nowhere),
        ("route", !service.routes.is_empty(), unread),
        ("tenant_header", service.tenant_header.is_some(), unread),
        ("strict", service.strict.is_some(), unread),
        (
            "direction",
            service.direction == Direction::Outbound,
            "a `socket` is always inbound",
        ),
        (
            "queue",
            policy.pool_of(service).queue.is_some(),
            "a connection to a `socket` cannot be held",
        ),
    ];
    if let Some((key, _, cause)) = misfits.into_iter().find(|(_, is_used, _)| *is_used) {
        return flaw(
            key,
            &format!("`{key}` cannot be used, since {cause}; remove it"),
        );
    }
    let protocol = service.protocol;
    if !protocol.has_headers() || protocol == Protocol::Http2 {
        let message = format!(
            "`{protocol}` cannot be refused on a `socket`, only HTTP/1, FastCGI and uwsgi; use a `port`"
        );
        return flaw("protocol", &message);
    }
    let first = policy
        .services
        .iter()
        .find(|it| it.socket == service.socket);
    match first.filter(|it| it.name != service.name) {
        Some(first) => flaw(
            "socket",
            &format!(
                "its `socket` is taken by the service {}; remove one",
                quoted(&first.name)
            ),
        ),
        None => Ok(()),
    }
}

fn unknown_level(off_at: Option<&str>, policy: &Policy) -> Option<String> {
    let name = off_at.filter(|name| policy.level_index(name).is_none())?;
    let advice = suggestion(name, policy.levels.iter().map(|level| level.name.as_str()));
    Some(format!("no [[level]] is called {}; {advice}", quoted(name)))
}

fn check_ports(services: &[Service]) -> Result<(), Flaw> {
    let mut seen = HashMap::new();
    for service in services.iter().filter(|it| it.socket.is_none()) {
        let Service {
            name,
            port,
            address,
            protocol,
            direction,
            ..
        } = service;
        if let Some(first) = seen.insert((direction, Transport::of(*protocol), address, port), name)
        {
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
            "outbound, opaque and udp services cannot wait in a `queue`; remove it",
        );
    }
    Ok(())
}
