//! Each source gets its rate, and keeps its bucket.

use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use throttle::daemon::gate::SynLimit;
use throttle::policy::{Policy, Rate};
use throttle_common::gate::buckets::{FAR_LINES, LANES, NEAR_LINES};
use throttle_tests::packet::SYN;
use throttle_tests::{CLIENT4, CLIENT6, Packet, SERVER4, client4, client6, exclusive};

use crate::rig::{self, PORT, Rig, TEN_PACKETS, forge, ip, syn, tcp, udp};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_source_at_twice_its_rate_gets_its_rate() {
    let rig = Rig::new("[per_source]\npackets = { rate = \"1000/s\", burst = 10 }");
    let frame = udp(CLIENT4).frame();
    let passed = (0..4001).filter(|_| {
        rig.advance(Duration::from_micros(500));
        rig.passes_frame(&frame)
    });
    assert_eq!(passed.count(), 2000 + 10);
}

#[test]
fn a_packet_that_one_budget_refuses_costs_the_others_nothing() {
    let rig = Rig::new(&format!("{TEN_PACKETS}bytes = \"2000B/s\""));
    let large = udp(CLIENT4).payload([0; 1400]);
    assert_eq!(rig.passed(&large, 100), 1);
    assert_eq!(rig.passed(&udp(CLIENT4), 100), 9);
    assert_eq!(rig.dropped_for("source_bytes"), 99);
    assert_eq!(rig.dropped_for("source_packets"), 91);
}

#[test]
fn a_source_is_a_prefix_of_settable_length() {
    let mut rig = Rig::new(TEN_PACKETS);
    assert_eq!(rig.passed_of((0..50).map(|host| udp(client6(1, host)))), 10);
    assert_eq!(rig.passed_of((0..50).map(|host| udp(client4(1, host)))), 50);
    rig.configure(&format!("{TEN_PACKETS}ipv4_prefix = 24\nipv6_prefix = 128"));
    assert_eq!(rig.passed_of((0..50).map(|host| udp(client6(2, host)))), 50);
    assert_eq!(rig.passed_of((0..50).map(|host| udp(client4(2, host)))), 10);
}

/// Floods from each CPU at once, and returns how many packets passed.
fn flood_from_every_cpu(rig: &Rig, goes_on: impl Fn(usize) -> bool + Sync) -> usize {
    let (xdp, frame, goes_on) = (&rig.xdp, &udp(CLIENT4).frame(), &goes_on);
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    thread::scope(|scope| {
        let flood = |cpu| {
            scope.spawn(move || {
                let mut only = CpuSet::new();
                only.set(cpu).unwrap();
                sched_setaffinity(Pid::from_raw(0), &only).unwrap();
                let sent = (0..).take_while(|&count| goes_on(count));
                sent.filter(|_| rig::passes(xdp, frame)).count()
            })
        };
        let floods: Vec<_> = cpus.map(flood).collect();
        floods.into_iter().map(|it| it.join().unwrap()).sum()
    })
}

#[test]
fn one_source_on_every_cpu_gets_one_burst_and_every_packet_is_counted() {
    let _turn = exclusive();
    let rig = Rig::new("[per_source]\npackets = \"50000/s\"");
    let passed = flood_from_every_cpu(&rig, |count| count < 60_000);
    assert!((50_000..50_500).contains(&passed), "{passed}");
    let report = rig.gate.report();
    assert_eq!(report.passed.packets, passed as u64);
    let counted = rig.gate.sources(1).unwrap().sources[0].packets;
    assert!(counted.abs_diff(report.passed.packets + report.dropped.packets) < 500);
}

#[test]
fn one_source_on_every_cpu_gets_its_rate_by_the_real_clock() {
    let _turn = exclusive();
    let rig = Rig::new("[per_source]\npackets = \"5000/s\"");
    rig.gate.maps().stop_clock(0);
    let began = Instant::now();
    let passed = flood_from_every_cpu(&rig, |_| began.elapsed() < 2 * SECOND);
    let allowed = 5000.0 * (1.0 + began.elapsed().as_secs_f64());
    // A stall can only lengthen the run, so each bound takes the duration that is safe for it.
    assert!(
        (0.98 * 15_000.0..1.02 * allowed).contains(&(passed as f64)),
        "{passed}"
    );
}

#[test]
fn sources_beyond_the_near_table_keep_buckets_of_their_own() {
    let rig = Rig::new("[per_source]\npackets = { rate = \"1/s\", burst = 2 }");
    let mut frame = udp(CLIENT4).frame();
    let sources = 3 * NEAR_LINES * LANES as u32 / 2;
    let mut round = || {
        (0..sources)
            .filter(|&it| rig.passes_frame(forge(&mut frame, it)))
            .count()
    };
    assert_eq!(
        [round(), round(), round()],
        [sources as usize, sources as usize, 0]
    );
}

#[test]
fn more_sources_than_all_tables_hold_free_none_block_none_and_are_counted() {
    let _turn = exclusive();
    let rig = Rig::new(TEN_PACKETS);
    let (mut frame, loud) = (udp(CLIENT4).frame(), udp(CLIENT4).frame());
    let mut loud_passed = 0;
    for number in 0..5 * FAR_LINES * LANES as u32 / 4 {
        assert!(rig.passes_frame(forge(&mut frame, number)), "{number}");
        if number % 10_000 == 0 {
            loud_passed += u32::from(rig.passes_frame(&loud));
        }
    }
    assert_eq!(loud_passed, 10);
    assert!((1..=10).contains(&rig.passed(&udp(CLIENT6), 100)));
    assert!(rig.gate.report().overflows > 100_000);
}

