//! Every kind of device and path gets the same protection.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::thread;

use throttle::kernel::Mode;
use throttle_tests::{CLIENT4, Host, SERVER4, Testbed, stderr, wait_until};

use crate::support::{
    Inbox, POLICY, PORT, assert_protected, assert_unprotected, modes, on, publish, refuses_a_burst,
    rival_xdp, serve, status,
};

#[track_caller]
fn assert_gate_is_at_tc(host: &Host, because: &str) {
    let (mode, reason) = modes(host).remove(0);
    assert_eq!(mode, Mode::Tc);
    assert!(reason.contains(because), "{reason}");
    assert!(host.throttle(&["status"]).contains(because));
}

#[test]
fn jumbo_frames_are_gated_in_xdp() {
    let bed = Testbed::new();
    bed.client.ip("link set cli0 mtu 9000");
    bed.server.ip("link set srv0 mtu 9000");
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(POLICY));

    assert_eq!(modes(&bed.server), [(Mode::Xdp, String::new())]);
    assert_eq!(Inbox::open(&bed.server).leaked(&bed.client, 8900), 0);
    assert_protected(&bed);
}

#[test]
fn another_xdp_program_is_left_alone_and_its_place_taken_once_it_is_gone() {
    let bed = Testbed::new();
    let rival = rival_xdp(&bed.server, "srv0");
    let (_server, daemon) = (serve(&bed.server, PORT), bed.start(POLICY));

    assert_gate_is_at_tc(&bed.server, "another program owns XDP");
    assert_protected(&bed);
    assert!(bed.server.ip("link show srv0").contains("xdp"));

    drop(rival);
    daemon.crash();
    // A child that another test is starting may hold a copy of the link for a moment.
    wait_until("the rival to go", || {
        !bed.server.ip("link show srv0").contains("xdp")
    });
    let _daemon = bed.start(POLICY);
    assert_eq!(modes(&bed.server)[0].0, Mode::Xdp);
    assert_protected(&bed);
}

fn open_tun(host: &Host) -> File {
    host.enter(|| {
        let tun = File::options()
            .read(true)
            .write(true)
            .open("/dev/net/tun")
            .unwrap();
        // An `ifreq`: the name, then the flags.
        let mut request = [0u8; size_of::<libc::ifreq>()];
        request[..4].copy_from_slice(b"tun0");
        let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as u16;
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
        // SAFETY: the buffer has the size of the structure that this request takes.
        let result = unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
        assert_eq!(result, 0, "cannot make a tun device");
        tun
    })
}

/// Ends when the device is deleted.
fn relay(from: &File, to: &File) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut packet = [0; 2048];
        while let Ok(length) = from.read(&mut packet) {
            to.write_all(&packet[..length]).ok();
        }
    });
}

#[test]
fn a_device_with_no_ethernet_header_is_protected() {
    let bed = Testbed {
        client: Host::new(),
        server: Host::new(),
    };
    let (near, far) = (open_tun(&bed.client), open_tun(&bed.server));
    for (host, address) in [(&bed.client, CLIENT4), (&bed.server, SERVER4)] {
        host.ip(&format!(
            "address add {address}/24 dev tun0\nlink set tun0 up"
        ));
    }
    bed.client.ip("route add local 198.19.0.0/16 dev lo");
    bed.server.ip("route add 198.19.0.0/16 dev tun0");
    relay(&near, &far);
    relay(&far, &near);
    let (_server, daemon) = (serve(&bed.server, PORT), bed.start(&on(&["tun0"])));

    assert_gate_is_at_tc(&bed.server, "no Ethernet header");
    assert_protected(&bed);
    daemon.stop();
    for host in [&bed.client, &bed.server] {
        host.ip("link delete tun0");
    }
}

#[track_caller]
fn wait_until_no_slot_is_held(host: &Host) {
    wait_until("every slot to be freed", || {
        let admission = status(host).admission;
        admission.services[0].admitted > 0 && admission.pools[0].in_flight == 0
    });
}

