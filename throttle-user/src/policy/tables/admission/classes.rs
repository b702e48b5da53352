//! Services and their routes, as classes of request.

use throttle_common::admission::layout::rules::{
    ClassRules, MAX_PATH_BYTES, RouteKey, method_id, strictness,
};

use super::{Ids, RoutePrefix, priority_number};
use crate::policy::{Limit, Matching, Policy, Route, Service};

pub fn unrouted(service: &Service, policy: &Policy, ids: &Ids) -> ClassRules {
    ClassRules {
        cost: 1,
        class: ids.services.id(&service.name),
        priority: priority_number(service.priority),
        off_at_level: level_number(service.off_at.as_deref(), policy),
        strictness: match (service.strict, policy.pool_of(service).limit) {
            (Some(is_strict), _) => stated_strictness(is_strict),
            (None, Limit::Fixed(_)) => strictness::ALWAYS,
            (None, Limit::Adaptive) => strictness::UNDER_QUOTA,
        },
        ..ClassRules::default()
    }
}

/// The worst of the service's classes in each respect.
pub fn unreadable(service: &Service, policy: &Policy, ids: &Ids) -> ClassRules {
    let classes = routes(service, policy, ids).map(|(_, class)| class);
    let charged = classes.filter(|class| class.exempt == 0);
    charged.fold(unrouted(service, policy, ids), |worst, class| ClassRules {
        cost: worst.cost.max(class.cost),
        priority: worst.priority.max(class.priority),
        off_at_level: earlier_level(worst.off_at_level, class.off_at_level),
        strictness: worst.strictness.max(class.strictness),
        ..worst
    })
}

pub fn routes(
    service: &Service,
    policy: &Policy,
    ids: &Ids,
) -> impl Iterator<Item = (RoutePrefix, ClassRules)> {
    let of_service = unrouted(service, policy, ids);
    // `/a` by segments and `/a/` have a key in common, which the longer must keep.
    let mut routes: Vec<_> = service.routes.iter().collect();
    routes.sort_by_cached_key(|route| route.matched_path().len());
    routes.into_iter().flat_map(move |route| {
        let path = route.matched_path();
        let own_level = level_number(route.off_at.as_deref(), policy);
        let class = ClassRules {
            cost: route.cost,
            class: ids.class(service, route),
            priority: route.priority.map_or(of_service.priority, priority_number),
            off_at_level: earlier_level(of_service.off_at_level, own_level),
            exempt: route.exempt.into(),
            strictness: route
                .strict
                .map_or(of_service.strictness, stated_strictness),
            path_bytes: path.len() as u16,
        };
        let starts = starts(route, path).into_iter();
        starts.map(move |start| (prefix(of_service.class, route, &start), class))
    })
}

/// What a request's path, with a zero at its end, may begin with to match.
fn starts(route: &Route, path: Vec<u8>) -> Vec<Vec<u8>> {
    match route.matching {
        Matching::Segments if !path.ends_with(b"/") => {
            [b"/", b"\0"].map(|end| [&path[..], end].concat()).into()
        }
        _ => vec![path],
    }
}

fn prefix(service: u16, route: &Route, path: &[u8]) -> RoutePrefix {
    let mut key = RouteKey {
        half: 0,
        service,
        method: method_id(route.method.as_deref().unwrap_or_default().as_bytes()),
        path: [0; MAX_PATH_BYTES],
    };
    key.path[..path.len()].copy_from_slice(path);
    let bits = RouteKey::prefix_bits(path.len() as u32);
    RoutePrefix { bits, key }
}

fn stated_strictness(is_strict: bool) -> u8 {
    if is_strict {
        strictness::ALWAYS
    } else {
        strictness::NEVER
    }
}

/// 0 is never.
fn level_number(name: Option<&str>, policy: &Policy) -> u8 {
    let index = name.and_then(|name| policy.level_index(name));
    index.map_or(0, |index| index as u8 + 1)
}

fn earlier_level(a: u8, b: u8) -> u8 {
    if a == 0 || b == 0 { a.max(b) } else { a.min(b) }
}
