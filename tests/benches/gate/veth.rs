//! One CPU's time for each packet of a flood, end to end, since nftables has no test run.

use std::thread;
use std::time::{Duration, Instant};

use throttle_tests::{Report, Target, Testbed, median};

use crate::flood::{FLOODER, Flood, add_nftables_meter, gate_config, pin_to_cpu};
use crate::programs::{Program, XDP_DROP, XDP_PASS};

const ROUNDS: usize = 9;
const PAUSE: Duration = Duration::from_millis(50);
const PACKETS_PER_ROUND: u32 = 200_000;

pub fn measure(report: &mut Report) {
    for (case, sources, verdict) in [
        ("one source, dropped", 1, XDP_DROP),
        ("131,072 sources, passed", 131_072, XDP_PASS),
    ] {
        let name = |who| format!("on veth, {case}: {who}");
        let empty = time(sources, |bed| {
            Program::returning(verdict).attach(&bed.server, "srv0")
        });
        let filter = time(sources, |bed| {
            Program::filter(FLOODER).attach(&bed.server, "srv0")
        });
        let nftables = time(sources, |bed| add_nftables_meter(bed, 1000, 100));
        let gate = time(sources, |bed| bed.start(&gate_config(1000, 100)));
        report.note(&name("empty program"), empty, "ns");
        report.note(&name("xdp-filter"), filter, "ns");
        report.note(&name("nftables meter"), nftables, "ns");
        report.note(&name("throttle"), gate, "ns");
        report.check(
            &name("throttle / nftables"),
            gate / nftables,
            "×",
            Target::at_most(1.0).floor(0.85),
        );
    }
}

/// Includes making the packets, which costs the same for all.
fn time<T>(sources: u32, protect: impl FnOnce(&Testbed) -> T) -> f64 {
    let bed = Testbed::new();
    let flood = Flood::new(&bed, sources);
    let _protection = protect(&bed);
    bed.client.enter(|| {
        pin_to_cpu(0);
        let rounds = (0..ROUNDS).map(|_| {
            // A stray packet can start the receiver polling on another CPU, where a flood keeps it.
            thread::sleep(PAUSE);
            let began = Instant::now();
            let sent = flood.send(PACKETS_PER_ROUND);
            began.elapsed().as_nanos() as f64 / f64::from(sent)
        });
        median(rounds.collect())
    })
}
