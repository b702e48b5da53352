//! Direct server return: requests come through a balancer that replies cannot pass.

use std::net::Ipv4Addr;

use throttle_tests::recipe::assert_sheds;
use throttle_tests::{Lan, Recipe, client4};

const VIRTUAL: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 80);

/// The client is also the router. Server 0 is the balancer, and server 1 the real one.
fn network() -> Lan {
    let lan = Lan::new(2);
    let balancer = &lan.servers[0];
    lan.client
        .ip(&format!("route add {VIRTUAL} via {}", Lan::address4(0)));
    balancer.sysctl("net.ipv4.ip_forward", "1");
    for scope in ["all", "srv0"] {
        balancer.sysctl(&format!("net.ipv4.conf.{scope}.send_redirects"), "0");
        balancer.sysctl(&format!("net.ipv4.conf.{scope}.rp_filter"), "0");
    }
    balancer.ip("route replace blackhole 198.19.0.0/16");
    lan
}

#[track_caller]
fn assert_refusals_arrive(lan: &Lan) {
    assert_sheds(&lan.client, (VIRTUAL, 8000), |it| {
        it.sources([client4(1, 1)])
    });
}

#[test]
fn refusals_take_the_way_of_the_servers_replies() {
    let (lan, recipe) = (network(), Recipe::titled("Direct server return"));
    lan.servers[0].ip(&format!("route add {VIRTUAL} via {}", Lan::address4(1)));
    let server = &lan.servers[1];
    recipe.prepare(server);
    let (_app, _daemon) = (Recipe::serve(server), recipe.start(server));
    assert_refusals_arrive(&lan);
}

#[test]
#[ignore = "the test on Linux 6.1 runs it, since that guest has the modules"]
fn refusals_bypass_an_ipip_or_gue_tunnel() {
    let (lan, recipe) = (network(), Recipe::titled("In IPIP or GUE"));
    let server = &lan.servers[1];
    recipe.prepare(server);
    let (_app, _daemon) = (Recipe::serve(server), recipe.start(server));
    for encapsulation in ["", "encap gue encap-sport auto encap-dport 6080"] {
        lan.servers[0].ip(&format!(
            "link add out0 up type ipip local {} remote {} {encapsulation}
             route add {VIRTUAL} dev out0",
            Lan::address4(0),
            Lan::address4(1)
        ));
        assert_refusals_arrive(&lan);
        lan.servers[0].ip("link delete out0");
    }
}
