//! Any bytes as the frames of an HTTP/2 connection, or as its header blocks.

use throttle_common::admission::protocol::Declared;
use throttle_common::admission::protocol::Side;
use throttle_common::admission::protocol::http2::{flag, kind};
use throttle_common::packet::tcp_flags::{ACK, PSH, RST};

use crate::channel::frame;
use crate::cuts::behind_proxy;
use crate::wire::Wire;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_SEGMENT_BYTES: usize = 30_000;

/// The first byte of `input` is the size of a segment, and the two sides send half of the rest each.
/// Panics if a byte changes, or if anything is left over.
pub fn send_frames(input: &[u8]) {
    if let Some((size, rest)) = input.split_first() {
        let (requests, responses) = rest.split_at(rest.len() / 2);
        send(*size, requests, responses);
    }
}

/// The same with each half as one header block, which must say the same however it is cut.
pub fn send_blocks(input: &[u8]) {
    if let Some((size, rest)) = input.split_first() {
        let headers = |block| {
            frame(
                kind::HEADERS,
                flag::END_HEADERS | flag::END_STREAM,
                1,
                block,
            )
        };
        let (request, response) = rest.split_at(rest.len() / 2);
        let [whole, cut] = send(*size, &headers(request), &headers(response));
        assert_eq!(whole, cut, "cutting a block changed what it says");
        assert_eq!(whole.0, 1, "a block hid its call");
    }
}

/// Gives the calls and the outcomes of their samples, when they came whole and in segments.
fn send(size: u8, requests: &[u8], responses: &[u8]) -> [(u64, Vec<u8>); 2] {
    let greeting = frame(kind::SETTINGS, 0, 0, &[]);
    let streams = [
        [PREFACE, requests].concat(),
        [&greeting[..], responses].concat(),
    ];
    [MAX_SEGMENT_BYTES, usize::from(size) + 1].map(|size| {
        let kernel = behind_proxy(Declared::Http2, requests.len());
        let (mut wire, mut sent) = (Wire::connect(&kernel, 1), [0, 0]);
        for (side, stream) in [Side::Client, Side::Server].into_iter().zip(&streams) {
            for bytes in stream.chunks(size) {
                let numbers = [sent[side as usize], sent[side.other() as usize]];
                let passed = wire.carry(side, numbers, PSH | ACK, bytes);
                assert_eq!(passed.as_deref(), Some(bytes), "with no limit");
                sent[side as usize] += bytes.len();
            }
        }
        wire.reply(sent[1], sent[0], RST, b"");
        assert_eq!((kernel.flow_count(), kernel.channel_count()), (0, 0));
        assert_eq!(
            kernel.the_pool().in_flight.load(),
            kernel.leases().len() as u64
        );
        let service = kernel.the_service();
        let outcomes = kernel
            .samples
            .borrow()
            .iter()
            .map(|it| it.outcome)
            .collect();
        (service.admitted.load() + service.exempt.load(), outcomes)
    })
}
