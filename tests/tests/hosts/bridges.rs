//! A host whose uplink is a bridge.

use throttle::kernel::Mode;
use throttle_tests::{CLIENT4, Host, SERVER4, Testbed, wait_until};

use crate::support::{
    PORT, assert_judged_once, assert_protected, modes, on, publish, serve, status,
};

/// `srv0` is the only port of `br0`.
fn bridged() -> Testbed {
    let bed = Testbed::new();
    bed.server.ip(&format!(
        "address flush dev srv0
         link add br0 up type bridge
         link set srv0 master br0
         address add {SERVER4}/24 dev br0
         route add 198.19.0.0/16 via {CLIENT4}"
    ));
    bed
}

#[test]
fn a_bridge_has_the_gate_at_tc() {
    let bed = bridged();
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&on(&["br0"])));
    let (mode, reason) = modes(&bed.server).remove(0);
    assert!(
        mode == Mode::Tc && reason.contains("no native XDP"),
        "{reason}"
    );
    assert_protected(&bed);
}

#[test]
fn a_bridge_and_its_port_judge_each_request_once() {
    let bed = bridged();
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&on(&["br0", "srv0"])));
    let are = |expected: [Mode; 2]| modes(&bed.server).iter().map(|it| it.0).eq(expected);
    assert!(are([Mode::Covered, Mode::Xdp]));
    assert_judged_once(&bed, (SERVER4, PORT));

    // The named port no longer carries all of the bridge's traffic.
    bed.server
        .ip("link add srv1 master br0 type veth peer name unused0");
    wait_until("the programs to move", || are([Mode::Tc, Mode::Covered]));
    bed.server
        .ip(&format!("neighbour flush dev br0 to {CLIENT4}"));
    bed.client.ip("neighbour flush dev cli0");
    assert_judged_once(&bed, (SERVER4, PORT));
    assert_protected(&bed);
}

#[test]
fn a_port_published_on_a_bridge_brings_a_warning_whose_advice_protects_it() {
    let (bed, container) = (bridged(), Host::new());
    bed.server.sysctl("net.bridge.bridge-nf-call-iptables", "1");
    publish(&bed.server, &container);
    let (_server, _daemon) = (serve(&container, 80), bed.start(&on(&["br0"])));
    let warnings = || status(&bed.server).warnings.join("\n");
    assert!(warnings().contains("name its port srv0"), "{}", warnings());

    bed.server.configure(&on(&["srv0"]));
    bed.server.throttle(&["reload"]);
    assert!(!warnings().contains("DNAT"), "{}", warnings());
    assert_protected(&bed);
}
