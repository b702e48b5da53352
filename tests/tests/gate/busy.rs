//! A CPU that is flooded samples, by the real clock.

use std::time::{Duration, Instant};

use aya::TestRunOptions;
use throttle::policy::Policy;
use throttle_tests::{CLIENT4, CLIENT6, Packet, exclusive};

use crate::rig::{Rig, udp};

/// Far more than a CPU takes exactly in one tick.
const BATCH: u32 = 2_000_000;

fn running(config: &str) -> Rig {
    let rig = Rig::new(config);
    rig.gate.maps().stop_clock(0);
    rig
}

fn flood(rig: &Rig, packet: &Packet) {
    let frame = packet.frame();
    let options = TestRunOptions {
        data_in: Some(&frame),
        repeat: BATCH,
        ..TestRunOptions::new()
    };
    rig.xdp.run_with(options).unwrap();
}

#[test]
fn totals_stay_exact_and_a_sampled_source_is_marked_as_an_estimate() {
    let rig = running("");
    flood(&rig, &udp(CLIENT4));
    // The next tick starts calm.
    std::thread::sleep(Duration::from_millis(50));
    rig.passed(&udp(CLIENT6), 3);
    assert_eq!(rig.gate.report().passed.packets, u64::from(BATCH) + 3);
    let sources = rig.gate.sources(2).unwrap().sources;
    // The standard deviation is 0.8%.
    assert!(
        sources[0].packets.abs_diff(BATCH.into()) < 100_000,
        "{sources:?}"
    );
    assert!(sources[0].estimated);
    assert_eq!((sources[1].packets, sources[1].estimated), (3, false));
    let explained = rig.gate.explain(&Policy::default(), CLIENT4).unwrap();
    assert!(
        explained.to_string().contains("an estimated"),
        "{explained}"
    );
}

#[test]
fn a_flood_gets_its_rate_however_small_the_cost_of_a_packet() {
    let _turn = exclusive();
    for (config, per_second) in [
        ("[per_source]\npackets = \"20000/s\"", 2e4),
        ("[per_source]\npackets = \"1000000/s\"", 1e6),
        ("[per_network]\nbytes = \"14000000B/s\"", 5e5),
    ] {
        let rig = running(config);
        let began = Instant::now();
        for _ in 0..3 {
            flood(&rig, &udp(CLIENT4));
        }
        // A stall can only lengthen the run, so each bound takes the duration that is safe for it.
        let most = 1.02 * per_second * (1.0 + began.elapsed().as_secs_f64());
        let passed = rig.gate.report().passed.packets as f64;
        assert!(
            (0.98 * per_second..most).contains(&passed),
            "{config}: {passed}"
        );
    }
}

#[test]
fn a_change_of_the_lists_holds_for_a_source_that_is_flooding() {
    let mut rig = running("");
    let mut blocked = 0;
    for list in ["block", "allow", "block", "block", "allow"] {
        rig.configure(&format!("{list} = [\"{CLIENT4}\"]"));
        flood(&rig, &udp(CLIENT4));
        blocked += u64::from(list == "block") * u64::from(BATCH);
        assert_eq!(rig.dropped_for("blocked"), blocked);
    }
}
