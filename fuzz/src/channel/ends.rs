//! A client and a server, and what each may get from the other.

use std::collections::BTreeMap;

use throttle_common::admission::protocol::http2::{flag, kind};

use super::hpack::{Fields, fields};
use super::peer::{Message, Peer, frame};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
const GRPC: (&str, &str) = ("content-type", "application/grpc");
/// As grpc-go, gRPC's C core, Envoy and Node greet.
const GREETINGS: [&[(u16, u32)]; 4] = [
    &[(5, 16_384)],
    &[(4, 1 << 22), (5, 1 << 22), (6, 8192)],
    &[(3, 100), (1, 4096)],
    &[],
];

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each end knows its own")]
pub struct Call {
    request: Fields,
    /// The server has seen another path, or the call itself.
    pub is_diverted: bool,
    is_at_work: bool,
    pub is_cancelled: bool,
    /// The last that the client was told.
    pub status: Option<String>,
    pub has_ended: bool,
    /// The fields of all its answer's blocks.
    answer: Fields,
}

impl Call {
    /// A field of its answer.
    pub fn told(&self, name: &str) -> Option<&str> {
        value(&self.answer, name)
    }
}

/// What the server does with a path that it does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Rejects,
    /// When it is [told to](Ends::reject_withheld).
    RejectsLater,
    Succeeds,
}

pub struct Ends {
    pub client: Peer,
    pub server: Peer,
    pub calls: BTreeMap<u32, Call>,
    /// Of the next calls: the tenant's key, and how long a token comes before it.
    pub key: &'static str,
    pub token_bytes: usize,
    pub fallback: Fallback,
    /// The server's answers end with a `date`, as Node's do.
    pub sends_dates: bool,
    /// The server ends a rejection with an empty DATA frame, as tonic does.
    has_empty_last_frame: bool,
    /// The calls that it has yet to reject, and whether each is gRPC's.
    withheld: Vec<(u32, bool)>,
}

fn value<'a>(fields: &'a Fields, name: &str) -> Option<&'a str> {
    fields.iter().find(|it| it.0 == name).map(|it| &*it.1)
}

/// It looks like the start of the next call, to tempt a reader that guesses.
fn body(stream: u32) -> Vec<u8> {
    let block = [b"\x82\x86\x84\x01\x30", &[b'a'; 0x30][..]].concat();
    frame(kind::HEADERS, flag::END_HEADERS, stream + 2, &block)
}

impl Ends {
    pub fn new(options: usize) -> Self {
        let has = |bit: u32| options >> bit & 1 != 0;
        let (mut client, mut server) = (Peer::default(), Peer::default());
        (client.written, server.read) = (PREFACE.to_vec(), PREFACE.len());
        client.send_settings(&[(2, 0)]);
        server.send_settings(GREETINGS[options & 3]);
        (client.encoder.uses_huffman, server.encoder.uses_huffman) = (has(2), has(2));
        (client.encoder.is_eager, server.encoder.is_eager) = (has(3), has(3));
        (client.is_deaf, server.is_deaf) = (options >> 5 == 7, options >> 5 == 6);
        Self {
            client,
            server,
            calls: BTreeMap::new(),
            key: "gold",
            token_bytes: 0,
            fallback: Fallback::Rejects,
            sends_dates: false,
            has_empty_last_frame: has(4),
            withheld: Vec::new(),
        }
    }

    /// Puts an exchange of HTTP/1 before all that they have written. Its request is the first call.
    pub fn begin_with(&mut self, request: &[u8], response: &[u8]) {
        self.client.written.splice(..0, request.iter().copied());
        self.server.written.splice(..0, response.iter().copied());
        self.server.read += request.len();
        self.client.read += response.len();
        self.calls.entry(1).or_default().is_at_work = true;
    }

    pub fn call(&mut self, choice: usize) {
        let stream = 1 + 2 * self.calls.len() as u32;
        let (is_plain, cookie) = (choice % 5 == 4, "c".repeat(choice));
        let path = match choice % 7 {
            6 if !is_plain => HEALTH_CHECK,
            _ => "/shop.Orders/Get",
        };
        let is_bodiless = choice % 10 == 9;
        let method = if is_bodiless { "GET" } else { "POST" };
        let mut request = fields(&[
            (":method", method),
            (":scheme", "http"),
            (":path", path),
            (":authority", "orders.shop.example:8080"),
        ]);
        if !is_plain {
            request.extend(fields(&[GRPC, ("te", "trailers")]));
        }
        if is_plain && !is_bodiless {
            request.extend(fields(&[("content-type", "text/plain")]));
        }
        if self.token_bytes != 0 {
            request.extend(fields(&[("x-token", &"X".repeat(self.token_bytes))]));
        }
        request.extend(fields(&[("authorization", self.key), ("cookie", &cookie)]));
        (self.client).send_block(stream, &request, is_bodiless, choice / 3);
        if !is_bodiless {
            (self.client).send(kind::DATA, flag::END_STREAM, stream, &body(stream));
        }
        let call = Call {
            request,
            ..Call::default()
        };
        self.calls.insert(stream, call);
    }

