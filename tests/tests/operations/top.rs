//! `throttle top`, in a real terminal.

use throttle::demo::Stream;
use throttle_tests::{Host, Process, Testbed, binary, client4, require, stdout, wait_until};

use crate::support::{API, assert_fails_with, load, roomy_server};

fn tmux(host: &Host) -> std::process::Command {
    let mut tmux = host.command(require("tmux", "tmux"));
    tmux.args(["-u", "-f", "/dev/null", "-S"])
        .arg(host.dir().join("tmux.sock"));
    tmux
}

#[track_caller]
fn wait_for_screen(host: &Host, words: &[&str]) {
    wait_until(&format!("the screen to show {words:?}"), || {
        let screen = stdout(&tmux(host).args(["capture-pane", "-p"]).output().unwrap());
        words.iter().all(|word| screen.contains(word))
    });
}

#[test]
fn top_shows_an_overload_outlives_the_daemon_and_quits() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _server = roomy_server(&bed, 100);
    let config = format!("{API}limit = 2\n[[tenant]]\nname = 'gold'\nsources = ['198.19.1.0/24']");
    let daemon = bed.start(&config);
    assert_fails_with(&host.try_throttle(&["top"]), "needs a terminal");
    let stream = Stream::new(60.0, 0.0..600.0).sources([client4(1, 7)]);
    let _load = load(stream).start(&bed.client).unwrap();

    let _terminal = Process::spawn(tmux(host).arg("-D"));
    wait_until("tmux to listen", || host.dir().join("tmux.sock").exists());
    let script = r#""$0" --run-dir "$1" top; echo "exit $?"; sleep 60"#;
    let mut session = tmux(host);
    session.args(["new-session", "-d", "-x120", "-y30", "sh", "-c", script]);
    throttle_tests::succeed(session.arg(binary()).arg(host.run_dir()));
    let overload = [
        "shedding",
        "protected",
        "the limit is fixed at 2",
        "limit, in flight",
        "REQUESTS/s",
        "198.19.1.7",
        "gold",
    ];
    wait_for_screen(host, &overload);

    daemon.crash();
    wait_for_screen(host, &["no daemon is running"]);
    let _daemon = bed.start(&format!("dry_run = true\n{config}"));
    wait_for_screen(host, &["DRY RUN"]);
    throttle_tests::succeed(tmux(host).args(["send-keys", "q"]));
    wait_for_screen(host, &["exit 0"]);
}
