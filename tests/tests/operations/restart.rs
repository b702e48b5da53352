//! `restart`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use throttle::demo::{Outcome, Stream};
use throttle_tests::{Testbed, binary, client4, exclusive, succeed};

use crate::support::{API, assert_fails_with, load, reaches, roomy_server, status};

/// Replaces `path` with a new file, as a package manager does.
fn install(source: &Path, path: &Path) {
    succeed(Command::new("install").arg(source).arg(path));
}

#[test]
fn the_installed_binary_takes_over_under_load_only_if_it_can_start() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let host = &bed.server;
    let installed = host.dir().join("throttle");
    install(&binary(), &installed);
    let config = format!("block = [\"198.19.9.9\"]\n{API}limit = 4\n");
    host.configure(&config);
    let daemon = host.start_command(host.command(&installed).args(host.run_command().get_args()));
    let started = status(host).started;

    host.configure("nonsense = 1");
    assert_fails_with(&host.try_throttle(&["restart"]), "nonsense");
    host.configure(&config);
    install(&host.write("broken", "#!/bin/sh\nexit 3\n"), &installed);
    assert_fails_with(&host.try_throttle(&["restart"]), "would not start");
    assert_eq!(status(host).started, started);

    install(&binary(), &installed);
    let server = roomy_server(&bed, 20);
    let crowd = (1..=100).map(|network| client4(network, 1));
    let surge = load(Stream::new(400.0, 0.0..4.0).sources(crowd)).keep_alive();
    let running = surge.start(&bed.client).unwrap();
    std::thread::scope(|scope| {
        let restart = scope.spawn(|| host.throttle(&["restart"]));
        while !restart.is_finished() {
            assert!(!reaches(&bed, client4(9, 9)));
        }
    });
    let results = running.finish().unwrap();
    let (answered, refused) = (results.count(Outcome::OK), results.count(Outcome::BUSY));
    assert!(
        refused > 0 && answered + refused == results.records.len(),
        "{results}"
    );
    assert_eq!(server.requests_read(), answered as u64);
    assert!(server.peak_concurrency() <= 4);

    let running_file = fs::metadata(format!("/proc/{}/exe", daemon.id())).unwrap();
    assert_eq!(running_file.ino(), fs::metadata(installed).unwrap().ino());
    assert_ne!(status(host).started, started);
}
