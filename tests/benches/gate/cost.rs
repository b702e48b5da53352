//! The time that a program takes for one packet, by `BPF_PROG_TEST_RUN`.
//!
//! Each packet is a run of its own, so that it can have a source of its own. The kernel's timing
//! then includes one reading of its clock, which is most of what the empty program shows.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use aya::TestRunOptions;
use aya::maps::MapInfo;
use throttle::daemon::gate::Gate;
use throttle::kernel::Kernel;
use throttle::policy::tables::gate::Ranges;
use throttle::policy::{ListFiles, Listing, Policy, Verdict};
use throttle_tests::packet::SYN;
use throttle_tests::{CLIENT4, CLIENT6, Packet, Report, SERVER4, SERVER6, Target};

use crate::median;
use crate::programs::{SOURCE_OFFSET, XDP_PASS, Xdp};

const ROUNDS: usize = 5;
const PACKETS_PER_ROUND: u32 = 100_000;
/// A longer run was interrupted.
const LONGEST_NS: u32 = 3000;
const RANDOM: u32 = 131_072;
const MIB: f64 = 1024.0 * 1024.0;

const PACKETS: &str = "[per_source]\npackets = { rate = \"1000/s\", burst = 100 }";
const WITHIN_RATE: &str = "[per_source]\npackets = \"10000000/s\"";
const SLOW_RATE: &str = "[per_source]\npackets = \"10/s\"";
const EVERYTHING: &str = r#"
block = ["192.0.2.0/24"]
allow = ["192.0.2.1"]
[per_source]
packets = "1000/s"
bytes = "100Mbit/s"
new_connections = "1000/s"
connections = 200
[per_network]
packets = "100000/s"
bytes = "1Gbit/s"
new_connections = "100000/s"
[aggregate]
unknown_sources = "10000000/s"
new_connections = "10000000/s"
verified = "10000000/s"
[[port_rule]]
protocol = "tcp"
port = 8080
packets = "1000/s"
[[override]]
sources = ["203.0.113.0/24"]
packets = "5000/s"
"#;

#[derive(Clone)]
struct Traffic {
    frame: Vec<u8>,
    sources: u32,
}

impl Traffic {
    fn new(packet: &Packet, sources: u32) -> Self {
        let frame = packet.frame();
        Self { frame, sources }
    }

    fn mean_ns(&mut self, seed: usize, time: impl Fn(&[u8]) -> u32) -> f64 {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let (mut total, mut count) = (0.0, 0.0);
        for _ in 0..PACKETS_PER_ROUND {
            // In IPv6 these bytes lie within the source's /64.
            let source = scatter(random.u32(1..=self.sources));
            self.frame[SOURCE_OFFSET..][..4].copy_from_slice(&source.octets());
            let ns = time(&self.frame);
            if ns < LONGEST_NS {
                (total, count) = (total + f64::from(ns), count + 1.0);
            }
        }
        total / count
    }
}

fn scatter(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(number.wrapping_mul(0x9e37_79b1))
}

struct Bench {
    kernel: Kernel,
    gate: Gate,
    empty: Xdp,
}

impl Bench {
    /// Returns the milliseconds that it took.
    fn apply(&mut self, policy: &Policy) -> f64 {
        let began = Instant::now();
        self.gate.stage(policy).unwrap();
        self.gate.flip();
        began.elapsed().as_secs_f64() * 1e3
    }

    /// The time in ns, and as a multiple of the empty program's on the same packets.
    fn compare(&self, mut traffic: Traffic, time: impl Fn(&[u8]) -> u32) -> (f64, f64) {
        let rounds = (0..ROUNDS).map(|round| {
            let empty = traffic.mean_ns(round, |frame| self.empty.time(frame));
            let measured = traffic.mean_ns(round, &time);
            (measured, measured / empty)
        });
        let (times, ratios) = rounds.unzip();
        (median(times), median(ratios))
    }

    fn run(&self, program: &str, traffic: Traffic) -> (f64, f64) {
        let program = self.kernel.program(program).unwrap();
        self.compare(traffic, |frame| {
            let options = TestRunOptions {
                data_in: Some(frame),
                ..TestRunOptions::new()
            };
            program.run_with(options).unwrap().duration.as_nanos() as u32
        })
    }

    fn gate(&mut self, config: &str, traffic: Traffic) -> (f64, f64) {
        self.apply(&Policy::parse(config).unwrap());
        self.run("gate_xdp", traffic)
    }
}

pub fn measure(report: &mut Report) {
    let kernel = Kernel::unpinned().unwrap();
    let mut bench = Bench {
        gate: Gate::open(&kernel).unwrap(),
        kernel,
        empty: Xdp::returning(XDP_PASS),
    };
    targets(&mut bench, report);
    other_cases(&mut bench, report);
    lists(&mut bench, report);
}

fn udp() -> Packet {
    Packet::udp((CLIENT4, 4000), (SERVER4, 8080)).payload([0; 18])
}

fn tcp() -> Packet {
    Packet::tcp((CLIENT4, 4000), (SERVER4, 8080))
}

fn named(name: &str, ns: f64) -> String {
    format!("{name} ({ns:.0} ns)")
}

fn note(report: &Report, name: &str, (ns, ratio): (f64, f64)) {
    report.note(&named(name, ns), ratio, "×");
}

