//! `throttle demo`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::Signal;
use throttle_tests::{Host, Process};

/// A demo whose temporary files go in `host`'s directory, and the lines that it prints.
fn start(host: &Host) -> (Process, impl Iterator<Item = String> + use<>) {
    let mut command = host.throttle_command(&["demo"]);
    // With no PATH, since the demo needs no other program.
    command.env("TMPDIR", host.dir()).env("PATH", "");
    let mut demo = Process::spawn(command.stdout(Stdio::piped()));
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    (demo, lines.map(Result::unwrap))
}

fn files_in(host: &Host) -> usize {
    fs::read_dir(host.dir()).unwrap().count()
}

#[test]
fn the_demo_shows_protection_and_leaves_nothing_behind_even_after_ctrl_c() {
    // Side by side, since each takes a while to reach its daemon.
    let hosts = [Host::new(), Host::new()];
    let [(mut whole, whole_output), (mut interrupted, mut output)] = hosts.each_ref().map(start);

    output.find(|line| line.starts_with("With ")).unwrap();
    output.find(|line| line.contains("offered/s")).unwrap();
    let children = format!("/proc/{0}/task/{0}/children", interrupted.id());
    let daemon = format!("/proc/{}", fs::read_to_string(children).unwrap().trim());
    assert_eq!(files_in(&hosts[1]), 1);
    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.wait_for_exit().code(), Some(130));
    assert!(!Path::new(&daemon).exists());

    let printed: Vec<_> = whole_output.collect();
    assert!(whole.wait_for_exit().success());
    let goodput = printed.iter().find_map(|it| it.strip_prefix("  goodput"));
    let goodput = goodput.unwrap().split_whitespace();
    let goodput: Vec<u32> = goodput
        .map(|it| it.trim_end_matches("/s").parse().unwrap())
        .collect();
    assert!(goodput[0] < 40 && goodput[1] > 240, "{printed:#?}");
    assert_eq!(hosts.each_ref().map(files_in), [0, 0]);
}
