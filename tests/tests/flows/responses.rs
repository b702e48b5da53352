//! A request lasts while the server works on its response.

use std::thread::sleep;
use std::time::Duration;

use throttle::kernel::monotonic_ns;
use throttle_common::admission::layout::records::{Sample, outcome};
use throttle_common::admission::slots::{self, Slot, Stage};
use throttle_tests::client4;
use throttle_tests::packet::{ACK, FIN};

use crate::rig::{Connection, GET, OK, Rig};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const DOWNLOAD: &str = "HTTP/1.1 200 OK\r\nContent-Length: 30000\r\n\r\n";

fn stages(rig: &Rig) -> Vec<Stage> {
    let leases = rig.budgets.slots.iter().filter_map(Slot::lease);
    leases.map(|it| it.stage()).collect()
}

/// What the daemon does in time, with every lease at its shortest.
fn sweep(rig: &Rig) {
    rig.set_leases(1, 1);
    let leases = rig.budgets.slots.iter().filter_map(Slot::lease);
    for lease in leases.filter(|it| it.is_expired(&rig.budgets, monotonic_ns())) {
        slots::release(&rig.budgets, lease.ticket);
    }
}

/// A head, and a body that takes the whole of TCP's first window.
fn begin_download(rig: &Rig) -> Connection<'_> {
    let mut connection = rig.connect();
    connection.send(GET);
    connection.reply(DOWNLOAD);
    (0..15).for_each(|_| connection.reply([b'x'; 1000]));
    connection
}

