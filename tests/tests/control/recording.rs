//! `run --record` and `simulate --trace`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use throttle::api::{Client, admission::Pool};
use throttle::demo::{Load, RunningLoad, Server, ServerSpec, ServiceTime};
use throttle_tests::{
    Daemon, Host, SERVER4, Testbed, binary, exclusive, stderr, stdout, succeed, wait_for,
    wait_until,
};

use crate::site::{API, CAPACITY, crowd};
use crate::traces;

fn start(host: &Host, config: &str, trace: &Path, more: &[&str]) -> Daemon {
    host.configure(config);
    host.start_command(host.run_command().arg("--record").arg(trace).args(more))
}

fn serve(bed: &Testbed, per_second: f64) -> (Server, RunningLoad) {
    let spec = ServerSpec::new(8080, 4, ServiceTime::millis(80));
    let server = Server::start(&bed.server, spec).unwrap();
    let streams = [
        crowd("/penguins", CAPACITY / 2.0, 0.0..2.0),
        crowd("/penguins", per_second, 2.0..600.0),
    ];
    let load = Load::new((SERVER4, 8080), streams).start(&bed.client);
    (server, load.unwrap())
}

#[track_caller]
fn wait_for_state(host: &Host, state: &str) -> Pool {
    wait_for(state, || {
        let report = Client::new(&host.run_dir()).ok()?.status().ok()?.admission;
        let pool = report.pool("api")?;
        (&*pool.reason.state == state).then(|| pool.clone())
    })
}

fn simulate(trace: &Path, more: &[&str]) -> Output {
    let mut command = Command::new(binary());
    command.args(["simulate", "--trace"]).arg(trace).args(more);
    command.output().unwrap()
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase} is not in:\n{text}");
    }
}

#[test]
fn a_surge_is_explained_and_replays_exactly_through_a_change_and_a_restart() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let (host, trace) = (&bed.server, bed.server.dir().join("trace"));
    let udp =
        format!("[[service]]\naddress = '{SERVER4}'\nport = 53\nprotocol = 'udp'\nprobe = 'none'");
    let daemon = start(
        host,
        &format!("{API}patience = '600ms'\n{udp}"),
        &trace,
        &[],
    );
    let _traffic = serve(&bed, 3.0 * CAPACITY);

    let pool = wait_for_state(host, "holding");
    assert!(pool.times.queue_ms.is_some() && pool.times.work_ms > Some(70.0));
    let cause = pool.cause.unwrap().message;
    assert_says(&cause, &["draining the first backlog", "accept 600 ms"]);
    assert_says(
        &host.throttle(&["events"]),
        &["began to refuse (draining", "load is "],
    );
    assert_says(&host.throttle(&["status"]), &["api: queue ", "load is "]);
    wait_until("the incident to name its cause", || {
        stdout(&host.try_throttle(&["incidents", "1"])).contains(&*cause)
    });
    let name = host.status()["admission"]["services"][1]["name"].clone();
    host.throttle(&["report", name.as_str().unwrap(), "20ms"]);
    host.throttle(&["restart"]);
    wait_for_state(host, "holding");
    host.throttle(&["set", "service.api.limit", "3"]);
    let changed = wait_for_state(host, "fixed");
    wait_until("a decision under the new limit", || {
        let offered = wait_for_state(host, "fixed").offered_per_second;
        offered.total_cmp(&changed.offered_per_second).is_ne()
    });
    daemon.stop();

    let said = succeed(
        Command::new(binary())
            .args(["simulate", "--trace"])
            .arg(&trace),
    );
    let story = [
        "port 8080",
        "port 53",
        &cause,
        "started again",
        "settings changed",
        "fixed at 3",
    ];
    assert_says(&said, &story);
    assert_eq!(
        said.matches("decisions are as recorded").count(),
        2,
        "{said}"
    );
    let text = succeed(Command::new("gzip").arg("-dc").arg(&trace));
    for private in ["penguins", "api", "198.18.", "198.19."] {
        assert!(!text.contains(private), "{private}");
    }
}

