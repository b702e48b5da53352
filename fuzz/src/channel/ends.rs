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
}

pub struct Ends {
    pub client: Peer,
    pub server: Peer,
    pub calls: BTreeMap<u32, Call>,
    /// The server ends a rejection with an empty DATA frame, as tonic does.
    has_empty_last_frame: bool,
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
            has_empty_last_frame: has(4),
        }
    }

    pub fn call(&mut self, choice: usize) {
        let stream = 1 + 2 * self.calls.len() as u32;
        let (is_plain, cookie) = (choice % 5 == 4, "c".repeat(choice));
        let path = match choice % 7 {
            6 if !is_plain => HEALTH_CHECK,
            _ => "/shop.Orders/Get",
        };
        let method = if is_plain { "GET" } else { "POST" };
        let mut request = fields(&[
            (":method", method),
            (":scheme", "http"),
            (":path", path),
            (":authority", "orders.shop.example:8080"),
        ]);
        if !is_plain {
            request.extend(fields(&[GRPC, ("te", "trailers")]));
        }
        request.extend(fields(&[("authorization", "gold"), ("cookie", &cookie)]));
        self.client
            .send_block(stream, &request, is_plain, choice / 3);
        if !is_plain {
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
        let server = &mut self.server;
        server.send_block(stream, &fields(&[(":status", "200"), GRPC]), false, form);
        server.send(kind::DATA, 0, stream, &body(stream));
        server.send_block(stream, &fields(&[("grpc-status", status)]), true, form);
        true
    }

    pub fn server_reads(&mut self, arrived: &[u8]) {
        while let Some((stream, message)) = self.server.receive(arrived) {
            let call = self.calls.get_mut(&stream).expect("no client opened it");
            match message {
                Message::Block(request, _) if request == call.request => call.is_at_work = true,
                Message::Block(request, ends_stream) => {
                    let path = value(&request, ":path");
                    assert!(matches!(path, Some("/throttle/refused" | "/_/_")));
                    assert_ne!(value(&call.request, ":path"), Some(HEALTH_CHECK));
                    assert_eq!(ends_stream, value(&call.request, ":method") == Some("GET"));
                    call.is_diverted = true;
                    self.reject(stream, value(&request, "te").is_some());
                }
                Message::Data(bytes, _) => assert_eq!(bytes, body(stream)),
                Message::Reset => call.is_at_work = false,
            }
        }
    }

    fn reject(&mut self, stream: u32, is_grpc: bool) {
        let date = "d".repeat(stream as usize % 29);
        let mut answer = fields(&[(":status", "404"), ("date", &date)]);
        if is_grpc {
            answer = fields(&[
                (":status", "200"),
                GRPC,
                ("grpc-status", "12"),
                ("date", &date),
            ]);
        }
        self.server
            .send_block(stream, &answer, !self.has_empty_last_frame, 0);
        if self.has_empty_last_frame {
            self.server.send(kind::DATA, flag::END_STREAM, stream, b"");
        }
    }

    pub fn client_reads(&mut self, arrived: &[u8]) {
        while let Some((stream, message)) = self.client.receive(arrived) {
            let call = self.calls.get_mut(&stream).expect("no client opened it");
            match message {
                Message::Block(answer, ends_stream) => {
                    let status = value(&answer, "grpc-status").or(value(&answer, ":status"));
                    (call.status, call.has_ended) = (status.map(str::to_owned), ends_stream);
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
