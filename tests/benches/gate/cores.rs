//! The gate on all CPUs at once: what a packet then costs, and whether rates still hold.

use std::time::Instant;

use throttle_tests::{Report, Target};

use crate::programs::{Program, XDP_PASS};
use crate::rules::{self, MANY, parse};
use crate::timing::{Fed, Subject, all_cpus, best, run, sources_name};

pub fn measure(report: &mut Report) {
    let within = parse("[per_source]\npackets = \"1000000000/s\"");
    let cases = rules::cases()
        .into_iter()
        .map(|it| (it.name, it.policy, it.packet));
    for (name, policy, packet) in cases.chain([("a rate that all fit", within, rules::udp())]) {
        for sources in [1, MANY] {
            let (subject, frame) = (Subject::new(&policy), packet.frame());
            let [alone, together] = costs(&subject, &frame, sources);
            let name = format!(
                "{} CPUs: {name}, {} ({together:.0}/{alone:.0} ns)",
                all_cpus(),
                sources_name(sources)
            );
            report.check(
                &name,
                together / alone,
                "×",
                Target::at_most(1.3).floor(1.6),
            );
        }
    }
    for (table, key, rate, sources, buckets) in [
        ("per_source", "packets", 1000, 1, 1),
        ("per_source", "packets", 2_000_000, 1, 1),
        ("per_source", "packets", 100, 16_384, 16_384),
        ("aggregate", "new_connections", 1_000_000, 100_000_000, 1),
    ] {
        let config = format!(
            "[{table}]\n{key} = {{ rate = \"{rate}/s\", burst = {} }}",
            rate / 4
        );
        let error = passed_per_second(&config, sources) / f64::from(rate * buckets) - 1.0;
        let name = format!("error of {key} = {rate}/s, {}", sources_name(sources));
        report.check(&name, error.abs() * 100.0, "%", Target::at_most(2.0));
    }
}

/// On one CPU and on all, without the cost of the feeding.
fn costs(subject: &Subject, frame: &[u8], sources: u32) -> [f64; 2] {
    let gate = Fed::new(subject.program("gate_xdp"), sources);
    let [empty, fed_empty] = [1, sources].map(|it| Fed::new(Program::returning(XDP_PASS), it));
    let turns = [
        (&empty, 1),
        (&fed_empty, 1),
        (&gate, 1),
        (&gate, all_cpus()),
    ];
    let [empty, fed_empty, alone, together] =
        best(turns.map(|(it, cpus)| (&it.program, frame, cpus)));
    [alone, together].map(|ns| ns - (fed_empty - empty))
}

fn passed_per_second(config: &str, sources: u32) -> f64 {
    let (subject, frame) = (Subject::new(&parse(config)), rules::syn().frame());
    let gate = Fed::new(subject.program("gate_xdp"), sources);
    let flood = |seconds| {
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < seconds {
            run((&gate.program, &frame, all_cpus()), 200_000);
        }
        (Instant::now(), subject.gate.report().passed.packets)
    };
    // The first uses up the bursts.
    let ((began, before), (ended, after)) = (flood(0.3), flood(1.5));
    (after - before) as f64 / (ended - began).as_secs_f64()
}
