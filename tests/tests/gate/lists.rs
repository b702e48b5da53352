//! Blocks and allows: the longest prefix decides.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use throttle::daemon::gate::Gate;
use throttle::policy::{ListFiles, Listing, Policy, Spared, Verdict};
use throttle_tests::{CLIENT4, CLIENT6, Packet, SERVER4, client4};

use crate::rig::{Rig, TEN_PACKETS, ip, tcp, udp};

fn list(policy: &mut Policy, prefix: &str, verdict: Verdict, seconds: Option<u64>) {
    let expires = seconds.map(|it| SystemTime::now() + Duration::from_secs(it));
    (policy.lists.entries).insert(prefix.parse().unwrap(), Listing { verdict, expires });
}

/// Few enough bits vary that prefixes nest, touch each other and reach both ends of the space.
fn clustered_address(random: &mut fastrand::Rng) -> IpAddr {
    let fill = if random.bool() { 0 } else { u128::MAX };
    if random.bool() {
        Ipv4Addr::from_bits(fill as u32 ^ (random.u32(..) & 0xc080_0107)).into()
    } else {
        Ipv6Addr::from_bits(fill ^ (random.u128(..) & (0xc << 124 | 0x7 << 63 | 0x7))).into()
    }
}

#[test]
fn the_kernel_agrees_with_the_policy_on_nested_lists() {
    let mut rig = Rig::new("");
    let mut random = fastrand::Rng::with_seed(7);
    for size in (0..40).map(|round| round * 3) {
        let mut policy = Policy::parse("[per_source]\npackets = \"1/s\"").unwrap();
        let mut filed = std::collections::BTreeMap::new();
        for _ in 0..size {
            let address = clustered_address(&mut random);
            let longest = IpNet::from(address).max_prefix_len();
            let length = *random
                .choice(&[0, 1, 2, 9, longest / 2, longest - 2, longest - 1, longest])
                .unwrap();
            let prefix = IpNet::new(address, length).unwrap().trunc();
            if random.bool() {
                filed.insert(prefix, random.bool());
            } else {
                list(
                    &mut policy,
                    &prefix.to_string(),
                    *random.choice(Verdict::ALL).unwrap(),
                    None,
                );
            }
        }
        let of = |blocks| {
            filed
                .iter()
                .filter(move |it| *it.1 == blocks)
                .map(|it| *it.0)
        };
        policy.lists.files = Arc::new(ListFiles {
            block: of(true).collect(),
            allow: of(false).collect(),
        });
        policy.lists.allow_wins = size % 4 == 0;
        let some_network = |_| {
            let host = IpNet::from(clustered_address(&mut random));
            std::iter::successors(Some(host), IpNet::supernet)
                .nth(random.usize(..26))
                .unwrap()
        };
        let networks = IpNet::aggregate(&(0..size % 7).map(some_network).collect());
        let spared = |network| Spared {
            network,
            is_proxy: true,
            entry: network,
        };
        policy.lists.spared = networks.into_iter().map(spared).collect();
        rig.apply(&policy);
        for _ in 0..100 {
            rig.advance(Duration::from_secs(1));
            let address = clustered_address(&mut random);
            let expected = match policy.lists.lookup(address).map(|it| it.1.verdict) {
                Some(Verdict::Block) => 0,
                Some(Verdict::Allow) => 2,
                Some(Verdict::Unlisted) | None => 1,
            };
            assert_eq!(
                rig.passed(&udp(address), 2),
                expected,
                "{address} in {:?}",
                policy.lists
            );
        }
    }
}

#[test]
fn every_edge_of_scattered_prefixes_is_found_in_files_and_in_the_trie() {
    let mut rig = Rig::new("");
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..24 {
        let (size, spread) = (1 << (round % 9), random.u32(..100));
        let base = random.u128(..) | 1 << 127;
        let mut block: Vec<IpNet> = (0..size)
            .map(|_| {
                let bits = base ^ random.u128(..) >> spread;
                if random.bool() {
                    IpNet::new(Ipv6Addr::from_bits(bits).into(), random.u8(12..=128))
                } else {
                    let bits = (base >> 96) as u32 ^ random.u32(..) >> (spread / 4);
                    IpNet::new(Ipv4Addr::from_bits(bits).into(), random.u8(8..=32))
                }
            })
            .map(|prefix| prefix.unwrap().trunc())
            .collect();
        block.sort_unstable();
        block.dedup();
        let (mut filed, mut inline) = (Policy::default(), Policy::default());
        for prefix in &block {
            list(&mut inline, &prefix.to_string(), Verdict::Block, None);
        }
        let edges: Vec<_> = (block.iter())
            .flat_map(|it| [it.network(), it.broadcast()])
            .flat_map(|edge| [-1, 0, 1].map(|step| beside(edge, step)))
            .map(|edge| (edge, inline.lists.lookup(edge).is_none()))
            .collect();
        filed.lists.files = Arc::new(ListFiles {
            block,
            allow: Vec::new(),
        });
        for policy in [filed, inline] {
            rig.apply(&policy);
            for (edge, passes) in &edges {
                assert_eq!(
                    rig.passes(&udp(*edge)),
                    *passes,
                    "{edge} in {:?}",
                    policy.lists
                );
            }
        }
    }
}

fn beside(address: IpAddr, step: i8) -> IpAddr {
    match address {
        IpAddr::V4(it) => {
            Ipv4Addr::from_bits(it.to_bits().saturating_add_signed(step.into())).into()
        }
        IpAddr::V6(it) => {
            Ipv6Addr::from_bits(it.to_bits().saturating_add_signed(step.into())).into()
        }
    }
}