#[test]
fn replies_may_leave_by_another_interface() {
    let bed = Testbed::new();
    bed.client.connect("cli1", &bed.server, "srv1");
    for (host, device, number) in [(&bed.client, "cli", 2), (&bed.server, "srv", 1)] {
        for scope in ["all", &format!("{device}0"), &format!("{device}1")] {
            host.sysctl(&format!("net.ipv4.conf.{scope}.rp_filter"), "0");
        }
        host.ip(&format!("address add 198.18.1.{number}/24 dev {device}1"));
    }
    bed.server
        .ip(&format!("route add {CLIENT4} via 198.18.1.2"));
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&on(&["srv0", "srv1"])));

    assert_protected(&bed);
    wait_until_no_slot_is_held(&bed.server);
    wait_until("a latency", || {
        refuses_a_burst(&bed.client, (SERVER4, PORT));
        status(&bed.server).admission.pools[0].latency_ms.is_some()
    });
}

#[test]
fn a_port_published_by_dnat_is_protected_on_the_outer_interface() {
    let (bed, container) = (Testbed::new(), Host::new());
    publish(&bed.server, &container);
    let (_server, _daemon) = (serve(&container, 80), bed.start(POLICY));

    assert_protected(&bed);
    wait_until_no_slot_is_held(&bed.server);
}

#[test]
fn an_interface_that_returns_is_attached_again() {
    let bed = Testbed::new();
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(POLICY));

    bed.server.ip("link delete srv0");
    wait_until("the loss to show", || {
        modes(&bed.server)[0].0 == Mode::Missing
    });
    assert!(!bed.server.try_throttle(&["status"]).status.success());

    bed.plug_in();
    wait_until("the return to show", || {
        modes(&bed.server)[0].0 == Mode::Xdp
    });
    assert_protected(&bed);
}

#[test]
fn a_reload_moves_the_programs_unless_it_names_an_unknown_interface() {
    let bed = Testbed::new();
    bed.client.connect("cli1", &bed.server, "srv1");
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&on(&["srv1"])));
    assert_unprotected(&bed);

    bed.server.configure(&on(&["srv0", "srv9"]));
    assert!(stderr(&bed.server.try_throttle(&["reload"])).contains("srv9"));
    assert_unprotected(&bed);

    bed.server.configure(&on(&["srv0"]));
    bed.server.throttle(&["reload"]);
    assert_protected(&bed);
    assert!(!bed.server.ip("link show srv1").contains("xdp"));
}

#[test]
fn an_interface_that_is_late_brings_a_warning_until_it_is_attached() {
    let bed = Testbed::new();
    bed.server.ip("link delete srv0");
    bed.server.configure(&on(&["srv0"]));
    assert!(stderr(&bed.server.run_command().output().unwrap()).contains("no interface \"srv0\""));

    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&on(&["lo", "srv0"])));
    let is_warned = || {
        status(&bed.server)
            .warnings
            .join("\n")
            .contains("srv0 is not protected")
    };
    assert!(is_warned());
    bed.server.throttle(&["reload"]);
    bed.plug_in();
    wait_until("the warning to go", || !is_warned());
    assert_protected(&bed);
}

#[test]
fn the_config_moves_the_gate_between_xdp_and_tc() {
    let bed = Testbed::new();
    let at_tc = format!("gate = \"tc\"\n{POLICY}");
    let (_server, _daemon) = (serve(&bed.server, PORT), bed.start(&at_tc));
    assert_gate_is_at_tc(&bed.server, "gate = \"tc\"");
    for (config, is_in_xdp) in [(&*at_tc, false), (POLICY, true), (&*at_tc, false)] {
        bed.server.configure(config);
        bed.server.throttle(&["reload"]);
        assert_eq!(bed.server.ip("link show srv0").contains("xdp"), is_in_xdp);
        assert_protected(&bed);
    }

    let _rival = rival_xdp(&bed.server, "srv0");
    bed.server.configure(&format!("gate = \"xdp\"\n{POLICY}"));
    bed.server.throttle(&["reload"]);
    assert!(
        status(&bed.server)
            .warnings
            .join("\n")
            .contains("another program owns XDP")
    );
}
