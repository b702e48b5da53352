//! The processor time of the server's cgroup.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use throttle::control::{TICK, Window};
use throttle::kernel::cgroup;
use throttle_tests::{Podman, SERVER4, Testbed, exclusive, wait_until};

use super::{
    APP, ask_in_turns, connect, gunicorn, milliseconds, recording_command, services, start, stop,
    windows,
};
use crate::support::{PORT, service_names};

const REQUEST: &str = "/compute?20";
/// Within -5% and +20% of what the application computes. The server adds some of its own.
const COST_MS: Range<f64> = 19.0..24.0;
const CLIENTS: usize = 4;
const TURNS: usize = 10;

/// A new cgroup. Dropping it ends its processes.
struct Cgroup {
    /// That of version 2, and then version 1's if quotas are set there.
    dirs: Vec<PathBuf>,
}

impl Cgroup {
    fn new(port: u16) -> Self {
        let name = format!("throttle-test-{}-{port}", std::process::id());
        let dir = cgroup::mount().unwrap().join(name);
        fs::create_dir(&dir).unwrap();
        Self { dirs: vec![dir] }
    }

    fn with_half_a_core(mut self) -> Self {
        let max = self.dirs[0].join("cpu.max");
        if max.exists() {
            fs::write(max, "50000 100000").unwrap();
        } else {
            let dir = Path::new("/sys/fs/cgroup/cpu").join(self.dirs[0].file_name().unwrap());
            fs::create_dir(&dir).expect("no hierarchy has the cpu controller");
            self.dirs.push(dir.clone());
            fs::write(dir.join("cpu.cfs_quota_us"), "50000").unwrap();
        }
        self
    }

    /// Shell text that runs a command inside, on so many CPUs.
    fn launcher(&self, cpus: usize) -> String {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let allowed = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
        let chosen: Vec<_> = allowed.take(cpus).map(|cpu| cpu.to_string()).collect();
        assert_eq!(chosen.len(), cpus, "this test needs {cpus} CPUs");
        let join = |dir: &PathBuf| format!("echo $$ >{}/cgroup.procs; ", dir.display());
        let joins: String = self.dirs.iter().map(join).collect();
        format!("{joins}exec taskset -c {}", chosen.join(","))
    }

    /// Takes in the processes of a network namespace.
    fn adopt(&self, namespace: &File) {
        let inode = namespace.metadata().unwrap().ino();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            if fs::metadata(process.path().join("ns/net")).is_ok_and(|it| it.ino() == inode) {
                let id = process.file_name().into_string().unwrap();
                fs::write(self.dirs[0].join("cgroup.procs"), id).unwrap();
            }
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::write(self.dirs[0].join("cgroup.kill"), "1").unwrap();
        for dir in &self.dirs {
            wait_until("a cgroup to empty", || fs::remove_dir(dir).is_ok());
        }
    }
}

/// The first requests name the cgroup, and keep the workers' start out of the count.
fn compute(bed: &Testbed, port: u16) {
    ask_in_turns(bed, (port, "/sleep?1"), 1, 1);
    thread::sleep(6 * TICK);
    ask_in_turns(bed, (port, REQUEST), CLIENTS, TURNS);
}

#[derive(Debug)]
struct Figures {
    cost_ms: f64,
    starved_ms: f64,
    cores: f64,
}

/// For each request, from the first window in which one computes.
#[track_caller]
fn figures(windows: &[Window]) -> Figures {
    let first = windows
        .iter()
        .position(|it| !it.samples.is_empty())
        .unwrap();
    let busy = (windows[first + 1..].iter()).skip_while(|it| it.admitted() == 0);
    let (mut used, mut starved, mut requests, mut cores) = (Duration::ZERO, Duration::ZERO, 0, 0.0);
    for window in busy {
        let cpu = window.cpu.expect("a window has no CPU");
        (used, starved, cores) = (used + cpu.used, starved + cpu.starved, cpu.cores);
        requests += window.samples.len();
    }
    assert_eq!(requests, CLIENTS * TURNS);
    let figures = Figures {
        cost_ms: milliseconds(used) / requests as f64,
        starved_ms: milliseconds(starved) / requests as f64,
        cores,
    };
    println!("{figures:?}");
    figures
}