    pub fn cancel(&mut self, choice: usize) {
        let stream = 1 + 2 * (choice % self.calls.len().max(1)) as u32;
        if let Some(call) = self.calls.get_mut(&stream).filter(|it| !it.has_ended) {
            call.is_cancelled = true;
            self.client.send(kind::RST_STREAM, 0, stream, &[0, 0, 0, 8]);
        }
    }

    /// Finishes the oldest call that the server works on; false if there is none.
    pub fn answer(&mut self, status: &str, form: usize) -> bool {
        let Some((&stream, call)) = self.calls.iter_mut().find(|it| it.1.is_at_work) else {
            return false;
        };
        call.is_at_work = false;
        self.finish(stream, status, form);
        true
    }

    fn finish(&mut self, stream: u32, status: &str, form: usize) {
        let http_status = if status == "404" { status } else { "200" };
        let (server, mut head) = (&mut self.server, fields(&[(":status", http_status), GRPC]));
        if self.sends_dates {
            let date = format!("Thu, 01 Jan 2026 00:00:{:02} GMT", stream / 8 % 60);
            head.extend(fields(&[("date", &date)]));
        }
        server.send_block(stream, &head, false, form);
        server.send(kind::DATA, 0, stream, &body(stream));
        server.send_block(stream, &fields(&[("grpc-status", status)]), true, form);
    }

    pub fn server_reads(&mut self, arrived: &[u8]) {
        while let Some((stream, message)) = self.server.receive(arrived) {
            let call = self.calls.get_mut(&stream).expect("no client opened it");
            match message {
                Message::Block(request, _) if request == call.request => call.is_at_work = true,
                Message::Block(request, ends_stream) => {
                    let path = value(&request, ":path").expect("it has a path");
                    assert!(path.starts_with("/throttle/refused") || path == "/_/_");
                    assert_ne!(value(&call.request, ":path"), Some(HEALTH_CHECK));
                    assert_eq!(ends_stream, value(&call.request, ":method") == Some("GET"));
                    call.is_diverted = true;
                    let is_grpc = value(&request, "te").is_some();
                    let method = if is_grpc { "POST" } else { "GET" };
                    assert_eq!(value(&request, ":method"), Some(method));
                    match self.fallback {
                        Fallback::Rejects => self.reject(&[(stream, is_grpc)], path),
                        Fallback::RejectsLater => self.withheld.push((stream, is_grpc)),
                        Fallback::Succeeds => self.finish(stream, "0", 0),
                    }
                }
                Message::Data(bytes, _) => assert_eq!(bytes, body(stream)),
                Message::Reset => call.is_at_work = false,
            }
        }
    }

    /// All their heads come first, and then the frames that end them.
    pub fn reject_withheld(&mut self) {
        let calls = std::mem::take(&mut self.withheld);
        self.reject(&calls, "");
    }

    /// gRPC's message repeats the path, as grpc-go's does.
    fn reject(&mut self, calls: &[(u32, bool)], path: &str) {
        for &(stream, is_grpc) in calls {
            let date = "d".repeat(stream as usize % 29);
            let mut answer = fields(&[(":status", "404"), ("date", &date)]);
            if is_grpc {
                let message = format!("unknown service {path}");
                answer = fields(&[(":status", "200"), GRPC, ("grpc-status", "12")]);
                answer.extend(fields(&[("grpc-message", &message), ("date", &date)]));
            }
            let is_last = is_grpc && !self.has_empty_last_frame;
            self.server.send_block(stream, &answer, is_last, 0);
        }
        for &(stream, is_grpc) in calls {
            if !is_grpc || self.has_empty_last_frame {
                let page: &[u8] = if is_grpc { b"" } else { b"no such page" };
                self.server.send(kind::DATA, flag::END_STREAM, stream, page);
            }
        }
    }

    pub fn client_reads(&mut self, arrived: &[u8]) {
        while let Some((stream, message)) = self.client.receive(arrived) {
            let call = self.calls.get_mut(&stream).expect("no client opened it");
            match message {
                Message::Block(answer, ends_stream) => {
                    let status = value(&answer, "grpc-status").or(value(&answer, ":status"));
                    (call.status, call.has_ended) = (status.map(str::to_owned), ends_stream);
                    call.answer.extend(answer);
                }
                Message::Data(bytes, ends_stream) => {
                    assert!(bytes == body(stream) || call.is_diverted);
                    call.has_ended = ends_stream;
                }
                Message::Reset => panic!("the server reset nothing"),
            }
        }
    }
}
