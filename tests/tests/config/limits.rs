//! Each stated limit can be reached, and not passed.

use std::net::Ipv4Addr;

use throttle::policy::limits::{
    MAX_CONFIG_BYTES, MAX_INLINE_PREFIXES, MAX_ROUTES, MAX_SERVICES, MAX_TENANTS,
};
use throttle_tests::stderr;

use crate::{check, complaint};

#[track_caller]
fn assert_limit(most: usize, (before, after): (&str, &str), entry: fn(usize) -> String) {
    let config = |count| {
        format!(
            "{before}{}{after}",
            (1..=count).map(entry).collect::<String>()
        )
    };
    let output = check(config(most));
    assert!(output.status.success(), "{}", stderr(&output));
    let said = complaint(&check(config(most + 1)));
    assert!(said.contains(&format!("the most is {most}")), "{said}");
}

#[test]
fn tenants_services_routes_and_prefixes_go_up_to_their_limits() {
    assert_limit(MAX_TENANTS, ("", ""), |n| {
        format!("[[tenant]]\nname = 't{n}'\nkeys = 'k{n}'\n")
    });
    assert_limit(MAX_SERVICES, ("", ""), |n| {
        format!("[[service]]\nport = {n}\n")
    });
    assert_limit(MAX_ROUTES, ("[[service]]\nport = 80\n", ""), |n| {
        format!("[[service.route]]\npath = '/{n}'\n")
    });
    assert_limit(MAX_INLINE_PREFIXES, ("block = [", "]"), |n| {
        format!("'{}',", Ipv4Addr::from(n as u32))
    });
}

#[test]
fn a_config_goes_up_to_its_size() {
    assert!(check("#".repeat(MAX_CONFIG_BYTES)).status.success());
    assert!(complaint(&check("#".repeat(MAX_CONFIG_BYTES + 1))).contains("the most is 8 MiB"));
}
