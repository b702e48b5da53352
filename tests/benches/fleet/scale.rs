//! Many simulated hosts, each with its own connection to one real etcd.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use throttle::fleet::Member;
use throttle::fleet::stored::Standing;
use throttle::policy::{Fleet, FleetLayer, Policy};
use throttle_tests::{FleetBed, PATIENCE, Report, Target, wait_for, wait_until};

use crate::host::{QUOTA, Simulated, TENANTS, World};

/// Each load's name, its unit, and etcd's counter with the scale that gives that unit.
pub const LOADS: [(&str, &str, (&str, f64)); 4] = [
    (
        "writes",
        "/s",
        ("etcd_server_proposals_committed_total", 1.0),
    ),
    (
        "received",
        "MB/s",
        ("etcd_network_client_grpc_received_bytes_total", 1e-6),
    ),
    (
        "sent",
        "MB/s",
        ("etcd_network_client_grpc_sent_bytes_total", 1e-6),
    ),
    ("CPU", "cores", ("process_cpu_seconds_total", 1.0)),
];
const STEADY: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(200);
const MAX_ERROR: f64 = 0.05;

type Members = [Arc<Member<Simulated>>];

/// Returns etcd's [`LOADS`] in the steady state.
pub fn measure(hosts: usize, report: &mut Report) -> [f64; 4] {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let bed = FleetBed::new(0, 1);
    let config = World::config();
    bed.push(&config, &[]);
    let world = Arc::new(World {
        hosts,
        reversed: AtomicBool::new(false),
        policy: Policy::parse(&config).unwrap().into(),
        began: Instant::now(),
    });

    let runtime = bed
        .lan
        .client
        .enter(|| tokio::runtime::Runtime::new().unwrap());
    let start = |index: usize| {
        let settings = Fleet {
            etcd: vec![bed.etcd[0].url.clone()],
            ..Fleet::default()
        };
        let host = Simulated::new(index, Arc::clone(&world));
        let member = Arc::new(Member::new(
            host,
            settings,
            index.to_string(),
            &Standing::newcomer(),
        ));
        let running = Arc::clone(&member);
        // As fast as a rollout might start them.
        sleep(Duration::from_millis(10));
        (
            member,
            runtime.spawn(async move { running.run(&mut FleetLayer::default()).await }),
        )
    };
    let (members, tasks): (Vec<_>, Vec<_>) = (0..hosts).map(start).unzip();
    wait_until("all hosts to be counted", || {
        members.iter().all(|it| it.host().hosts_counted() == hosts)
    });
    seconds_to_settle(&members);

    let counters =
        || LOADS.map(|(.., (metric, scale))| bed.etcd[0].metric(&bed.lan.client, metric) * scale);
    let (before, began, mut worst) = (counters(), Instant::now(), 0.0_f64);
    while began.elapsed() < STEADY {
        worst = worst.max(error(&members));
        sleep(POLL);
    }
    let (after, seconds) = (counters(), began.elapsed().as_secs_f64());
    let loads = std::array::from_fn(|index| (after[index] - before[index]) / seconds);
    report.check(
        "quota error, of the worst tenant at the worst time",
        worst * 100.0,
        "%",
        Target::at_most(MAX_ERROR * 100.0),
    );
    for ((name, unit, _), load) in LOADS.iter().zip(loads) {
        report.note(&format!("etcd: {name}"), load, unit);
    }

    let block = millis_to_spread(&members, 1, || bed.fleet(&["block", "192.0.2.1"]));
    let push = millis_to_spread(&members, 2, || {
        bed.push(&format!("{config}weight = 2"), &[])
    });
    let pushed = format!("a policy of {} kB", config.len() / 1_000);
    for (what, millis) in [("a block", block), (&pushed, push)] {
        let name = format!("{what} reaches the last host in");
        report.check(&name, millis, "ms", Target::at_most(1_000.0));
    }

    world.reversed.store(true, Relaxed);
    report.note(
        "all within 5% again after the split reverses",
        seconds_to_settle(&members),
        "s",
    );
    // The first to start is the one that tallies.
    let dead = hosts / 10;
    tasks[..dead]
        .iter()
        .for_each(tokio::task::JoinHandle::abort);
    report.note(
        "and after a tenth die, the host that tallies too",
        seconds_to_settle(&members[dead..]),
        "s",
    );
    let disconnections: u32 = members
        .iter()
        .map(|member| member.host().disconnections())
        .sum();
    report.note("connections lost meanwhile", disconnections.into(), "");
    loads
}

/// From the start of `change` until every host has applied it, under this revision.
fn millis_to_spread(members: &Members, revision: i64, change: impl FnOnce() -> String) -> f64 {
    let began = Instant::now();
    change();
    let applied = members.iter().map(|member| {
        let since_then = || member.host().applied_at(revision).filter(|it| *it > began);
        wait_for("the change", since_then)
    });
    (applied.max().unwrap() - began).as_secs_f64() * 1e3
}

/// Of the tenant whose total over `members` is furthest from its quota.
fn error(members: &Members) -> f64 {
    let mut totals = [0.0; TENANTS];
    for member in members {
        member.host().add_admitted(&mut totals);
    }
    totals
        .iter()
        .map(|total| (total / QUOTA - 1.0).abs())
        .fold(0.0, f64::max)
}

fn seconds_to_settle(members: &Members) -> f64 {
    let began = Instant::now();
    while error(members) > MAX_ERROR {
        assert!(began.elapsed() < PATIENCE, "the quotas did not settle");
        sleep(POLL);
    }
    began.elapsed().as_secs_f64()
}
