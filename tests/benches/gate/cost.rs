//! The time that the gate takes for one packet, as a multiple of xdp-filter's.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;

use aya::maps::MapInfo;
use throttle::policy::tables::gate::Ranges;
use throttle::policy::{Listing, Policy, Verdict};
use throttle_tests::{CLIENT6, Packet, Report, SERVER6, Target};

use crate::programs::scatter;
use crate::rules::{self, MANY, ONE_RATE, parse};
use crate::timing::{Fed, Subject, Yardstick, best, sources_name};

const MIB: f64 = 1024.0 * 1024.0;

pub fn measure(report: &mut Report) {
    let yardstick = Yardstick::new(1);
    let [empty] = best([(&yardstick.empty.program, &rules::udp().frame(), 1)]);
    report.note("an empty program", empty, "ns");
    for case in rules::cases() {
        for ((sources, goal), floor) in [1, MANY].into_iter().zip(case.goals).zip(case.floors) {
            let (name, ratio) = compare(
                case.name,
                &Subject::new(&case.policy),
                &case.packet,
                sources,
            );
            report.check(&name, ratio, "×", Target::at_most(goal).floor(floor));
        }
    }
    other_packets(report);
    growth(report);
    lists(report);
}

/// A name that has both times and the gate's over an empty program, and the ratio of the two.
fn compare(name: &str, subject: &Subject, packet: &Packet, sources: u32) -> (String, f64) {
    let gate = Fed::new(subject.program("gate_xdp"), sources);
    let [empty, filter, gate] = Yardstick::new(sources).net(&gate, &packet.frame());
    let name = format!(
        "{name}, {} ({gate:.0}/{filter:.0} ns; {:.0} over empty)",
        sources_name(sources),
        gate - empty
    );
    (name, gate / filter)
}

fn other_packets(report: &Report) {
    let subject = Subject::new(&parse(ONE_RATE));
    let ipv6 = Packet::udp((CLIENT6, 4000), (SERVER6, 8080));
    for (name, packet) in [("one rate, ACKs", rules::ack()), ("one rate, IPv6", ipv6)] {
        for sources in [1, MANY] {
            let (name, ratio) = compare(name, &subject, &packet, sources);
            report.note(&name, ratio, "×");
        }
    }
}

fn growth(report: &mut Report) {
    let (subject, frame) = (Subject::new(&parse(ONE_RATE)), rules::udp().frame());
    let memory_before = map_megabytes();
    let [few, many] = [100_000, 10_000_000].map(|it| Fed::new(subject.program("gate_xdp"), it));
    let [few, many] = best([&few, &many].map(|it| (&it.program, &frame[..], 1)));
    // A tenth allows for noise.
    report.check(
        "cost of 10 million sources over 100,000",
        many / few,
        "×",
        Target::at_most(1.1),
    );
    report.note("the gate's maps", memory_before, "MiB");
    report.check(
        "their growth",
        map_megabytes() - memory_before,
        "MiB",
        Target::at_most(0.0),
    );
}

fn lists(report: &mut Report) {
    let mut policy = Policy::default();
    let mut subject = Subject::new(&policy);
    policy.lists.files = rules::million();
    report.note(
        "putting a million prefixes in force",
        subject.apply(&policy),
        "ms",
    );
    let words = Ranges::flatten(&policy.lists).words;
    report.note("their map", size_of_val(&words[..]) as f64 / MIB, "MiB");
    let (name, ratio) = compare(
        "the million, most listed",
        &subject,
        &rules::syn(),
        1_000_000,
    );
    report.note(&name, ratio, "×");

    let mut block = |numbers: std::ops::Range<u32>| {
        let listing = Listing {
            verdict: Verdict::Block,
            expires: None,
        };
        let entries = numbers.map(|number| (IpAddr::from(scatter(number)).into(), listing));
        policy.lists.entries.extend(entries);
        subject.apply(&policy)
    };
    report.check(
        "one more block beside them",
        block(0..1),
        "ms",
        Target::at_most(100.0),
    );
    // Once for each generation.
    block(1..3499);
    block(3499..3500);
    report.note("one more beside 3,500 others", block(3500..3501), "ms");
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
