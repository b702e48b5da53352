use std::net::IpAddr;

use super::*;
use crate::policy::{Level, Pool, Route};

fn compiled(policy: &Policy) -> (Ids, Tables) {
    let ids = Ids::default().assigned(policy);
    let tables = compile(policy, &ids, Key([1, 2, 3, 4]));
    (ids, tables)
}

fn tenant(name: &str, source: &str) -> Tenant {
    Tenant {
        name: name.into(),
        sources: vec![source.parse().unwrap()],
        ..Tenant::default()
    }
}

/// The longest match, as the kernel finds it.
fn origin(tables: &Tables, address: &str) -> (u16, bool) {
    let address = Address::from(address.parse::<IpAddr>().unwrap());
    let longest = (0..=128).rev().find_map(|bits| {
        tables.origins.get(&OriginPrefix {
            bits: OriginKey::prefix_bits(bits),
            key: OriginKey {
                half: 0,
                address: address.masked(bits).octets(),
            },
        })
    });
    longest.map_or((0, false), |found| (found.tenant, found.proxy != 0))
}

fn with_routes(routes: Vec<Route>) -> Policy {
    let level = |name: &str| Level {
        name: name.into(),
        enter: 1.0,
        leave: 0.5,
        hold: std::time::Duration::ZERO,
    };
    Policy {
        pools: vec![Pool::default()],
        services: vec![Service {
            routes,
            ..Service::default()
        }],
        levels: vec![level("busy"), level("dire")],
        ..Policy::default()
    }
}

fn route(path: &str) -> Route {
    Route {
        name: path.into(),
        path: path.into(),
        ..Route::default()
    }
}

#[test]
fn a_narrow_prefix_repeats_what_wider_ones_say() {
    let (ids, tables) = compiled(&Policy {
        tenants: vec![
            tenant("wide", "10.0.0.0/8"),
            tenant("narrow", "10.1.2.0/24"),
        ],
        proxies: vec!["10.1.0.0/16".parse().unwrap()],
        ..Policy::default()
    });
    let id = |name| ids.tenants.id(name);
    assert_eq!(origin(&tables, "10.9.9.9"), (id("wide"), false));
    assert_eq!(origin(&tables, "10.1.9.9"), (id("wide"), true));
    assert_eq!(origin(&tables, "10.1.2.9"), (id("narrow"), true));
    assert_eq!(origin(&tables, "11.0.0.0"), (0, false));
}

#[test]
fn all_of_ipv6_holds_no_ipv4_address() {
    let (ids, tables) = compiled(&Policy {
        tenants: vec![tenant("six", "::/0")],
        proxies: vec!["10.0.0.0/8".parse().unwrap()],
        ..Policy::default()
    });
    assert_eq!(
        origin(&tables, "2001:db8::1"),
        (ids.tenants.id("six"), false)
    );
    assert_eq!(origin(&tables, "192.0.2.1"), (0, false));
    assert_eq!(origin(&tables, "10.0.0.1"), (0, true));
}

#[test]
fn an_unreadable_request_is_the_worst_class_in_each_respect() {
    let (_, tables) = compiled(&with_routes(vec![
        Route {
            cost: 10,
            off_at: Some("dire".into()),
            ..route("/write")
        },
        Route {
            priority: Some(Priority::Low),
            off_at: Some("busy".into()),
            ..route("/extra")
        },
        Route {
            exempt: true,
            cost: 99,
            ..route("/health")
        },
    ]));
    let worst = tables.services[0].1.unreadable;
    assert_eq!(
        (worst.cost, worst.priority, worst.off_at_level, worst.exempt),
        (10, priority::LOW, 1, 0)
    );
}

#[test]
fn a_path_is_stored_as_requests_are_read() {
    let (_, tables) = compiled(&with_routes(vec![route("//caf%C3%a9%2F/100%")]));
    let (prefix, class) = tables.routes.iter().next().unwrap();
    let path = &prefix.key.path[..class.path_bytes.into()];
    assert_eq!(path, "/café/100%".as_bytes());
}