#[test]
fn a_port_rule_limits_each_source_on_that_port_alone() {
    let rig = Rig::new("[[port_rule]]\nprotocol = \"udp\"\nport = 53\npackets = \"5/s\"");
    let query = |source| Packet::udp((source, 4000), (SERVER4, 53));
    assert_eq!(rig.passed(&query(client4(0, 1)), 20), 5);
    assert_eq!(rig.passed(&query(client4(0, 2)), 20), 5);
    assert_eq!(rig.passed(&udp(client4(0, 1)), 20), 20);
    assert_eq!(rig.passed(&tcp(client4(0, 1), 53), 20), 20);
}

#[test]
fn the_longest_override_replaces_only_the_limits_that_it_names() {
    let rig = Rig::new(&format!(
        "{TEN_PACKETS}new_connections = \"2/s\"
        [[override]]\nsources = [\"198.19.0.0/16\", \"2001:db8:1000::/48\"]\npackets = \"30/s\"
        [[override]]\nsources = [\"198.19.7.0/24\"]\npackets = \"3/s\""
    ));
    let sources = [CLIENT4, client4(1, 1), client6(1, 1), client4(7, 1)];
    assert_eq!(sources.map(|it| rig.passed(&udp(it), 50)), [10, 30, 30, 3]);
    assert_eq!(rig.passed(&syn(client4(2, 1)), 50), 2);
}

#[test]
fn a_reload_keeps_buckets_and_a_staged_policy_changes_nothing() {
    let mut rig = Rig::new(TEN_PACKETS);
    assert_eq!(rig.passed(&udp(CLIENT4), 7), 7);
    for _ in 0..3 {
        rig.configure(&format!("block = [\"192.0.2.0/24\"]\n{TEN_PACKETS}"));
    }
    rig.gate.stage(&Policy::default()).unwrap();
    assert_eq!(rig.passed(&udp(CLIENT4), 7), 3);
    assert!(!rig.passes(&udp(ip("192.0.2.1"))));
}

#[test]
fn a_raised_rate_holds_at_once_whatever_the_old_debt() {
    let keys = [
        "[per_source]\npackets",
        "[per_source]\nnew_connections",
        "[per_network]\npackets",
        "[per_network]\nnew_connections",
        "[aggregate]\nunknown_sources",
        "[aggregate]\nnew_connections",
        "[[port_rule]]\nprotocol = \"tcp\"\nport = 8080\npackets",
        "[[override]]\nsources = [\"198.19.0.0/16\"]\npackets",
    ];
    let mut rig = Rig::new("");
    for (network, key) in (0..).zip(keys) {
        let client = client4(network, 1);
        for (old, new, burst) in [
            ("3/h", "100/s", 100),
            ("2/min", "10/s", 10),
            ("1/h", "9/min", 9),
        ] {
            rig.configure(&format!("{key} = {{ rate = \"{old}\", burst = 5 }}"));
            rig.passed(&syn(client), 20);
            assert!(!rig.passes(&syn(client)));
            rig.configure(&format!("{key} = {{ rate = \"{new}\", burst = {burst} }}"));
            assert_eq!(
                rig.passed(&syn(client), 200),
                burst,
                "{key}: {old} to {new}"
            );
        }
    }
}

#[test]
fn the_burst_of_a_rate_is_the_amount_that_was_written() {
    let mut rig = Rig::new("");
    let limits = [
        ("[per_source]\npackets = '60/min'", 60),
        ("[per_source]\nnew_connections = '7 per 10min'", 7),
        ("[per_network]\npackets = { rate = '100/h' }", 100),
        ("[aggregate]\nnew_connections = '30/day'", 30),
        ("[per_source]\npackets = { rate = '60/min', burst = 2 }", 2),
    ];
    for (network, (limit, burst)) in (0..).zip(limits) {
        rig.configure(limit);
        assert_eq!(rig.passed(&syn(client4(network, 1)), 200), burst, "{limit}");
    }
}

#[test]
fn a_dry_run_counts_and_passes() {
    let rig = Rig::new(&format!(
        "dry_run = true\nblock = [\"{CLIENT6}\"]\n{TEN_PACKETS}"
    ));
    assert_eq!(
        rig.passed(&udp(CLIENT4), 25) + rig.passed(&udp(CLIENT6), 5),
        30
    );
    assert_eq!(
        ["source_packets", "blocked"].map(|it| rig.dropped_for(it)),
        [15, 5]
    );
}

#[test]
fn syn_limits_touch_only_syns_to_their_port_survive_renewal_and_lapse() {
    let mut rig = Rig::new("allow = [\"198.19.9.9\"]");
    let limit = |source, per_second| SynLimit {
        source,
        port: PORT,
        rate: Rate::per_second(per_second),
        lasts: 2 * SECOND,
    };
    let limits = [limit(Some(client6(1, 1)), 5.0), limit(None, 20.0)];
    rig.gate.limit_syns(&limits).unwrap();
    assert_eq!(rig.passed(&syn(client6(1, 2)), 50), 5);
    assert_eq!(rig.passed(&syn(CLIENT4), 50), 15);
    rig.gate.limit_syns(&limits).unwrap();
    assert!(!rig.passes(&syn(CLIENT4)));
    for spared in [
        tcp(CLIENT4, PORT),
        tcp(CLIENT4, 80).flags(SYN),
        syn(client4(9, 9)),
    ] {
        assert!(rig.passes(&spared), "{spared:?}");
    }
    assert_eq!(rig.gate.report().syn_limits, 2);
    rig.advance(2 * SECOND);
    assert_eq!(rig.passed(&syn(client6(1, 2)), 50), 50);
    assert_eq!(rig.gate.report().syn_limits, 0);
}
