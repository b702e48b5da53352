//! Whole conversations over a network that reorders, repeats and loses segments.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use throttle::kernel::meters::Meters;
use throttle_fuzz::conversation::{self, Ending};
use throttle_tests::packet::{ACK, FIN, PSH, RST};

use crate::rig::{Connection, Fate, GET, OK, Rig};

const REQUESTS: &[&str] = &[
    GET,
    "POST /a HTTP/1.1\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n",
    "PUT /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
];

#[derive(Clone, Debug)]
enum Step {
    /// The next bytes, or with an offset some that are early or repeated.
    Deliver {
        offset: isize,
        length: usize,
    },
    /// The server sends up to this much of the responses that it owes.
    Respond(usize),
    RepeatResponse(Index),
    SetLimit(u64),
    EndShortLeases,
}

fn step() -> impl Strategy<Value = Step> {
    let offset = prop_oneof![3 => Just(0), 1 => -40..40_isize];
    prop_oneof![
        6 => (offset, 1..90_usize).prop_map(|(offset, length)| Step::Deliver { offset, length }),
        4 => (1..90_usize).prop_map(Step::Respond),
        1 => any::<Index>().prop_map(Step::RepeatResponse),
        1 => (0..3_u64).prop_map(Step::SetLimit),
        1 => Just(Step::EndShortLeases),
    ]
}

/// A server's stack and application, which see only what the programs pass.
struct Conversation<'a> {
    start: Connection<'a>,
    stream: Vec<u8>,
    request_ends: Vec<usize>,
    received: BTreeSet<usize>,
    sent: usize,
}

impl Conversation<'_> {
    fn in_order(&self) -> usize {
        (0..=self.stream.len())
            .find(|at| !self.received.contains(at))
            .unwrap()
    }

    fn owed(&self) -> usize {
        let in_order = self.in_order();
        self.request_ends
            .iter()
            .filter(|end| **end <= in_order)
            .count()
            * OK.len()
    }

    fn at(&self, client: usize, server: usize) -> Connection<'_> {
        let mut connection = self.start.clone();
        connection.client_next = connection.client_next.wrapping_add(client as u32);
        connection.server_next = connection.server_next.wrapping_add(server as u32);
        connection
    }

    /// False once the connection is refused.
    fn deliver(&mut self, bytes: Range<usize>) -> bool {
        let fate = (self.at(bytes.start, self.sent)).send(&self.stream[bytes.clone()]);
        if let Fate::Refused(reply, reset) = fate {
            assert_eq!(self.sent, self.owed(), "a reply overtook a response");
            let expected = self.at(self.in_order(), self.sent);
            assert_eq!(reply.tcp.sequence_number, expected.server_next);
            assert_eq!(reset.tcp.sequence_number, expected.client_next);
            return false;
        }
        if fate.is_passed() {
            self.received.extend(bytes);
            self.at(self.in_order(), self.sent).server_says(ACK, b"");
        }
        true
    }

    fn respond(&mut self, bytes: Range<usize>) {
        let responses = OK.repeat(self.request_ends.len());
        let payload = &responses.as_bytes()[bytes.clone()];
        self.at(self.in_order(), bytes.start)
            .server_says(PSH | ACK, payload);
        self.sent = self.sent.max(bytes.end);
    }

    fn take(&mut self, rig: &Rig, step: &Step) -> bool {
        match *step {
            Step::Deliver { offset, length } => {
                let start = self.in_order().saturating_add_signed(offset);
                let end = (start + length).min(self.stream.len());
                return start >= end || self.deliver(start..end);
            }
            Step::Respond(length) => self.respond(self.sent..self.owed().min(self.sent + length)),
            Step::RepeatResponse(from) => self.respond(from.index(self.sent + 1)..self.sent),
            Step::SetLimit(limit) => rig.set_limit(limit),
            Step::EndShortLeases => rig.end_short_leases(),
        }
        true
    }
}

fn metered_bytes(rig: &Rig) -> u64 {
    let (meters, mut bytes) = (Meters::open(&rig.kernel).unwrap(), 0);
    meters.table.for_each(|it| bytes += it.bytes).unwrap();
    bytes
}

#[test]
fn no_slot_is_leaked_or_freed_twice_no_reply_is_spliced_and_each_byte_is_metered() {
    let rig = Rig::serving("http", "");
    let _bystander = rig.fill();
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let scripts = (
        prop::collection::vec(select(REQUESTS), 1..5),
        prop::collection::vec(step(), 1..30),
        select(&[FIN | ACK, RST][..]),
    );
    let outcome = TestRunner::new(config).run(&scripts, |(requests, steps, ending)| {
        rig.set_limit(0);
        let metered_before = metered_bytes(&rig);
        let mut conversation = Conversation {
            start: rig.connect(),
            stream: requests.concat().into_bytes(),
            request_ends: (1..=requests.len())
                .map(|n| requests[..n].concat().len())
                .collect(),
            received: BTreeSet::new(),
            sent: 0,
        };
        let is_open = steps.iter().all(|step| {
            let is_open = conversation.take(&rig, step);
            assert!((1..=2).contains(&rig.pool().in_flight.load()));
            is_open
        });
        if is_open {
            let mut end = conversation.at(conversation.in_order(), conversation.sent);
            end.server_says(ending, b"");
            let at_socket = conversation.in_order() + conversation.sent;
            prop_assert_eq!(metered_bytes(&rig) - metered_before, at_socket as u64);
        }
        prop_assert_eq!(rig.in_flight(), 1);
        prop_assert!(rig.samples().len() <= requests.len());
        Ok(())
    });
    outcome.unwrap();
    assert!(rig.service().refused[0].load() > 0 && rig.service().deferred.load() > 0);
}

#[test]
fn in_memory_the_same_holds_of_thousands_and_the_meters_are_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    let endings = (0..20_000).map(|_| {
        let script: Vec<u8> = (0..random.usize(..80)).map(|_| random.u8(..)).collect();
        std::panic::catch_unwind(|| conversation::run(&script))
            .unwrap_or_else(|_| panic!("with the script {script:?}"))
    });
    let expected = [Ending::Refused, Ending::Whole, Ending::CutShort];
    assert_eq!(endings.collect::<BTreeSet<_>>(), expected.into());
}

#[test]
fn of_three_that_race_for_the_last_slot_one_wins() {
    let rig = Rig::serving("http", "");
    rig.set_limit(1);
    let ingress = rig.kernel.program("ingress_ethernet").unwrap();
    for _ in 0..50 {
        let mut racers = [(); 3].map(|()| rig.connect());
        let frames = racers
            .each_ref()
            .map(|it| it.client_packet(ACK).payload(GET).frame());
        let (admitted, start) = (rig.pool().admitted.load(), std::sync::Barrier::new(3));
        rig.host.enter(|| {
            thread::scope(|scope| {
                for frame in &frames {
                    scope.spawn(|| {
                        start.wait();
                        ingress.run(frame).unwrap()
                    });
                }
            });
        });
        assert_eq!(
            (rig.pool().admitted.load() - admitted, rig.in_flight()),
            (1, 1)
        );
        for racer in &mut racers {
            racer.server_says(RST, b"");
        }
    }
}
