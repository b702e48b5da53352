//! HTTP/2 inside TLS, and the records of clients that pad them.

use throttle_fuzz::hello::{self, choosing, offering};
use throttle_tests::CLIENT4;
use throttle_tests::packet::SYN;

use crate::rig::{Connection, Rig};
use crate::turns::records;

const BOTH: [&str; 2] = ["h2", "http/1.1"];
/// Of content.
const PREFACE_AND_SETTINGS: u16 = 24 + 9 + 18 + 13;
const SETTINGS: u16 = 9 + 18 + 13;
const ACK: u16 = 9;
const WINDOW_UPDATE: u16 = 13;
const CALL: u16 = 60;
const ANSWER: u16 = 200;

#[derive(Clone, Copy, Debug)]
enum Version {
    /// With the server's choice.
    Tls12(&'static str),
    /// With the suite, the length of its hash, and the client's padding.
    Tls13(u16, u16, u16),
    /// TLS 1.3 with the client's certificate and `Finished` in one record, which hides this padding.
    Packed(u16),
}

const PLAIN_13: Version = Version::Tls13(0x1302, 48, 0);
const JAVA: [Version; 2] = [
    Version::Tls13(0x1301, 32, 16),
    Version::Tls13(0x1302, 48, 16),
];

struct Session<'a> {
    connection: Connection<'a>,
    /// What the client's records add to their content, and the server's.
    overheads: [u16; 2],
}

impl<'a> Session<'a> {
    fn open(rig: &'a Rig, version: Version, offer: &[&str]) -> Self {
        let mut connection = rig.connect();
        connection.send(offering(offer));
        let overheads = match version {
            Version::Tls12(choice) => {
                connection.reply([choosing(0xc02f, &[choice]), records(&[(22, 900)])].concat());
                connection.send(records(&[(22, 37), (20, 1), (22, 40)]));
                connection.reply(records(&[(20, 1), (22, 40)]));
                [24, 24]
            }
            Version::Tls13(suite, hash, padding) => {
                connection.reply([choosing(suite, &[]), records(&[(20, 1), (23, 900)])].concat());
                connection.send(records(&[(20, 1), (23, 4 + hash + 17 + padding)]));
                connection.reply(records(&[(23, 250), (23, 250)]));
                [17 + padding, 17]
            }
            Version::Packed(padding) => {
                connection.reply([choosing(0x1302, &[]), records(&[(20, 1), (23, 900)])].concat());
                connection.send(records(&[(20, 1), (23, 530 + padding)]));
                connection.reply(records(&[(23, 250), (23, 250)]));
                [17 + padding, 17]
            }
        };
        Self {
            connection,
            overheads,
        }
    }

    /// Whether it passes.
    fn send(&mut self, bytes: u16) -> bool {
        (self
            .connection
            .send(records(&[(23, bytes + self.overheads[0])])))
        .is_passed()
    }

    fn reply(&mut self, bytes: u16) {
        self.connection
            .reply(records(&[(23, bytes + self.overheads[1])]));
    }
}

#[test]
fn calls_are_timed_by_turns_and_other_frames_are_not() {
    let rig = Rig::serving("tls", "");
    let versions = [Version::Tls12("h2"), PLAIN_13, JAVA[0], JAVA[1]];
    let packed = [0, 16].map(Version::Packed);
    for (opened, version) in (1..).zip(versions.into_iter().chain(packed)) {
        let mut session = Session::open(&rig, version, &BOTH);
        session.send(PREFACE_AND_SETTINGS);
        assert_eq!(rig.in_flight(), 0, "{version:?}");
        session.send(CALL);
        session.reply(SETTINGS);
        session.reply(ACK);
        session.send(ACK);
        session.send(CALL);
        assert_eq!(
            (rig.in_flight(), rig.samples().len()),
            (1, 0),
            "{version:?}"
        );
        session.reply(ANSWER);
        session.send(WINDOW_UPDATE);
        assert_eq!(
            (rig.in_flight(), rig.samples().len()),
            (0, 1),
            "{version:?}"
        );
        assert_eq!(rig.service().multiplexed_tls.load(), opened);

        // The first few calls are a newcomer's, and are left out.
        let kept = &rig.service().kept_tls;
        let calls = kept.calls.load();
        for _ in 0..10 {
            assert!(session.send(CALL));
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        session.reply(ANSWER);
        assert_eq!(kept.calls.load() - calls, 8);
        assert_eq!((kept.answers.load(), rig.samples().len()), (opened, 1));
    }
}

#[test]
fn a_full_pool_refuses_new_connections_and_spares_open_ones_that_may_be_multiplexed() {
    let rig = Rig::serving("tls", "");
    let mut holder = Session::open(&rig, PLAIN_13, &[]);
    holder.send(CALL);
    // Under TLS 1.3 an offer of both leaves it open, until the settings are acknowledged or should have been.
    for (version, offer, turns, acknowledges, is_spared) in [
        (PLAIN_13, &BOTH[..], 1, false, true),
        (PLAIN_13, &BOTH, 2, false, false),
        (PLAIN_13, &BOTH, 2, true, true),
        (PLAIN_13, &["http/1.1"], 1, true, false),
        (PLAIN_13, &["h2"], 2, false, true),
        (Version::Tls12("http/1.1"), &BOTH, 1, true, false),
        (Version::Tls12("h2"), &BOTH, 2, false, true),
        (Version::Tls12("h2"), &BOTH, 0, false, false),
        (JAVA[0], &[], 0, false, false),
        (JAVA[1], &[], 0, false, false),
    ] {
        rig.set_limit(0);
        rig.service().chooses_http2.store(0);
        let mut session = Session::open(&rig, version, offer);
        for _ in 0..turns {
            session.send(ANSWER);
            if acknowledges {
                session.send(ACK);
            }
            session.reply(ANSWER);
        }
        rig.set_limit(1);
        let refused = rig.pool().refused.load();
        assert_eq!(
            session.send(ANSWER),
            is_spared,
            "{version:?} {offer:?} after {turns}"
        );
        assert_eq!(rig.pool().refused.load() == refused, is_spared);
        assert!(rig.unopened(CLIENT4).client_says(SYN, b"").answer().tcp.rst);
        session.reply(ANSWER);
    }
}

#[test]
fn in_memory_a_damaged_hello_is_read_as_a_plain_parser_reads_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for offer in [&BOTH[..], &["h2"], &["postgresql"], &[]]
        .into_iter()
        .cycle()
        .take(400)
    {
        let mut input = [&[random.u8(..)], &offering(offer)[5..]].concat();
        for _ in 0..3 {
            hello::check(&input);
            let place = random.usize(..input.len());
            input[place] = random.u8(..20);
        }
    }
}