#[test]
fn a_request_costs_the_same_on_one_core_on_two_and_under_a_quota() {
    let _turn = exclusive();
    let (bed, ports) = (Testbed::new(), [PORT, PORT + 1, PORT + 2, PORT + 3]);
    let [one, two, half, shared] = ports;
    let cgroups = [
        (one, 1, Cgroup::new(one)),
        (two, 2, Cgroup::new(two)),
        (half, 1, Cgroup::new(half).with_half_a_core()),
    ];
    let _servers = (cgroups.each_ref())
        .map(|(port, cpus, it)| gunicorn(&bed.server, &it.launcher(*cpus), "--workers=2", *port));
    let _beside_the_daemon = gunicorn(&bed.server, "exec", "", shared);
    let daemon = start(&bed.server, &services(&ports));
    ask_in_turns(&bed, (shared, "/sleep?1"), 1, 1);
    for (port, ..) in &cgroups {
        compute(&bed, *port);
    }
    let log = daemon.log();
    stop(daemon);

    let all = [one, two, half].map(|port| figures(&windows(&bed.server, port)));
    assert!(all.iter().all(|it| COST_MS.contains(&it.cost_ms)));
    assert_eq!(
        all.each_ref().map(|it| Some(it.cores)),
        [1.0, 2.0, 0.5].map(Some)
    );
    // Under the quota it waits for about as long as it computes.
    assert!(all[2].starved_ms > COST_MS.start / 2.0);
    assert!(
        windows(&bed.server, shared)
            .iter()
            .all(|it| it.cpu.is_none())
    );
    assert_eq!(log.matches("server is not measured").count(), 1, "{log}");
}

#[test]
fn a_server_is_found_again_after_a_restart_and_by_a_read_of_http2() {
    let bed = Testbed::new();
    let config = services(&[PORT]).replace("'http'", "'http2'");
    let daemon = start(&bed.server, &config);
    for cpus in [1, 2] {
        let cgroup = Cgroup::new(PORT + 5);
        let _server = gunicorn(&bed.server, &cgroup.launcher(cpus), "", PORT);
        let mut client = connect(&bed, PORT);
        // The server need not understand the preface and the empty settings, only read them.
        (client.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")).unwrap();
        client.read_exact(&mut [0]).unwrap();
        thread::sleep(10 * TICK);
    }
    stop(daemon);

    let windows = windows(&bed.server, PORT);
    let mut cores: Vec<_> = windows.iter().map(|it| Some(it.cpu?.cores)).collect();
    cores.dedup();
    assert_eq!(cores, [None, Some(1.0), None, Some(2.0), None]);
}

#[test]
fn a_server_in_a_container_is_measured() {
    let _turn = exclusive();
    let (bed, cgroup) = (Testbed::new(), Cgroup::new(PORT + 4));
    let (host, podman) = (&bed.server, Podman::on(&bed.server));
    let app = host.write("computing.py", APP);
    let options = format!(
        "--publish={PORT}:8000 --volume={}:/computing.py",
        app.display()
    );
    let namespace = podman.start("app", &options, "/usr/bin/gunicorn --bind=:8000 computing");
    wait_until("gunicorn to start", || {
        (bed.client).enter(|| TcpStream::connect((SERVER4, PORT)).is_ok())
    });
    ask_in_turns(&bed, (PORT, "/sleep?1"), 1, 1);
    // These tests' Podman makes no cgroups.
    cgroup.adopt(&namespace);
    fs::write(host.config_path(), "").unwrap();
    let daemon = host.start_command(recording_command(host).arg("--auto"));
    wait_until("the container", || service_names(host) == ["app-8000"]);
    compute(&bed, PORT);
    stop(daemon);

    let windows = windows(host, 8000);
    assert!(COST_MS.contains(&figures(&windows).cost_ms));
    assert!((windows.iter().flat_map(|it| &it.samples)).all(|it| it.unread.is_some()));
}
