//! On a reused connection a refusal comes between responses, never within one.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use throttle_tests::{Testbed, wait_for};

use crate::support::http::Connection;
use crate::support::nginx::{Manual, Site, page};

/// A request for each way in which a response can end.
#[derive(Clone, Copy, Debug)]
enum Framing {
    ContentLength,
    Chunked,
    Head,
    NoContent,
    NotModified,
}

impl Framing {
    const ALL: [Self; 5] = [
        Self::ContentLength,
        Self::Chunked,
        Self::Head,
        Self::NoContent,
        Self::NotModified,
    ];

    fn send(self, connection: &mut Connection) {
        match self {
            Self::ContentLength => connection.send("GET /page", ""),
            Self::Chunked => connection.send("GET /chunked/page", ""),
            Self::Head => connection.send("HEAD /page", ""),
            Self::NoContent => connection.send("GET /empty", ""),
            Self::NotModified => connection.send("GET /page", "If-None-Match: *\r\n"),
        }
    }

    /// Reads the response, which must be intact or a refusal; false if it is a refusal.
    fn receive(self, connection: &mut Connection) -> bool {
        let head = connection.head();
        if head.status == 503 {
            return false;
        }
        let (status, body) = match self {
            Self::ContentLength | Self::Chunked => (200, page()),
            Self::Head => (200, Vec::new()),
            Self::NoContent => (204, Vec::new()),
            Self::NotModified => (304, Vec::new()),
        };
        assert_eq!(head.status, status, "{self:?}");
        let is_chunked = head.headers.contains_key("transfer-encoding");
        assert_eq!(is_chunked, matches!(self, Self::Chunked));
        let is_intact = matches!(self, Self::Head) || connection.body(&head) == body;
        assert!(is_intact, "{self:?}: the body is corrupt");
        true
    }
}

#[test]
fn a_request_after_any_kind_of_whole_response_is_refused_aloud() {
    for bed in [Testbed::new(), Testbed::without_offloads()] {
        let site = Site::on(bed);
        let _daemon = site.protect();
        for framing in Framing::ALL {
            wait_for("a slot to be held for a whole request", || {
                let mut connection = site.connect();
                framing.send(&mut connection);
                framing.receive(&mut connection).then_some(())?;
                let _slot = site.manual_request();
                let is_refused = connection.get("/empty") == 503;
                assert!(is_refused || !site.is_busy(), "admitted after {framing:?}");
                is_refused.then_some(())
            });
        }
    }
}

#[test]
fn a_request_pipelined_into_a_pause_leaves_the_response_intact() {
    const HALF: &[u8] = b"text that ends as chunks do\r\n0\r\n\r\n";
    let site = Site::new();
    let _daemon = site.protect_until_first_byte();
    let content_length = format!("Content-Length: {}\r\n", 2 * HALF.len());
    for length_header in [&content_length, ""] {
        let Manual {
            mut backend,
            mut client,
        } = site.manual_request();
        write!(backend, "HTTP/1.0 200 OK\r\n{length_header}\r\n").unwrap();
        backend.write_all(HALF).unwrap();
        let head = client.head();
        let slot = site.manual_request();

        // The client has every byte sent so far, so only the framing says that more is to come.
        client.send("GET /empty", "");
        thread::sleep(Duration::from_millis(50));
        backend.write_all(HALF).unwrap();
        drop(backend);
        assert_eq!(client.body(&head), HALF.repeat(2));
        drop(slot);
        assert!(matches!(client.head().status, 204 | 503));
    }
}

#[test]
fn pipelines_that_race_for_one_slot_get_intact_responses_in_order() {
    let site = Site::new();
    let _daemon = site.protect();
    let deadline = Instant::now() + Duration::from_secs(2);
    let race = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut answered, mut refused) = (0, 0);
        while Instant::now() < deadline {
            let mut connection = site.connect();
            let pipeline = [(); 6].map(|()| random.choice(Framing::ALL).unwrap());
            // Holds the slot long enough for the others to meet it.
            connection.send("GET /model", "");
            for framing in pipeline {
                thread::sleep(Duration::from_micros(random.u64(..1500)));
                framing.send(&mut connection);
            }
            let first = connection.head();
            connection.body(&first);
            if first.status == 200 && pipeline.iter().all(|it| it.receive(&mut connection)) {
                answered += 1;
            } else {
                refused += 1;
            }
        }
        (answered, refused)
    };
    let counts = thread::scope(|scope| {
        let racers = [1, 2, 3, 4].map(|seed| scope.spawn(move || race(seed)));
        racers.map(|racer| racer.join().unwrap())
    });
    assert!(counts.iter().any(|&(answered, _)| answered > 0));
    assert!(counts.iter().any(|&(_, refused)| refused > 0));
}
