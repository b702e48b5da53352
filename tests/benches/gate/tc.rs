//! What the TC programs cost a packet that belongs to no service, in and out together.
//!
//! The target is half the cost in 0.1.0, whose `throttle.o` is named by `THROTTLE_BASELINE`.

use std::env;
use std::path::Path;

use aya::EbpfLoader;
use aya::maps::Map;
use throttle::kernel::admission::{Budgets, Rulebook};
use throttle::kernel::monotonic_ns;
use throttle::policy::tables::admission::{Ids, compile};
use throttle_tests::packet::{ACK, SYN};
use throttle_tests::{CLIENT4, Packet, Report, SERVER4, Target};

use crate::programs::{Program, write_first};
use crate::rules::parse;
use crate::timing::{Contender, Subject, best};

const SERVICE: &str = "[[service]]\nport = 8080";
const OTHER_PORT: u16 = 5432;
const PROGRAMS: [&str; 3] = [
    "ingress_ethernet",
    "gate_egress_ethernet",
    "egress_ethernet",
];

pub fn measure(report: &mut Report) {
    let baseline = env::var_os("THROTTLE_BASELINE");
    if baseline.is_none() {
        println!("  TC's target is not checked: THROTTLE_BASELINE names no object of 0.1.0");
    }
    let empty = Program::empty_classifier();
    let one_rate = "[per_source]\npackets = \"1000/s\"";
    for (rules, config) in [("no rule", ""), ("one rate", one_rate)] {
        let now = Hooks::shipped(config);
        let before = (baseline.as_ref()).map(|it| Hooks::released(it.as_ref(), !config.is_empty()));
        for (traffic, [incoming, outgoing]) in exchanges() {
            let frames = [incoming.frame(), outgoing.frame()];
            let name = format!("TC, {rules}, {traffic}");
            let ([a, b, c], idle) = (now.turns(&frames), (&empty, &frames[0][..], 1));
            let Some(before) = &before else {
                let [empty, times @ ..] = best([idle, a, b, c]);
                report.note(&name, net(&times, empty), "ns");
                continue;
            };
            let [old_a, old_b, old_c] = before.turns(&frames);
            let [empty, times @ ..] = best([idle, a, b, c, old_a, old_b, old_c]);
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

/// The [`PROGRAMS`], which have seen the handshake of the [`accepted`] connection.
struct Hooks {
    ingress: Program,
    gate_egress: Program,
    egress: Program,
}

impl Hooks {
    fn shipped(config: &str) -> Self {
        let policy = parse(&format!("{config}\n{SERVICE}"));
        let subject = Subject::new(&policy);
        let (kernel, ids) = (&subject.kernel, Ids::default().assigned(&policy));
        let mut rulebook = Rulebook::open(kernel).unwrap();
        (rulebook.stage(&compile(&policy, &ids, kernel.secret()))).unwrap();
        rulebook.flip();
        let budgets = Budgets::open(kernel).unwrap();
        budgets.settings().heartbeat_ns.store(monotonic_ns());
        Self::shaking_hands(PROGRAMS.map(|name| subject.program(name)))
    }

    /// With the words that its daemon wrote, as far as these packets read them.
    fn released(object: &Path, has_rate: bool) -> Self {
        /// `STRICT`, `VERIFY` and `COUNT_CONNECTIONS`.
        const FEATURES_OF_A_RATE: u64 = 1 << 2 | 1 << 6 | 1 << 9;
        let mut object = EbpfLoader::new().btf(None).load_file(object).unwrap();
        let (secret, masks) = ([(); 4].map(|()| fastrand::u64(..)), [u64::MAX; 4]);
        let features = [u64::from(has_rate) * FEATURES_OF_A_RATE, 0];
        for (name, words) in [
            ("GATE_RULES", [&features[..], &secret, &masks].concat()),
            ("HOST_RULES", [&secret[..], &[0, 0], &masks].concat()),
            ("ADMISSION", vec![0, monotonic_ns()]),
        ] {
            let Some(Map::Array(array)) = object.map(name) else {
                panic!("the baseline has no array {name}");
            };
            write_first(array, &words);
        }
        Self::shaking_hands(PROGRAMS.map(|name| Program::classifier(&mut object, name)))
    }

    fn shaking_hands([ingress, gate_egress, egress]: [Program; 3]) -> Self {
        let [incoming, outgoing] = accepted();
        ingress.repeat(&incoming.clone().seq(1000).flags(SYN).frame(), 1);
        egress.repeat(&outgoing.seq(2000).flags(SYN | ACK).frame(), 1);
        ingress.repeat(&incoming.frame(), 1);
        Self {
            ingress,
            gate_egress,
            egress,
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
