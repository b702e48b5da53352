//! What the TC programs cost a packet that belongs to no service, in and out together.

use throttle::kernel::admission::{Budgets, Rulebook};
use throttle::kernel::monotonic_ns;
use throttle::policy::tables::admission::{Ids, compile};
use throttle_tests::packet::{ACK, SYN};
use throttle_tests::{CLIENT4, Packet, Report, SERVER4};

use crate::programs::Program;
use crate::rules::parse;
use crate::timing::{Contender, Subject, best};

const SERVICE: &str = "[[service]]\nport = 8080";
const OTHER_PORT: u16 = 5432;
const PROGRAMS: [&str; 3] = [
    "ingress_ethernet",
    "gate_egress_ethernet",
    "egress_ethernet",
];

pub fn measure(report: &Report) {
    let empty = Program::empty_classifier();
    let one_rate = "[per_source]\npackets = \"1000/s\"";
    for (rules, config) in [("no rule", ""), ("one rate", one_rate)] {
        let hooks = Hooks::new(config);
        for (traffic, [incoming, outgoing]) in exchanges() {
            let frames = [incoming.frame(), outgoing.frame()];
            let [a, b, c] = hooks.turns(&frames);
            // The test run's own loop is all that an empty program takes.
            let [empty, times @ ..] = best([(&empty, &frames[0][..], 1), a, b, c]);
            let net = times.iter().map(|ns| ns - empty).sum::<f64>();
            report.note(&format!("TC, {rules}, {traffic}"), net, "ns");
        }
    }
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
    fn new(config: &str) -> Self {
        let policy = parse(&format!("{config}\n{SERVICE}"));
        let subject = Subject::new(&policy);
        let (kernel, ids) = (&subject.kernel, Ids::default().assigned(&policy));
        let mut rulebook = Rulebook::open(kernel).unwrap();
        (rulebook.stage(&compile(&policy, &ids, kernel.secret()))).unwrap();
        rulebook.flip();
        let budgets = Budgets::open(kernel).unwrap();
        budgets.settings().heartbeat_ns.store(monotonic_ns());
        let [ingress, gate_egress, egress] = PROGRAMS.map(|name| subject.program(name));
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