#[test]
fn a_full_recording_keeps_its_newest_part_and_that_replays() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let (host, trace) = (&bed.server, bed.server.dir().join("trace"));
    let config = format!("{API}limit = 40");
    let daemon = start(host, &config, &trace, &["--record-size", "20kB"]);
    let _traffic = serve(&bed, 3.0 * CAPACITY);
    let mut largest = 0;
    wait_until("the oldest part to go", || {
        let size = fs::metadata(&trace).unwrap().len();
        largest = size.max(largest);
        size < largest
    });
    host.throttle(&["set", "service.api.limit", "3"]);
    wait_until("the newest part to be written", || {
        stdout(&simulate(&trace, &[])).contains("fixed at 3")
    });
    daemon.stop();
    assert!(largest <= 20_000);
    let output = simulate(&trace, &[]);
    assert!(output.status.success(), "{}", stderr(&output));
    assert_says(
        &stdout(&output),
        &["the start is gone", "limits are as recorded"],
    );
}

#[test]
fn a_file_that_is_no_recording_is_left_alone_and_nothing_starts() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.configure(API);
    let notes = host.write("notes", "keep me");
    for (path, more, cause) in [
        (notes.clone(), "1MB", "is not a recording"),
        (host.dir().to_owned(), "1MB", "not a regular file"),
        (host.dir().join("no/trace"), "1MB", "No such file"),
        (host.dir().join("trace"), "1kB", "20kB"),
    ] {
        let output = host.try_run(&["--record", path.to_str().unwrap(), "--record-size", more]);
        assert!(!output.status.success());
        assert_says(&stderr(&output), &[cause]);
    }
    assert_says(&stderr(&simulate(&notes, &[])), &["not a recording"]);
    assert_eq!(fs::read_to_string(notes).unwrap(), "keep me");
}

#[test]
fn a_recording_that_cannot_be_written_warns_and_goes_on_when_it_can() {
    let bed = Testbed::new();
    let (host, folder) = (&bed.server, bed.server.dir().join("traces"));
    let (trace, away) = (folder.join("trace"), host.dir().join("away"));
    fs::create_dir(&folder).unwrap();
    let _daemon = start(host, API, &trace, &[]);
    fs::rename(&folder, away).unwrap();
    wait_until("the warning", || {
        host.throttle(&["events"]).contains("cannot record to")
    });
    assert_says(
        &stderr(&host.try_throttle(&["restart"])),
        &["the daemon stays"],
    );
    fs::create_dir(&folder).unwrap();
    wait_until("a replay", || simulate(&trace, &[]).status.success());
}

#[test]
fn a_cut_or_damaged_recording_gives_what_is_whole_and_names_the_fault() {
    let dir = tempfile::tempdir().unwrap();
    let (whole, trace) = (
        fs::read(traces::path("gunicorn-inferred")).unwrap(),
        dir.path().join("trace"),
    );
    let mut damaged = whole.clone();
    damaged[whole.len() / 2..][..8].fill(0xff);
    for (bytes, fault, shown) in [
        (&whole[..whole.len() - 20], "cut short", "draining"),
        (&damaged[..], "damaged", "entries are lost"),
        (&[][..], "empty", ""),
    ] {
        fs::write(&trace, bytes).unwrap();
        let output = simulate(&trace, &[]);
        assert!(!output.status.success());
        assert_says(&stderr(&output), &[fault]);
        assert_says(&stdout(&output), &[shown]);
    }
}

#[test]
fn every_tick_can_have_a_line() {
    let said = stdout(&simulate(
        &traces::path("gunicorn-inferred"),
        &["--every", "1ms"],
    ));
    // The verdict begins with a number too, once the controller has changed since the recording.
    let is_tick =
        |line: &&str| line.starts_with(char::is_numeric) && !line.contains("limits differ");
    let lines = said.lines().filter(is_tick);
    assert_eq!(
        lines.count(),
        traces::replay("gunicorn-inferred").ticks.len()
    );
    assert_says(&said, &["SECOND  IN FLIGHT  LIMIT"]);
}

#[test]
fn another_algorithm_is_shown_against_the_recorded_limits() {
    let dir = tempfile::tempdir().unwrap();
    let chart = dir.path().join("chart.svg");
    let more = ["--algorithm", "vegas", "--chart", chart.to_str().unwrap()];
    let said = stdout(&simulate(&traces::path("gunicorn-inferred"), &more));
    assert_says(
        &said,
        &[
            "vegas has set",
            "[recorded: open; no limit",
            "limits differ",
        ],
    );
    assert_says(
        &fs::read_to_string(chart).unwrap(),
        &["recorded", "replayed"],
    );
}
