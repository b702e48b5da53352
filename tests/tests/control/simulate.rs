//! `throttle simulate`.

use std::{
    fs,
    process::{Command, Output},
};

use tempfile::TempDir;
use throttle_tests::{binary, stderr, stdout};

fn simulate(directory: &TempDir, arguments: &str) -> Output {
    let mut command = Command::new(binary());
    command
        .current_dir(directory)
        .arg("simulate")
        .args(arguments.split_whitespace())
        .output()
        .unwrap()
}

fn replay(algorithm: &str, samples: &str) -> Output {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("samples.csv"), samples).unwrap();
    simulate(
        &directory,
        &format!("--algorithm {algorithm} --samples samples.csv"),
    )
}

#[test]
fn each_sample_is_printed_with_the_limit_after_it() {
    let output = replay(
        "vegas",
        "\u{feff}Latency_us;in_flight;dropped\r\n8000;20;0\r\n\r\n8000;20;0\r\n9000;20;1\r\n",
    );
    assert_eq!(
        stdout(&output),
        "latency_us,in_flight,dropped,limit\n8000,20,0,20\n8000,20,0,26\n9000,20,1,25\n"
    );
}

#[test]
fn auto_is_open_on_calm_samples_and_engages_on_a_growing_queue() {
    let calm = (0..500).map(|_| "20000,4,0\n".to_owned());
    // The wait passes the patience halfway.
    let queued = (8..800).map(|in_flight| format!("{},{in_flight},0\n", 2500 * in_flight));
    let samples = format!(
        "latency_us,in_flight,dropped\n{}",
        calm.chain(queued).collect::<String>()
    );
    let printed = stdout(&replay("auto", &samples));
    let limits: Vec<u32> = printed
        .lines()
        .skip(1)
        .map(|line| line.rsplit(',').next().unwrap().parse().unwrap())
        .collect();
    assert!(limits[..500].iter().all(|&limit| limit == 65_536));
    assert!((8..=14).contains(limits.last().unwrap()), "{limits:?}");
}

#[test]
fn a_bad_sample_gives_its_line_and_no_output() {
    let output = replay("aimd", "latency_us,in_flight,dropped\n100,1,0\nfast,1,0\n");
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(
        stderr(&output).contains("samples.csv: line 3: latency_us is \"fast\""),
        "{}",
        stderr(&output)
    );
}

#[test]
fn a_workload_gives_a_table_and_a_chart() {
    let directory = TempDir::new().unwrap();
    let printed = stdout(&simulate(
        &directory,
        "--stage 2s,0.5x --stage 2s,3x --stage 6s,1200/s --chart out.svg",
    ));
    let (_, last_stage) = printed
        .split_once("4.0 s to 10.0 s: 1200/s offered, capacity 400/s")
        .unwrap();
    let goodput = |name| -> f64 {
        let line = last_stage
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        line.split_once("/s").unwrap().0.trim().parse().unwrap()
    };
    assert!(
        goodput("auto") > 390.0 && goodput("no limit") < 10.0,
        "{printed}"
    );

    let chart = fs::read_to_string(directory.path().join("out.svg")).unwrap();
    for part in [
        "<svg",
        "<polyline",
        "limit",
        "goodput",
        "latency",
        "gradient2",
        "vegas",
        "aimd",
    ] {
        assert!(chart.contains(part), "the chart lacks {part}");
    }
}

#[test]
fn a_bad_workload_is_refused_with_its_cause() {
    let directory = TempDir::new().unwrap();
    for (arguments, cause) in [
        ("--stage 10s", "a duration and a load"),
        ("--stage 10s,NaNx", "like 1200/s or 3x"),
        ("--stage 1h,1e9/s", "the most is 5000000"),
        ("--stage 2h,1/s --stage 1s,1/s", "in all"),
        ("--service-time 0s", "from 1us"),
        ("--algorithm cubic", "the algorithms are"),
        ("--samples a.csv --workers 4", "cannot be used with"),
        ("--chart missing/out.svg", "missing/out.svg"),
    ] {
        let output = simulate(&directory, arguments);
        assert!(
            !output.status.success() && stderr(&output).contains(cause),
            "{arguments}: {}",
            stderr(&output)
        );
    }
}
