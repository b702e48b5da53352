//! What the TC programs cost a packet that belongs to no service, in and out together.
//!
//! The programs are those of a running daemon, so that any release can be timed alike. The target
//! is half the cost in 0.1.0, whose binary `THROTTLE_BASELINE` names.

use std::env;
use std::path::Path;

use throttle_tests::packet::{ACK, SYN};
use throttle_tests::{CLIENT4, Daemon, Packet, Report, SERVER4, Target, Testbed, binary};

use crate::programs::Program;
use crate::timing::{Contender, best};

const SERVICE: &str = "[[service]]\nport = 8080";
const OTHER_PORT: u16 = 5432;

pub fn measure(report: &mut Report) {
    let baseline = env::var_os("THROTTLE_BASELINE");
    if baseline.is_none() {
        println!("  TC's target is not checked: THROTTLE_BASELINE names no binary of 0.1.0");
    }
    let empty = Program::empty_classifier();
    let one_rate = "[per_source]\npackets = \"1000/s\"";
    for (rules, config) in [("no rule", ""), ("one rate", one_rate)] {
        let now = Attached::start(&binary(), config);
        let before = (baseline.as_ref()).map(|it| Attached::start(it.as_ref(), config));
        for (traffic, [incoming, outgoing]) in exchanges() {
            let frames = [incoming.frame(), outgoing.frame()];
            let name = format!("TC, {rules}, {traffic}");
            let Some(before) = &before else {
                let [a, b, c] = now.turns(&frames);
                let [empty, times @ ..] = best([(&empty, &frames[0], 1), a, b, c]);
                report.note(&name, net(&times, empty), "ns");
                continue;
            };
            let ([a, b, c], [d, e, f]) = (now.turns(&frames), before.turns(&frames));
            let [empty, times @ ..] = best([(&empty, &frames[0], 1), a, b, c, d, e, f]);
            let (now, before) = (net(&times[..3], empty), net(&times[3..], empty));
            println!("  each program, now and before: {times:.0?}; an empty one: {empty:.0} ns");
            let name = format!("{name} ({now:.0}/{before:.0} ns)");
            report.check(&name, now / before, "×", Target::AtMost(0.5));
        }
    }
}

/// Without the test run's own loop, which is all that an empty program takes.
fn net(times: &[f64], empty: f64) -> f64 {
    times.iter().map(|ns| ns - empty).sum()
}

/// A packet that comes in, and one that goes out.
fn exchanges() -> [(&'static str, [Packet; 2]); 3] {
    let (client, server) = ((CLIENT4, 4000), (SERVER4, 4000));
    [
        ("an accepted connection", accepted()),
        ("one of this host's own", {
            let remote = (CLIENT4, OTHER_PORT);
            [Packet::tcp(remote, server), Packet::tcp(server, remote)]
        }),
        (
            "UDP",
            [Packet::udp(client, server), Packet::udp(server, client)],
        ),
    ]
}

fn accepted() -> [Packet; 2] {
    let (client, server) = ((CLIENT4, 4000), (SERVER4, OTHER_PORT));
    [
        Packet::tcp(client, server).seq(1001).ack(2001),
        Packet::tcp(server, client).seq(2001).ack(1001),
    ]
}

/// A daemon whose programs have seen the handshake of the [`accepted`] connection.
struct Attached {
    ingress: Program,
    gate_egress: Program,
    egress: Program,
    _daemon: Daemon,
    _bed: Testbed,
}

impl Attached {
    fn start(binary: &Path, config: &str) -> Self {
        let bed = Testbed::new();
        let host = &bed.server;
        host.configure(&format!("{config}\n{SERVICE}"));
        let daemon = host.start_command(host.command(binary).args(host.run_command().get_args()));
        let [ingress, gate_egress, egress] =
            ["ingress", "gate_egress", "egress"].map(|name| Program::held_by(daemon.id(), name));
        let [incoming, outgoing] = accepted();
        host.enter(|| {
            ingress.repeat(&incoming.clone().seq(1000).flags(SYN).frame(), 1);
            egress.repeat(&outgoing.seq(2000).flags(SYN | ACK).frame(), 1);
            ingress.repeat(&incoming.frame(), 1);
        });
        Self {
            ingress,
            gate_egress,
            egress,
            _daemon: daemon,
            _bed: bed,
        }
    }

    fn turns<'a>(&'a self, [incoming, outgoing]: &'a [Vec<u8>; 2]) -> [Contender<'a>; 3] {
        [
            (&self.ingress, incoming, 1),
            (&self.gate_egress, outgoing, 1),
            (&self.egress, outgoing, 1),
        ]
    }
}
