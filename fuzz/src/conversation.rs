//! Whole HTTP/1.1 conversations on the in-memory kernel, over a network that cuts, reorders, repeats
//! and loses segments. A script of any bytes decides what happens next.

use std::collections::BTreeSet;
use std::ops::Range;

use throttle_common::admission::layout::rules::strictness;
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::admission::slots;
use throttle_common::packet::tcp_flags::{ACK, FIN, PSH, RST};

use crate::wire::{Fate, PORT, Wire};

const GOLD: u16 = 7;
const PROXY_HEADERS: [&[u8]; 4] = [
    b"",
    b"",
    b"PROXY TCP4 192.0.2.7 198.18.0.1 40000 8080\r\n",
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0f\xc0\0\x02\x07\xc6\x12\0\x01\x9c\x40\x1f\x90\x04\0\0",
];

/// Bodies look like heads, to tempt the reader.
const EXCHANGES: [(&str, &str); 6] = [
    (
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    ),
    (
        "POST /a HTTP/1.1\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n",
        "HTTP/1.1 201 Created\r\nContent-Length: 6\r\n\r\nHTTP/1",
    ),
    (
        "PUT /b/1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
    ),
    (
        "HEAD /c HTTP/1.1\r\nX-Api-Key: gold\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n",
    ),
    (
        "GET /stream HTTP/1.1\r\nCookie: a=b\r\nX-Api-Key: gold\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\n0\r\n0\r\n\r\n",
    ),
    (
        "PATCH /d HTTP/1.1\r\n\r\n",
        "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n",
    ),
];

/// How a script went, so that a test can see that its scripts reach each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Refused,
    /// Every request was answered, and the connection closed.
    Whole,
    CutShort,
}

/// Both stacks and both applications, which see only what the programs pass.
struct Conversation<'a> {
    wire: Wire<'a>,
    requests: Vec<u8>,
    responses: Vec<u8>,
    /// Of each exchange: where its request ends, and where its response does.
    ends: Vec<(usize, usize)>,
    /// The client sends requests without waiting for responses.
    pipelines: bool,
    received: BTreeSet<usize>,
    sent: usize,
    /// Some bytes have passed out of order.
    has_gaps: bool,
}

/// Panics if a slot is leaked or freed twice, a byte of an admitted exchange changes, a reply is
/// spliced into a response, or the meters differ from what the server's socket saw.
pub fn run(script: &[u8]) -> Ending {
    let mut script = script.iter().map(|byte| usize::from(*byte));
    let mut next = || script.next();
    let options = next().unwrap_or_default();
    let mut kernel = InMemory::serving(PORT, Declared::Http);
    if options & 1 != 0 {
        kernel.add_tenant(b"x-api-key", b"gold", GOLD);
    }
    kernel.rules.unrouted.strictness = (options >> 1 & 1) as u8 * strictness::ALWAYS;
    let mut bystander = Wire::connect(&kernel, 1);
    bystander.send(0, 0, PSH | ACK, EXCHANGES[0].0.as_bytes());
    let before = Metered::read(&kernel);

    let mut conversation = Conversation::new(&kernel, options, &mut next);
    let mut is_open = true;
    while let (true, Some(kind), Some(size)) = (is_open, next(), next()) {
        is_open = conversation.step(kind, size);
        assert_slots(&kernel, 1..=2);
    }
    let ending = match options >> 5 {
        _ if !is_open => Ending::Refused,
        0 => conversation.cut_short(RST),
        1 => conversation.cut_short(FIN | ACK),
        _ => conversation.finish(),
    };
    assert_slots(&kernel, 1..=1);
    assert!(kernel.samples.borrow().len() <= conversation.ends.len());
    if ending == Ending::Whole {
        conversation.assert_metered(&before);
        assert_eq!(kernel.flow_count(), 1, "a closed connection left its flow");
    }
    ending
}

impl<'a> Conversation<'a> {
    fn new(kernel: &'a InMemory, options: usize, next: &mut impl FnMut() -> Option<usize>) -> Self {
        let (mut requests, mut responses) = (PROXY_HEADERS[options >> 2 & 3].to_vec(), Vec::new());
        let count = 1 + next().unwrap_or_default() % 4;
        let ends = (0..count).map(|_| {
            let (request, response) = EXCHANGES[next().unwrap_or_default() % EXCHANGES.len()];
            requests.extend(request.as_bytes());
            responses.extend(response.as_bytes());
            (requests.len(), responses.len())
        });
        Self {
            ends: ends.collect(),
            wire: Wire::connect(kernel, 2),
            requests,
            responses,
            pipelines: options >> 4 & 1 != 0,
            received: BTreeSet::new(),
            sent: 0,
            has_gaps: false,
        }
    }

