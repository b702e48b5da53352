//! Blocks and allows over time, and against each other.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use throttle::policy::{Change, Flags, FleetLayer, Layers, Policy, Verdict};

const START: SystemTime = SystemTime::UNIX_EPOCH;

fn layers(config: &str, fleet_blocks: Vec<Change>) -> Layers {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("c.toml"), config).unwrap();
    std::fs::write(dir.path().join("list.txt"), "192.0.2.0/29").unwrap();
    let fleet = FleetLayer {
        blocks: fleet_blocks,
        ..FleetLayer::default()
    };
    let layers = Layers::load(Some(&dir.path().join("c.toml")), &Flags::default());
    layers.unwrap().with_fleet(Some(&fleet)).unwrap()
}

fn at(seconds: u64) -> SystemTime {
    START + Duration::from_secs(seconds)
}

/// Such as `block`, or `allow 10` for one that expires after ten seconds.
fn change(text: &str, prefix: IpNet) -> Change {
    let (verb, seconds) = text.split_once(' ').unwrap_or((text, ""));
    let expires = seconds.parse().ok().map(at);
    match verb {
        "block" => Change::Block { prefix, expires },
        "allow" => Change::Allow { prefix, expires },
        _ => Change::Unblock { prefix },
    }
}

/// As the daemon keeps them.
fn add(list: &mut Vec<Change>, new: Change) {
    list.retain(|earlier| !new.replaces(earlier));
    list.push(new);
}

fn verdict(policy: &Policy, address: &str) -> Option<Verdict> {
    let (_, listing) = policy.lists.lookup(address.parse::<IpAddr>().unwrap())?;
    Some(listing.verdict).filter(|it| *it != Verdict::Unlisted)
}

#[test]
fn a_change_that_expires_leaves_what_was_there_before_it() {
    let (block, allow) = (Some(Verdict::Block), Some(Verdict::Allow));
    let prefix = "192.0.2.1/32".parse().unwrap();
    // The verdicts at first, after 5 s and after 20 s.
    for (config, of_fleet, commands, verdicts) in [
        ("", None, &["block", "block 1"][..], [block, block, block]),
        ("", None, &["block 10", "block 1"], [block, block, None]),
        ("", None, &["block 1", "block 10"], [block, block, None]),
        ("", None, &["allow", "allow 1"], [allow, allow, allow]),
        ("", None, &["allow 10", "allow 1"], [allow, allow, None]),
        (
            "",
            None,
            &["block", "allow 10", "block 1"],
            [block, allow, block],
        ),
        ("", Some("block 10"), &["block 1"], [block, block, None]),
        (
            "block = '192.0.2.0/24'",
            None,
            &["unblock", "block 1"],
            [block, None, None],
        ),
        (
            "block = '192.0.2.0/24'",
            None,
            &["unblock", "allow 1"],
            [allow, None, None],
        ),
    ] {
        let layers = layers(
            config,
            Vec::from_iter(of_fleet.map(|it| change(it, prefix))),
        );
        let mut list = Vec::new();
        for command in commands {
            add(&mut list, change(command, prefix));
        }
        let policies = [0, 5, 20].map(|seconds| layers.policy(&list, at(seconds)).unwrap());
        assert_eq!(
            policies.each_ref().map(|it| verdict(it, "192.0.2.1")),
            verdicts,
            "{commands:?}"
        );
        // The kernel lifts an entry by itself, so it must not be told of an end that is none.
        if verdicts[0] == verdicts[1] {
            assert_ne!(policies[0].lists.next_expiry(), Some(at(1)), "{commands:?}");
        }
    }
}

#[test]
fn allow_wins_spares_an_address_whoever_blocks_it() {
    let run_time = |prefix: &str| vec![change("block", prefix.parse().unwrap())];
    for (lists, changes) in [
        ("allow = '192.0.2.0/24'\nblock = '192.0.2.1'", vec![]),
        ("allow_files = 'list.txt'\nblock = '192.0.2.1'", vec![]),
        ("allow_files = 'list.txt'\nblock = '192.0.2.0/29'", vec![]),
        ("allow = '192.0.2.0/24'", run_time("192.0.2.1/32")),
        ("allow = '192.0.2.1'", run_time("192.0.2.1/32")),
    ] {
        for (allow_wins, wanted) in [(false, Verdict::Block), (true, Verdict::Allow)] {
            let layers = layers(&format!("allow_wins = {allow_wins}\n{lists}"), Vec::new());
            let policy = layers.policy(&changes, START).unwrap();
            assert_eq!(verdict(&policy, "192.0.2.1"), Some(wanted), "{lists}");
        }
    }
}

#[test]
fn an_allow_of_the_operator_beats_a_list_file() {
    let allow = [change("allow", "192.0.2.0/24".parse().unwrap())];
    for (config, changes) in [("allow = '192.0.2.0/24'", &[][..]), ("", &allow)] {
        let layers = layers(
            &format!("{config}\nblock_files = 'list.txt'\nblock = '192.0.2.2'"),
            Vec::new(),
        );
        let policy = layers.policy(changes, START).unwrap();
        assert_eq!(verdict(&policy, "192.0.2.1"), Some(Verdict::Allow));
        assert_eq!(verdict(&policy, "192.0.2.2"), Some(Verdict::Block));
        assert_eq!(policy.warnings(), [""; 0]);
    }
}

#[test]
fn merging_only_what_a_change_overlaps_gives_the_whole_merge() {
    let mut random = fastrand::Rng::with_seed(15);
    let mut any_change = || {
        let address = Ipv4Addr::new(192, 0, 2, random.u8(..16));
        let prefix = IpNet::new(address.into(), random.u8(27..=32))
            .unwrap()
            .trunc();
        let verbs = [
            "block", "block 9", "block 5", "allow", "allow 9", "unblock", "unblock",
        ];
        (
            change(random.choice(verbs).unwrap(), prefix),
            random.usize(..40),
        )
    };
    for allow_wins in [false, true] {
        let config = format!(
            "allow_wins = {allow_wins}\nblock = '192.0.2.8/30'\nallow = '192.0.2.2'\nblock_files = 'list.txt'"
        );
        let layers = layers(&config, vec![any_change().0, any_change().0]);
        let (mut list, mut policy) = (Vec::new(), layers.policy([], START).unwrap());
        for _ in 0..1000 {
            let (new, position) = any_change();
            let touched = if position < list.len() {
                list.remove(position)
            } else {
                add(&mut list, new.clone());
                new
            };
            policy =
                (layers.policy_from(&policy, &[touched.prefix().unwrap()], &list, START)).unwrap();
            assert_eq!(policy, layers.policy(&list, START).unwrap(), "{list:?}");
        }
    }
}
