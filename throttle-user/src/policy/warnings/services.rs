//! Services and routes that do less, or more, than they seem to.

use std::collections::HashMap;

use super::first_few;
use crate::policy::error::quoted;
use crate::policy::{Direction, Limit, Matching, Policy, Route, Service};

pub(super) fn warnings(policy: &Policy) -> Vec<String> {
    let kinds = [
        unlimited,
        lapsing_cap,
        unread_header,
        any_remote_host,
        unreachable_route,
        hidden_route,
    ];
    let mut warnings = Vec::new();
    for kind in kinds {
        warnings.extend(first_few(policy.services.iter().filter_map(|service| {
            Some(format!(
                "service {} {}",
                quoted(&service.name),
                kind(service, policy)?
            ))
        })));
    }
    warnings.extend(routes_by_bytes(policy));
    warnings
}

fn unlimited(service: &Service, policy: &Policy) -> Option<String> {
    let is_adaptive = policy.pool_of(service).limit == Limit::Adaptive;
    (is_adaptive && !service.protocol.takes_turns() && !service.is_probe_stated && service.probe.is_none()).then(|| {
        "is not limited until it has a `probe`, a fixed `limit` or latency from `throttle report`; if it reports, add probe = \"none\"".into()
    })
}

fn lapsing_cap(service: &Service, policy: &Policy) -> Option<String> {
    if service.strict.is_some() || !service.protocol.takes_turns() {
        return None;
    }
    let cap = if let Limit::Fixed(limit) = policy.pool_of(service).limit {
        format!("`limit = {limit}`")
    } else {
        let capped = policy.tenants.iter().find(|it| it.concurrency.is_some())?;
        format!("the `concurrency` of tenant {}", quoted(&capped.name))
    };
    Some(format!(
        "can exceed {cap} when requests are slow or streamed; add strict = true to count each until its response ends, or strict = false to keep this"
    ))
}

fn unread_header(service: &Service, policy: &Policy) -> Option<String> {
    (service.tenant_header.as_deref() == Some("x-forwarded-for") && policy.proxies.is_empty())
        .then(|| "ignores X-Forwarded-For until `proxies` lists its senders".into())
}

fn any_remote_host(service: &Service, _: &Policy) -> Option<String> {
    (service.direction == Direction::Outbound && !service.is_address_stated).then(|| {
        format!(
            "has one limit for every host on port {}, so one that is slow or sends Retry-After stops calls to all; give it an `address`, or address = \"any\" to keep this",
            service.port
        )
    })
}

fn unreachable_route(service: &Service, _: &Policy) -> Option<String> {
    service.routes.iter().find_map(|route| {
        let (path, matched) = (quoted(&route.path), route.matched_path());
        let has_dots =
            matched.windows(3).any(|it| it == b"/./") || matched.windows(4).any(|it| it == b"/../");
        let fix = if route.path.contains(['?', '#']) {
            "only the path is matched, so remove the `?` or `#` and what follows it"
        } else if has_dots || matched.contains(&b'\\') {
            "write it without `.`, `..` and `\\`"
        } else {
            return None;
        };
        Some(format!(
            "has a route {path} that no request can match; {fix}"
        ))
    })
}

fn hidden_route(service: &Service, _: &Policy) -> Option<String> {
    let mut seen = HashMap::new();
    service.routes.iter().find_map(|route| {
        let key = (&route.method, route.matched_path(), route.matching == Matching::Segments);
        let hidden = seen.insert(key, route)?;
        Some(format!(
            "has a route {} that {} hides, since escapes, parameters and repeated slashes do not count; remove one",
            quoted(&hidden.path),
            quoted(&route.path)
        ))
    })
}

/// Exempt routes come first, since what they take by mistake goes unprotected.
fn routes_by_bytes(policy: &Policy) -> Vec<String> {
    let ends_in_a_word = |route: &Route| {
        route.path.ends_with(|c: char| c.is_ascii_alphanumeric())
            && !route.path.contains(['?', '#'])
    };
    let mut routes: Vec<_> = (policy.services.iter())
        .flat_map(|service| service.routes.iter().map(move |route| (service, route)))
        .filter(|(_, route)| !route.is_matching_stated && ends_in_a_word(route))
        .collect();
    routes.sort_by_key(|(_, route)| !route.exempt);
    first_few(routes.into_iter().map(|(service, Route { path, exempt, .. })| {
        format!(
            "service {}: the route `{path}` also {} longer names, such as `{path}2`; add match = \"segments\", or match = \"prefix\" to keep this",
            quoted(&service.name),
            if *exempt { "exempts" } else { "takes" }
        )
    }))
}
