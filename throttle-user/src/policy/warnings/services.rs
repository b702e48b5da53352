//! Services and routes that do less, or more, than they seem to.

use std::collections::HashMap;

use super::first_few;
use crate::policy::error::quoted;
use crate::policy::{Algorithm, Direction, Limit, Matching, Policy, Protocol, Route, Service};

pub(super) fn warnings(policy: &Policy) -> Vec<String> {
    let kinds = [
        unlimited,
        unused_probe,
        unused_queue,
        unused_patience,
        unread_header,
        all_exempt,
        exempt_with_rules,
        unfinished_segment,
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
    warnings
}

fn unlimited(service: &Service, policy: &Policy) -> Option<String> {
    let is_adaptive = policy.pool_of(service).limit == Limit::Adaptive;
    (is_adaptive && !service.protocol.takes_turns() && !service.is_probe_stated && service.probe.is_none()).then(|| {
        "is not limited until it has a `probe`, a fixed `limit` or latency from `throttle report`; if it reports, add probe = \"none\"".into()
    })
}

fn unused_probe(service: &Service, _: &Policy) -> Option<String> {
    service.probe.as_ref()?;
    if service.protocol.takes_turns() {
        Some(format!(
            "does not use its `probe`, since `{}` requests are timed as they pass; remove it",
            service.protocol
        ))
    } else {
        (service.direction == Direction::Outbound && service.address.is_none())
            .then(|| "has no host to send its `probe` to; give it an `address`".into())
    }
}

/// A pool's queue is of use while any of its services can wait there.
fn unused_queue(service: &Service, policy: &Policy) -> Option<String> {
    let pool = policy.pool_of(service);
    pool.queue?;
    let mut services = policy.services_in(pool);
    services.all(|it| it.protocol == Protocol::Http2).then(|| {
        "does not use its `queue`, since a gRPC or HTTP/2 call that waited would hold up its whole connection; remove it".into()
    })
}

fn unused_patience(service: &Service, policy: &Policy) -> Option<String> {
    let pool = policy.pool_of(service);
    pool.patience?;
    let causes = [
        (
            !service.protocol.takes_turns(),
            "its requests cannot be timed",
        ),
        (pool.limit != Limit::Adaptive, "its `limit` is fixed"),
        (
            pool.algorithm != Algorithm::Auto,
            "its `algorithm` is not `auto`",
        ),
        (
            pool.latency_target.is_some(),
            "`latency_target` takes its place",
        ),
    ];
    let (_, cause) = causes.into_iter().find(|(holds, _)| *holds)?;
    Some(format!(
        "does not use its `patience`, since {cause}; remove it"
    ))
}

fn unread_header(service: &Service, policy: &Policy) -> Option<String> {
    (service.tenant_header.as_deref() == Some("x-forwarded-for") && policy.proxies.is_empty())
        .then(|| "ignores X-Forwarded-For until `proxies` lists its senders".into())
}

fn all_exempt(service: &Service, _: &Policy) -> Option<String> {
    let is_unbounded =
        |it: &&Route| it.exempt && it.path == "/" && it.matching == Matching::Segments;
    let route = service.routes.iter().find(is_unbounded)?;
    Some(format!(
        "has an exempt route {} that takes every path, so nothing is limited there; give it a longer `path`, or path = \"/*\" if that is meant",
        quoted(&route.name)
    ))
}

fn exempt_with_rules(service: &Service, _: &Policy) -> Option<String> {
    let has_rules = |it: &Route| it.off_at.is_some() || it.cost != 1;
    let route = (service.routes.iter()).find(|it| it.exempt && has_rules(it))?;
    Some(format!(
        "has an exempt route {}, which is never charged or switched off; remove `exempt`, or its `cost` and `off_at`",
        quoted(&route.name)
    ))
}

fn unfinished_segment(service: &Service, _: &Policy) -> Option<String> {
    let is_cut =
        |it: &&Route| it.matching == Matching::Segments && it.path.ends_with(['.', '-', '_']);
    let path = &service.routes.iter().find(is_cut)?.path;
    Some(format!(
        "has a route {} that takes no longer names, since whole segments are matched; end it with `*`",
        quoted(path)
    ))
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
