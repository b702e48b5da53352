//! `reload`, SIGHUP and `set`.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::{io, thread};

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use throttle::demo::{Outcome, Stream};
use throttle_tests::{Testbed, client4, wait_until};

use crate::support::{
    API, api_service, assert_fails_with, burst, delivered, load, reaches, roomy_server, status,
};

#[test]
fn a_good_file_takes_hold_whole_and_a_bad_one_not_at_all() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = bed.start("block = [\"198.19.1.1\"]\n");
    let blocked = || [1, 2].map(|network| !reaches(&bed, client4(network, 1)));
    for (mistake, cause) in [
        ("[per_source]\npakets = \"10/s\"", "pakets"),
        ("interfaces = [\"srv0\", \"absent0\"]", "absent0"),
        ("group = \"no-such-group\"", "no-such-group"),
        ("block_files = [\"absent.txt\"]", "absent.txt"),
    ] {
        host.configure(&format!("block = [\"198.19.2.1\"]\n{mistake}\n"));
        assert_fails_with(&host.try_throttle(&["reload"]), cause);
        assert_eq!(blocked(), [true, false], "{mistake}");
    }
    daemon.signal(Signal::SIGHUP);
    wait_until("the log to say why", || {
        daemon.log().matches("absent.txt").count() >= 2
    });

    host.configure("block = [\"198.19.2.1\"]\n");
    daemon.signal(Signal::SIGHUP);
    wait_until("the new file to hold", || blocked() == [false, true]);
}

#[test]
fn a_reload_refills_no_bucket_and_breaks_no_connection() {
    const LIMIT: &str = "[[port_rule]]\nprotocol = \"udp\"\nport = 53\npackets = \"10/s\"\n\
        [[override]]\nsources = [\"198.19.1.1\"]\npackets = { rate = \"1/min\", burst = 5 }\n";
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start(&format!("{LIMIT}{API}limit = 500\n"));
    let _server = roomy_server(&bed, 20);
    assert_eq!(delivered(&bed, client4(1, 1), 20), 5);

    let steady = load(Stream::new(200.0, 0.0..1.5)).keep_alive();
    let running = steady.start(&bed.client).unwrap();
    // A service in front of the old one must not take over its counters.
    host.configure(&format!(
        "{LIMIT}[[service]]\nname = \"a\"\nport = 81\nprotocol = \"http\"\n{API}limit = 500\n"
    ));
    while !running.is_finished() {
        host.throttle(&["reload"]);
    }
    let results = running.finish().unwrap();
    assert_eq!(
        results.count(Outcome::OK),
        results.records.len(),
        "{results}"
    );
    assert_eq!(delivered(&bed, client4(1, 1), 20), 0);
    wait_until("every request to be counted", || {
        api_service(host).admitted == results.records.len() as u64
    });
}

/// Staging ends with writing the ids of new names. A pipe in that file's place, too small for
/// them, holds it up for as long as the test likes.
#[test]
fn the_control_loop_runs_on_while_a_large_policy_is_staged() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start(API);
    let mut config = API.to_owned();
    for number in 0..2000 {
        writeln!(config, "[[tenant]]\nname = '{number:0100}'").unwrap();
    }
    host.configure(&config);
    let pipe = host.run_dir().join("ids.json.new");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    thread::scope(|scope| {
        let reload = scope.spawn(|| host.try_throttle(&["reload"]));
        let mut ids = File::open(&pipe).unwrap();
        let last_round = || status(host).admission.tenants_read_at_ns;
        let held_up_at = last_round();
        wait_until("another round of ticks", || last_round() > held_up_at);
        assert!(!reload.is_finished());
        io::copy(&mut ids, &mut io::sink()).unwrap();
        assert_fails_with(&reload.join().unwrap(), "nothing was changed");
    });
    assert!(status(host).admission.tenants.is_empty());
    fs::remove_file(pipe).unwrap();
    host.throttle(&["reload"]);
    assert_eq!(status(host).admission.tenants.len(), 2000);
}

#[test]
fn a_setting_outlives_reloads_and_is_passed_over_once_it_no_longer_fits() {
    let bed = Testbed::new();
    let host = &bed.server;
    let daemon = bed.start(API);
    let _server = roomy_server(&bed, 300);
    assert_fails_with(
        &host.try_throttle(&["set", "service.api.limit", "-3"]),
        "-3",
    );
    assert_fails_with(
        &host.try_throttle(&["set", "service.web.limit", "3"]),
        "web",
    );
    assert_eq!(status(host).changes, 0);

    host.throttle(&["set", "service.api.limit", "2"]);
    host.throttle(&["reload"]);
    assert!(burst(&bed, client4(1, 1)).count(Outcome::BUSY) > 0);

    daemon.stop();
    let _daemon = bed.start("");
    assert!(host.throttle(&["status"]).contains("is passed over"));
    host.configure(API);
    host.throttle(&["reload"]);
    assert!(burst(&bed, client4(2, 1)).count(Outcome::BUSY) > 0);
}
