//! Who is parked in the holding queue, before the daemon has seen any of them.

use throttle_tests::client4;

use crate::rig::{GET, Rig};

const LOOPBACK_INDEX: u64 = 1;

#[test]
fn a_better_priority_finds_a_place_in_a_queue_that_a_burst_has_just_filled() {
    let gold = "[[tenant]]\nname = 'gold'\nsources = ['198.19.2.0/24']\npriority = 'high'";
    let rig = Rig::serving("http", gold);
    let _at_work = rig.fill();
    rig.budgets.settings().queue_ifindex.store(LOOPBACK_INDEX);
    rig.pool().queue_wait_ns.store(u64::MAX / 2);
    rig.pool().queue_length.store(2);
    let parked = [(1, 1), (1, 2), (1, 3), (2, 1)].map(|(network, host)| {
        rig.connect_from(client4(network, host)).send(GET);
        rig.service().parked.load()
    });
    assert_eq!(parked, [1, 2, 2, 3]);
}
