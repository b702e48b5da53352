//! Which tenant a request belongs to.

use throttle_tests::client4;

use crate::site::{API, Site};

const KEY: &str = "k3y-that-must-stay-secret";

#[test]
fn a_key_names_its_tenant_in_any_spelling_of_the_header_and_is_never_shown() {
    let site = Site::idle(&format!(
        "{API}tenant_header = 'X-Api-Key'\n[[tenant]]\nname = 'acme'\nkeys = ['{KEY}']"
    ));
    let wrong_case = KEY.to_uppercase();
    for headers in [
        format!("X-Api-Key: {KEY}\r\n"),
        format!("Host: a\r\nx-api-key:{KEY} \r\n"),
        format!("X-API-KEY: \t{KEY}\r\n"),
        format!("X-Api-Key: {wrong_case}\r\n"),
        format!("Not-X-Api-Key: {KEY}\r\n"),
    ] {
        assert_eq!(site.get(client4(1, 1), "/", &headers).status, 200);
    }
    assert_eq!(site.tenant("acme").admitted_cost, 3);

    let commands = [
        &["status", "--json"][..],
        &["events"],
        &["explain", "198.19.1.1"],
    ];
    let shown = commands.map(|args| site.bed.server.throttle(args)).concat() + &site.daemon.log();
    assert!(!shown.contains(KEY));
}

#[test]
fn a_host_names_its_tenant() {
    let site = Site::idle(&format!(
        "{API}tenant_header = 'Host'\n[[tenant]]\nname = 'shop'\nhosts = ['shop.example']"
    ));
    for host in ["shop.example", "SHOP.Example.:8080", "shop.example.org"] {
        site.get(client4(1, 1), "/", &format!("Host: {host}\r\n"));
    }
    assert_eq!(site.tenant("shop").admitted_cost, 2);
}

#[test]
fn only_a_listed_proxy_and_only_its_own_entry_in_forwarded_for_is_believed() {
    let site = Site::idle(&format!(
        "proxies = ['198.19.9.1']\n{API}tenant_header = 'X-Forwarded-For'
         [[tenant]]\nname = 'gold'\nsources = ['192.0.2.0/24']"
    ));
    let (proxy, stranger) = (client4(9, 1), client4(9, 2));
    for (source, chain, so_far) in [
        (proxy, "192.0.2.7", 1),
        (stranger, "192.0.2.7", 1),
        (proxy, "192.0.2.7, 203.0.113.5", 1),
        (proxy, "203.0.113.5, 192.0.2.7", 2),
    ] {
        site.get(source, "/", &format!("x-forwarded-FOR: {chain}\r\n"));
        assert_eq!(
            site.tenant("gold").admitted_cost,
            so_far,
            "{source}: {chain}"
        );
    }
}

#[test]
fn padding_a_request_past_what_the_kernel_reads_is_counted_and_gains_nothing() {
    let site = Site::idle(&format!(
        "{API}tenant_header = 'X-Api-Key'
         [[tenant]]\nname = 'free'\nkeys = ['{KEY}']\nrequests = {{ rate = '1/h', burst = 1 }}"
    ));
    let ask = |padding: usize| {
        let headers = format!("Cookie: {}\r\nX-Api-Key: {KEY}\r\n", "x".repeat(padding));
        site.get(client4(1, 1), "/", &headers).status
    };
    assert_eq!([ask(1), ask(1)], [200, 429]);
    for padding in [500, 1200, 4000, 7000] {
        assert_eq!(ask(padding), 429, "with {padding} bytes of padding");
    }
}