#[test]
fn an_allow_that_wins_beats_the_blocks_inside_it_until_it_expires() {
    let prefixes = |texts: &[&str]| texts.iter().map(|it| it.parse().unwrap()).collect();
    let mut policy = Policy::default();
    policy.lists.files = Arc::new(ListFiles {
        block: prefixes(&["10.1.0.1/32", "10.2.0.1/32"]),
        allow: prefixes(&["10.1.0.0/16"]),
    });
    list(&mut policy, "10.2.0.0/16", Verdict::Allow, Some(1000));
    list(&mut policy, "10.1.0.2/32", Verdict::Block, None);
    list(&mut policy, "10.2.0.2/32", Verdict::Block, None);
    let mut rig = Rig::new("");
    let verdicts = |rig: &Rig| {
        ["10.1.0.1", "10.1.0.2", "10.2.0.1", "10.2.0.2"].map(|it| rig.passes(&udp(ip(it))))
    };
    rig.apply(&policy);
    assert_eq!(verdicts(&rig), [false, false, true, false]);
    policy.lists.allow_wins = true;
    rig.apply(&policy);
    assert_eq!(verdicts(&rig), [true; 4]);
    rig.advance(Duration::from_secs(2000));
    assert_eq!(verdicts(&rig), [true, true, false, false]);
}

#[test]
fn a_list_file_does_not_stop_a_lease_but_the_operator_can() {
    let offer = Packet::udp((ip("10.0.0.1"), 67), (SERVER4, 68));
    let mut rig = Rig::new("block = '10.0.0.0/8'");
    assert!(!rig.passes(&offer));
    let mut policy = Policy::default();
    policy.lists.files = Arc::new(ListFiles {
        block: vec!["10.0.0.0/8".parse().unwrap()],
        allow: Vec::new(),
    });
    rig.apply(&policy);
    assert!(rig.passes(&offer) && !rig.passes(&udp(ip("10.0.0.1"))));
}

#[test]
fn a_block_of_one_family_leaves_the_other_and_covers_management_ports() {
    let mut rig = Rig::new("block = [\"::/0\"]");
    assert!(rig.passes(&udp(CLIENT4)) && !rig.passes(&tcp(CLIENT6, 22)));
    rig.configure("block = [\"0.0.0.0/0\"]");
    assert!(rig.passes(&udp(CLIENT6)) && !rig.passes(&tcp(CLIENT4, 22)));
}

#[test]
fn an_entry_expires_by_itself_and_uncovers_the_one_beneath() {
    let mut rig = Rig::new("");
    let mut policy = Policy::default();
    list(&mut policy, "0.0.0.0/0", Verdict::Block, Some(5000));
    list(&mut policy, "198.19.0.0/16", Verdict::Allow, Some(3000));
    list(&mut policy, "198.19.1.1/32", Verdict::Block, Some(1000));
    rig.apply(&policy);
    let verdicts = [(); 4].map(|()| {
        let passes = rig.passes(&udp(client4(1, 1)));
        rig.advance(Duration::from_secs(2000));
        passes
    });
    assert_eq!(verdicts, [false, true, false, true]);
}

#[test]
fn a_new_daemon_removes_what_the_last_one_listed() {
    let mut rig = Rig::new("block = [\"198.18.0.0/24\"]");
    rig.configure("block = [\"198.18.0.0/24\"]");
    rig.gate = Gate::open(&rig.kernel).unwrap();
    assert!(!rig.passes(&udp(CLIENT4)));
    for _ in 0..2 {
        rig.configure("block = [\"192.0.2.0/24\"]");
        assert!(rig.passes(&udp(CLIENT4)));
    }
}

#[test]
fn a_list_file_as_people_get_it_blocks_and_survives_tidying() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut text = "\u{feff}; a feed\r\n\r\n192.0.2.0/24 ; SBL1\r\n".to_owned();
    write!(text, "  {CLIENT6}  # bare\r\n").unwrap();
    std::fs::write(&file, text).unwrap();
    let mut rig = Rig::new(&format!("block_files = [{:?}]\n{TEN_PACKETS}", file.path()));
    rig.gate.maps().stager().release_spare_files().unwrap();
    let sources = [ip("192.0.2.9"), CLIENT6, CLIENT4];
    assert_eq!(sources.map(|it| rig.passes(&udp(it))), [false, false, true]);
    rig.configure("");
    rig.gate.maps().stager().release_spare_files().unwrap();
    assert!(rig.passes(&udp(CLIENT6)));
}

#[test]
fn a_million_prefixes_are_searched_to_the_last() {
    let address = |number: u32| IpAddr::from(Ipv4Addr::from_bits(0x0a00_0001 + number));
    let mut policy = Policy::default();
    policy.lists.files = Arc::new(ListFiles {
        block: (0..1 << 20).map(|it| address(2 * it).into()).collect(),
        allow: Vec::new(),
    });
    let mut rig = Rig::new("");
    rig.apply(&policy);
    for number in (0..1 << 21).step_by(1001).chain((1 << 21) - 2..1 << 21) {
        assert_eq!(
            rig.passes(&udp(address(number))),
            number % 2 == 1,
            "{number}"
        );
    }
    list(&mut policy, "10.0.0.1/32", Verdict::Unlisted, None);
    rig.apply(&policy);
    assert!(rig.passes(&udp(address(0))) && !rig.passes(&udp(address(2))));
}