    /// False once the connection is refused.
    fn step(&mut self, kind: usize, size: usize) -> bool {
        let (kernel, length) = (self.wire.kernel, 1 + size % 90);
        match kind % 16 {
            0..5 => return self.deliver(self.in_order(), length),
            5..7 => {
                return self.deliver((self.in_order() + kind / 16 * 5).saturating_sub(40), length);
            }
            7..11 => self.respond(self.sent..self.owed().min(self.sent + length)),
            11 => self.respond(size % (self.sent + 1)..self.sent),
            12 | 13 => {
                kernel.set_limit(size as u64 % 3);
                let is_sampling = size.is_multiple_of(3)
                    && !kernel.rules.reads_heads()
                    && kernel.rules.unrouted.strictness == strictness::NEVER;
                kernel.the_pool().is_sampling.store(is_sampling.into());
            }
            14 => kernel
                .now_ns
                .update(|now_ns| now_ns + size as u64 * 20_000_000),
            _ => {
                for lease in kernel.leases().iter().filter(|it| !it.is_waiting()) {
                    assert!(slots::release(kernel, lease.ticket));
                }
            }
        }
        true
    }

    fn in_order(&self) -> usize {
        let gap = (0..self.requests.len()).find(|at| !self.received.contains(at));
        gap.unwrap_or(self.requests.len())
    }

    /// The end of the responses to the requests that the server has whole.
    fn owed(&self) -> usize {
        let whole = self.ends.iter().rfind(|(end, _)| *end <= self.in_order());
        whole.map_or(0, |(_, end)| *end)
    }

    /// How much the client has written.
    fn written(&self) -> usize {
        let awaited = self.ends.iter().find(|(_, end)| *end > self.sent);
        (awaited.filter(|_| !self.pipelines)).map_or(self.requests.len(), |(end, _)| *end)
    }

    fn deliver(&mut self, start: usize, length: usize) -> bool {
        let bytes = start..(start + length).min(self.written());
        if bytes.is_empty() {
            return true;
        }
        match (self.wire).send(start, self.sent, PSH | ACK, &self.requests[bytes.clone()]) {
            Fate::Dropped => {}
            Fate::Passed => {
                self.has_gaps |= start > self.in_order();
                self.received.extend(bytes);
                self.wire.reply(self.sent, self.in_order(), ACK, b"");
            }
            Fate::Refused { reply_at, reset_at } => {
                assert_eq!((reply_at, reset_at), (self.sent, self.in_order()));
                let is_between = self.sent == 0 || self.ends.iter().any(|it| it.1 == self.sent);
                assert!(is_between, "a reply was spliced into a response");
                // A pipeline that lies wholly in a gap cannot be known of.
                let may_be_hidden = self.pipelines && self.has_gaps;
                assert!(
                    may_be_hidden || self.sent == self.owed(),
                    "a reply overtook a response"
                );
                return false;
            }
        }
        true
    }

    fn respond(&mut self, bytes: Range<usize>) {
        (self.wire).reply(
            bytes.start,
            self.in_order(),
            PSH | ACK,
            &self.responses[bytes.clone()],
        );
        self.sent = self.sent.max(bytes.end);
    }

    fn cut_short(&mut self, flags: u8) -> Ending {
        self.wire.reply(self.sent, self.in_order(), flags, b"");
        Ending::CutShort
    }

    /// The network mends, and the limit goes.
    fn finish(&mut self) -> Ending {
        self.wire.kernel.set_limit(0);
        while self.sent < self.responses.len() {
            let before = (self.in_order(), self.sent);
            assert!(self.deliver(before.0, self.requests.len()));
            // As a server does, it writes each response by itself.
            let end = self.ends.iter().map(|it| it.1).find(|end| *end > self.sent);
            self.respond(self.sent..end.unwrap_or_default().min(self.owed()));
            assert_ne!(
                before,
                (self.in_order(), self.sent),
                "it hangs without a limit"
            );
        }
        let (received, sent) = (self.requests.len(), self.sent);
        self.wire.send(received, sent, FIN | ACK, b"");
        self.wire.reply(sent, received + 1, FIN | ACK, b"");
        self.wire.send(received + 1, sent + 1, ACK, b"");
        Ending::Whole
    }

    fn assert_metered(&self, before: &Metered) {
        let now = Metered::read(self.wire.kernel);
        assert_eq!(now.received - before.received, self.requests.len() as u64);
        assert_eq!(now.sent - before.sent, self.responses.len() as u64);
        if !(self.pipelines && self.has_gaps) {
            assert_eq!(now.requests - before.requests, self.ends.len() as u64);
        }
    }
}

/// Of all tenants.
struct Metered {
    requests: u64,
    received: u64,
    sent: u64,
}

impl Metered {
    fn read(kernel: &InMemory) -> Self {
        let meters = [0, GOLD].map(|tenant| kernel.meter_of(tenant));
        Self {
            requests: meters.iter().map(|it| it.requests.load()).sum(),
            received: meters.iter().map(|it| it.request_bytes.load()).sum(),
            sent: meters.iter().map(|it| it.response_bytes.load()).sum(),
        }
    }
}

/// A bystander holds one throughout, so that a slot which is freed twice shows.
#[track_caller]
fn assert_slots(kernel: &InMemory, expected: std::ops::RangeInclusive<usize>) {
    let leases = kernel.leases();
    let (held, weight) = (
        leases.len(),
        leases.iter().map(|it| it.ticket.weight()).sum(),
    );
    assert_eq!(kernel.the_pool().in_flight.load(), weight);
    assert!(expected.contains(&held), "{held} slots are held");
}