#[test]
fn a_streamed_response_holds_its_slot_to_its_end_however_that_is_marked() {
    let rig = Rig::serving("http", "");
    for (head, piece, end) in [
        (CHUNKED, "1\r\na\r\n", "0\r\n\r\n"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", "a", "b"),
        ("HTTP/1.0 200 OK\r\n\r\n", "a", ""),
    ] {
        let mut connection = rig.connect();
        connection.send(GET);
        connection.reply(head);
        let after_head_ns = monotonic_ns();
        connection.reply(piece);
        assert_eq!(
            (stages(&rig), rig.samples()),
            (vec![Stage::Responding], vec![])
        );
        let flags = if end.is_empty() { FIN | ACK } else { ACK };
        connection.server_says(flags, end.as_bytes());

        let [sample] = rig.samples()[..] else {
            panic!("not one sample")
        };
        let asked_ns = sample.finished_ns - sample.latency_ns;
        assert!(
            asked_ns + sample.first_byte_ns < after_head_ns && after_head_ns < sample.finished_ns
        );
        assert_eq!(
            (sample.last_byte_ns, rig.in_flight()),
            (sample.latency_ns, 0)
        );
        assert!(sample.has(Sample::STREAMED));
    }
}

#[test]
fn a_slow_reader_holds_no_slot_and_adds_nothing_to_the_latency() {
    let rig = Rig::serving("http", "");
    let mut connection = begin_download(&rig);
    assert_eq!(stages(&rig), [Stage::Uncertain]);
    let stalled_ns = monotonic_ns();
    connection.run_client(&connection.client_packet(ACK).window(0));
    assert_eq!(rig.in_flight(), 0);
    for _ in 0..15 {
        connection.client_says(ACK, b"");
        connection.reply([b'x'; 1000]);
        assert_eq!(rig.in_flight(), 0);
    }
    let sample = rig.samples()[0];
    assert!(sample.finished_ns < stalled_ns && sample.last_byte_ns > sample.latency_ns);
    assert_eq!(sample.flags, Sample::STREAMED);
}

#[test]
fn a_server_that_pauses_with_nothing_under_way_is_still_working() {
    let rig = Rig::serving("http", "");
    let mut connection = begin_download(&rig);
    connection.client_says(ACK, b"");
    assert_eq!(stages(&rig), [Stage::Responding]);
}

#[test]
fn a_strict_slot_outlasts_every_lease_unless_its_route_opts_out() {
    let opt_out = "[[service.route]]\npath = \"/events\"\nstrict = false";
    let rig = Rig::serving("http", &format!("limit = 9\n{opt_out}"));
    let [mut slow, mut left, mut events] = [(); 3].map(|()| rig.connect());
    slow.send(GET);
    left.send(GET);
    left.client_says(FIN | ACK, b"");
    events.send("GET /events HTTP/1.1\r\n\r\n");
    let mut download = begin_download(&rig);
    download.run_client(&download.client_packet(ACK).window(0));
    sweep(&rig);
    assert_eq!(rig.in_flight(), 3);

    slow.reply(OK);
    left.reply(OK);
    download.reset();
    assert_eq!(rig.in_flight(), 0);
}

#[test]
fn a_quota_of_concurrency_holds_to_the_end_and_leaves_other_clients_their_leases() {
    let tenants = "[[tenant]]\nname = 'capped'\nsources = '198.19.1.0/24'\nconcurrency = 2
        [[tenant]]\nname = 'free'\nsources = '198.19.2.0/24'";
    let rig = Rig::serving("http", tenants);
    let [mut slow, mut stream, mut free, mut nobody] =
        [1, 1, 2, 3].map(|network| rig.connect_from(client4(network, 1)));
    for connection in [&mut slow, &mut stream, &mut free, &mut nobody] {
        assert!(connection.send(GET).is_passed());
    }
    stream.reply(CHUNKED);
    sweep(&rig);
    assert_eq!(rig.in_flight(), 2);
    let ask = || rig.connect_from(client4(1, 2)).ask(GET);
    assert_eq!(ask(), 429);
    stream.reply("0\r\n\r\n");
    assert_eq!(ask(), 200);
}

#[test]
fn a_fixed_cap_that_is_not_strict_counts_a_request_until_its_response_begins() {
    let tenant = "[[tenant]]\nname = \"t\"\nsources = [\"0.0.0.0/0\"]\nconcurrency = 1";
    for (more, is_fixed, in_flight) in [("limit = 1", 1, 0), (tenant, 0, 2)] {
        let rig = Rig::serving("http", &format!("strict = false\n{more}"));
        rig.set_limit(is_fixed);
        rig.pool().is_fixed.store(is_fixed);
        let streams = [(); 2].map(|()| {
            let mut stream = rig.connect();
            assert!(stream.send(GET).is_passed());
            stream.reply(CHUNKED);
            stream
        });
        assert_eq!(rig.in_flight(), in_flight);
        for mut stream in streams {
            stream.reply("0\r\n\r\n");
        }
        let flags: Vec<_> = rig.samples().iter().map(|it| it.flags).collect();
        assert_eq!((rig.in_flight(), flags), (0, vec![Sample::STREAMED; 2]));
        let mut tenants = rig.budgets.tenants.iter();
        assert!(tenants.all(|it| it.in_flight.load() == 0));
    }
}

#[test]
fn a_request_whose_client_left_counts_until_the_server_answers_it() {
    let rig = Rig::serving("http", "");
    rig.set_leases(u64::MAX, 1000);
    rig.pool().abandoned_lease_ns.store(u64::MAX);
    let mut connection = rig.connect();
    connection.send(GET);
    connection.client_says(FIN | ACK, b"");
    sweep(&rig);
    assert_eq!(stages(&rig), [Stage::Abandoned]);
    connection.reply(CHUNKED);

    let told = rig
        .samples()
        .into_iter()
        .map(|it| (it.outcome, it.has(Sample::LATE)));
    let expected = [(outcome::ABANDONED, false), (outcome::ANSWERED, true)];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert_eq!((rig.in_flight(), rig.pool().completed.load()), (0, 1));
}

#[test]
fn heartbeats_that_get_no_answer_take_no_slot_and_are_never_deferred() {
    let rig = Rig::serving("tcp", "");
    let mut socket = rig.connect();
    socket.send("ping");
    sleep(Duration::from_millis(550));
    socket.send("ping");
    assert_eq!(rig.in_flight(), 0);

    let _other = rig.fill();
    socket.reply("a push");
    assert!(socket.send("ping").is_passed());
    assert_eq!((rig.in_flight(), rig.samples()), (1, vec![]));
}
