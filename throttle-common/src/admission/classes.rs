//! Finds a request's route among those configured, and its class among those learned.

use super::layout::classes::{CLASSES_PER_SERVICE, Class, REQUESTS_TO_SHOW, first_class};
use super::layout::rules::{RouteKey, ServiceRules};
use super::memory::Maps;
use super::protocol::{Classified, GET, HEAD, Path, Shape};
use crate::hash::SPREAD;

/// The shapes under one first segment can fill only this many entries, so that a family such as
/// `/users/NAME` leaves room for others.
const ENTRIES_PER_FAMILY: u64 = 40;
const PROBES: u64 = 8;

/// A shape keeps its entry for longer with each request, so that those of a scanner soon make room
/// and a health check every half minute does not.
const KEPT_AT_FIRST_NS: u64 = 10_000_000_000;
const KEPT_PER_REQUEST_NS: u64 = 30_000_000_000;
const KEPT_AT_MOST_NS: u64 = 600_000_000_000;

/// A shape that finds no room so often in a row takes the entry of a rare one. A flood of paths that
/// all differ takes none. A power of two.
const MISSES_TO_DISPLACE: u64 = 8;

/// Whose request it is.
pub struct Query<'a> {
    pub rules: &'a ServiceRules,
    pub now_ns: u64,
    pub half: u16,
    pub service: u16,
    pub method: u32,
}

#[inline(always)]
pub fn classify(maps: &impl Maps, query: &Query, path: &mut Path, class: &mut Classified) {
    let has_routes = query.rules.has_routes != 0;
    class.learned = first_class(query.service);
    let Some(length) = path.readable_length() else {
        (class.rules, class.is_unrouted) = (query.rules.unreadable, has_routes);
        return;
    };
    (class.rules, class.is_unrouted) = (query.rules.unrouted, false);
    if has_routes {
        path.query.prefix_bits = RouteKey::prefix_bits(length);
        (path.query.key.half, path.query.key.service) = (query.half, query.service);
        // The longest path wins, and then the more exact method. Servers run a `GET` for a `HEAD`.
        match_route(maps, 0, path, class);
        if query.method == HEAD {
            match_route(maps, GET, path, class);
        }
        match_route(maps, query.method, path, class);
    }
    path.shape.merge_assets();
    let mut entry = learn(maps, query, &mut path.shape);
    if entry == 0 {
        path.shape.widen();
        entry = learn(maps, query, &mut path.shape);
    }
    class.learned = class.learned.wrapping_add(entry);
}

#[inline(never)]
fn match_route(maps: &impl Maps, method: u32, path: &mut Path, class: &mut Classified) -> bool {
    path.query.key.method = method;
    let better = (maps.route(&path.query)).filter(|it| it.path_bytes >= class.rules.path_bytes);
    better.is_some_and(|route| {
        class.rules = *route;
        true
    })
}

/// The shape's entry among its service's; 0 if there is no room.
#[inline(never)]
fn learn(maps: &impl Maps, query: &Query, shape: &mut Shape) -> u16 {
    let key = (shape.hash() ^ u64::from(query.method)).wrapping_mul(SPREAD) | 1;
    let family = shape.family_hash();
    let entry_at = |probe: u64| {
        let member = ((key >> 40) + probe) % ENTRIES_PER_FAMILY;
        let mixed = (family ^ member).wrapping_mul(SPREAD);
        let place = (mixed ^ mixed >> 32).wrapping_mul(SPREAD) >> 40;
        1 + (place % (CLASSES_PER_SERVICE as u64 - 1)) as u16
    };
    let class_at =
        |entry: u16| maps.class(u32::from(first_class(query.service)) + u32::from(entry));

    // The time of the stalest entry, with its probe in the lowest bits.
    let mut stalest = u64::MAX;
    for probe in 0..PROBES {
        let Some(class) = class_at(entry_at(probe)) else {
            return 0;
        };
        let kept_until_ns = class.kept_until_ns.load();
        if class.key.load() == key {
            let longer_ns = kept_until_ns.max(query.now_ns) + KEPT_PER_REQUEST_NS;
            if longer_ns < query.now_ns + KEPT_AT_MOST_NS {
                class.kept_until_ns.store(longer_ns);
            }
            if class.requests.load() < REQUESTS_TO_SHOW {
                class.requests.add_unlocked(1);
            }
            return entry_at(probe);
        }
        stalest = stalest.min(kept_until_ns / PROBES * PROBES + probe);
    }
    let entry = entry_at(stalest % PROBES);
    match class_at(entry) {
        Some(class) if take_over(class, key, query, shape) => entry,
        _ => 0,
    }
}

/// Counts a miss of `key` against the entry. Plain stores: CPUs that race lose one.
#[inline(always)]
fn displaces(class: &Class, key: u64) -> bool {
    if class.requests.load() >= REQUESTS_TO_SHOW {
        return false;
    }
    let (rival, first) = (class.rival.load(), key & !(MISSES_TO_DISPLACE - 1));
    let misses = if rival ^ first < MISSES_TO_DISPLACE {
        rival ^ first
    } else {
        0
    } + 1;
    class.rival.store(first | (misses % MISSES_TO_DISPLACE));
    misses == MISSES_TO_DISPLACE
}

#[inline(always)]
fn take_over(class: &Class, key: u64, query: &Query, shape: &mut Shape) -> bool {
    let (old_ns, new_ns) = (class.kept_until_ns.load(), query.now_ns + KEPT_AT_FIRST_NS);
    if (old_ns > query.now_ns && !displaces(class, key))
        || class
            .kept_until_ns
            .compare_exchange(old_ns, new_ns)
            .is_err()
    {
        return false;
    }
    // First, so that the new shape is never shown on the strength of the old one's requests.
    class.requests.store(1);
    class.clients.store(0);
    class.rival.store(0);
    class.treatment.store(0);
    class.work_milli.store(0);
    class.lease_ns.store(0);
    class.method.store(query.method.into());
    for (word, text) in class.shape.iter().zip(shape.text()) {
        word.store(*text);
    }
    // Last, so that the daemon reads a new key's name whole.
    class.key.store(key);
    true
}
