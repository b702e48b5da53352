//! Fair shares among 100,000 quiet sources and ten loud ones.
//!
//! Datagrams meet the same shares and ranks as requests, and one core can send enough of them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use throttle::policy::{Limit, Protocol};
use throttle_tests::rig::{PORT, Rig, policy};
use throttle_tests::{Packet, Report, SERVER4, Target};

const CAPACITY: f64 = 40_000.0;
const QUIET_SOURCES: u32 = 100_000;
const LOUD_SOURCES: u32 = 10;
/// Three times capacity, of which a fifth is quiet: 60% of capacity.
const OFFERED_PER_SECOND: f64 = 3.0 * CAPACITY;
const QUIET_ONE_IN: u32 = 5;
const WARM_UP_S: f64 = 2.5;
/// Every quiet source sends within it.
const MEASURED_S: f64 = 4.5;

pub fn measure(report: &mut Report) {
    let mut rig = Rig::new(policy(
        Protocol::Udp,
        Limit::Fixed(CAPACITY as u32),
        Vec::new(),
    ));
    let (mut quiet_sent, mut quiet_passed, mut passed) = (0.0, 0.0, 0.0);
    let began = Instant::now();
    for count in 0..((WARM_UP_S + MEASURED_S) * OFFERED_PER_SECOND) as u32 {
        let due_s = f64::from(count) / OFFERED_PER_SECOND;
        while began.elapsed().as_secs_f64() < due_s {}
        rig.tick_if_due();
        let is_quiet = count.is_multiple_of(QUIET_ONE_IN);
        let index = if is_quiet {
            LOUD_SOURCES + count / QUIET_ONE_IN % QUIET_SOURCES
        } else {
            fastrand::u32(..LOUD_SOURCES)
        };
        let source = IpAddr::from(Ipv4Addr::from_bits(10 << 24 | index));
        let has_passed = rig
            .receive(&Packet::udp((source, 1), (SERVER4, PORT)))
            .is_some();
        if due_s >= WARM_UP_S {
            passed += f64::from(has_passed);
            quiet_sent += f64::from(is_quiet);
            quiet_passed += f64::from(is_quiet && has_passed);
        }
    }
    let capacity = CAPACITY * (began.elapsed().as_secs_f64() - WARM_UP_S);
    let offered = OFFERED_PER_SECOND * MEASURED_S;
    report.note(
        "100,000 quiet sources and 10 loud: offered over capacity",
        offered / capacity,
        "x",
    );
    report.check(
        "  the quiet that are served",
        quiet_passed / quiet_sent,
        "",
        Target::at_least(0.98),
    );
    report.check(
        "  capacity in use",
        passed / capacity,
        "",
        Target::at_least(0.95),
    );
}
