//! What the TC programs cost a packet that belongs to no service.

use throttle_tests::Report;

use crate::rules::{self, ONE_RATE, parse};
use crate::timing::{Subject, Yardstick, best};

const PROGRAMS: [&str; 4] = [
    "gate_tc_ethernet",
    "ingress_ethernet",
    "gate_egress_ethernet",
    "egress_ethernet",
];

pub fn measure(report: &mut Report) {
    let (yardstick, frame) = (Yardstick::new(1), rules::ack().frame());
    for (name, config) in [("no rule", ""), ("one rate", ONE_RATE)] {
        let subject = Subject::new(&parse(config));
        let [a, b, c, d] = PROGRAMS.map(|it| subject.program(it));
        let [times @ .., filter] =
            best([&a, &b, &c, &d, &yardstick.filter.program].map(|it| (it, &frame[..], 1)));
        for (program, ns) in PROGRAMS.iter().zip(times) {
            report.note(&format!("{name}: {program}"), ns, "ns");
        }
        report.note("xdp-filter", filter, "ns");
    }
}