fn targets(bench: &mut Bench, report: &mut Report) {
    let one = Traffic::new(&udp(), 1);
    note(
        report,
        "empty program",
        bench.compare(one, |frame| bench.empty.time(frame)),
    );
    let udp6 = Packet::udp((CLIENT6, 4000), (SERVER6, 8080));
    for (name, config, packet, sources, bound) in [
        ("one source, over its rate", PACKETS, udp(), 1, 2.5),
        ("one source, within its rate", WITHIN_RATE, udp(), 1, 2.5),
        ("one source, TCP ACK", PACKETS, tcp(), 1, 2.5),
        ("one source, IPv6", PACKETS, udp6.clone(), 1, 2.5),
        ("131,072 sources", PACKETS, udp(), RANDOM, 3.5),
        ("131,072 sources, IPv6", PACKETS, udp6, RANDOM, 3.5),
        (
            "131,072 sources, TCP SYN",
            PACKETS,
            tcp().flags(SYN),
            RANDOM,
            3.5,
        ),
        ("131,072 sources, TCP ACK", PACKETS, tcp(), RANDOM, 3.5),
    ] {
        let (ns, ratio) = bench.gate(config, Traffic::new(&packet, sources));
        report.check(&named(name, ns), ratio, "×", Target::AtMost(bound));
    }
    let few = bench.gate(PACKETS, Traffic::new(&udp(), 100_000));
    let memory_before = map_megabytes();
    let many = bench.gate(PACKETS, Traffic::new(&udp(), 10_000_000));
    note(report, "100,000 sources", few);
    note(report, "10 million sources", many);
    // A tenth allows for noise.
    report.check(
        "cost of 10 million over 100,000",
        many.1 / few.1,
        "×",
        Target::AtMost(1.1),
    );
    report.note("the gate's maps", memory_before, "MiB");
    report.check(
        "their growth",
        map_megabytes() - memory_before,
        "MiB",
        Target::AtMost(0.0),
    );
}

fn other_cases(bench: &mut Bench, report: &Report) {
    let filter = Xdp::filter(scatter(1));
    for (name, sources) in [
        ("xdp-filter, one source", 1),
        ("xdp-filter, 131,072 sources", RANDOM),
    ] {
        note(
            report,
            name,
            bench.compare(Traffic::new(&udp(), sources), |it| filter.time(it)),
        );
    }
    let syns = Traffic::new(&tcp().flags(SYN), RANDOM);
    let capped = format!("{PACKETS}\n[aggregate]\nunknown_sources = \"10000/s\"");
    for (name, config, traffic) in [
        (
            "nothing configured, one source",
            "",
            Traffic::new(&udp(), 1),
        ),
        ("nothing configured, 131,072 sources", "", syns.clone()),
        ("131,072 sources at 10/s each", SLOW_RATE, syns.clone()),
        (
            "131,072 sources over unknown_sources",
            &capped,
            syns.clone(),
        ),
        (
            "every rule, one source",
            EVERYTHING,
            Traffic::new(&tcp().flags(SYN), 1),
        ),
        ("every rule, 131,072 sources", EVERYTHING, syns),
    ] {
        note(report, name, bench.gate(config, traffic));
    }
    bench.apply(&Policy::parse(PACKETS).unwrap());
    for (name, program) in [
        ("the gate at TC, one source", "gate_tc_ethernet"),
        ("the gate's egress program", "gate_egress_ethernet"),
        (
            "admission's ingress, on no service's port",
            "ingress_ethernet",
        ),
        (
            "admission's egress, on no service's port",
            "egress_ethernet",
        ),
    ] {
        note(report, name, bench.run(program, Traffic::new(&tcp(), 1)));
    }
    bench.apply(&Policy::default());
    let bystander = bench.run("ingress_ethernet", Traffic::new(&tcp(), 1));
    note(
        report,
        "admission's ingress, with no connections to count",
        bystander,
    );
}

fn lists(bench: &mut Bench, report: &mut Report) {
    let address = |number| IpAddr::from(scatter(number)).into();
    let mut block: Vec<_> = (1..=1_000_000).map(|it| address(RANDOM + it)).collect();
    block.sort_unstable();
    let mut policy = Policy::parse(EVERYTHING).unwrap();
    policy.lists.files = Arc::new(ListFiles {
        block,
        allow: Vec::new(),
    });
    report.note(
        "putting a million prefixes in force",
        bench.apply(&policy),
        "ms",
    );
    let words = Ranges::flatten(&policy.lists.files, false).words;
    report.note("their map", size_of_val(&words[..]) as f64 / MIB, "MiB");
    let listing = Listing {
        verdict: Verdict::Block,
        expires: None,
    };
    policy.lists.entries.insert(address(0), listing);
    report.check(
        "one more block beside them",
        bench.apply(&policy),
        "ms",
        Target::AtMost(100.0),
    );
    let syns = Traffic::new(&tcp().flags(SYN), RANDOM);
    note(
        report,
        "every rule and the million, 131,072 sources",
        bench.run("gate_xdp", syns.clone()),
    );
    let mut only_lists = Policy::default();
    only_lists.lists.files = policy.lists.files;
    bench.apply(&only_lists);
    note(
        report,
        "the million alone, 131,072 sources",
        bench.run("gate_xdp", syns),
    );
}

/// What the kernel charges for the gate's fixed maps.
fn map_megabytes() -> f64 {
    let mut sizes = BTreeMap::new();
    for entry in fs::read_dir("/proc/self/fdinfo").unwrap() {
        let text = fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
        let field = |name| {
            text.lines()
                .find_map(|it| it.strip_prefix(name)?.trim().parse::<u32>().ok())
        };
        if let (Some(id), Some(bytes)) = (field("map_id:"), field("memlock:"))
            && MapInfo::from_id(id).unwrap().name().starts_with(b"GATE_")
        {
            sizes.insert(id, f64::from(bytes));
        }
    }
    sizes.values().sum::<f64>() / MIB
}
