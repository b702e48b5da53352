//! Any bytes as one side of a connection, whole and in pieces.

use throttle_common::admission::layout::rules::{Origin, proxy};
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::packet::tcp_flags::{ACK, PSH, RST};

use crate::wire::{CLIENT, Fate, PORT, Wire};

const TENANT: u16 = 1;

/// The first byte of `input` is the size of a segment; the client sends what is before the first
/// `0xff`, and the server the rest. Panics if a byte changes or a slot is left over. Returns how
/// many requests were billed to nobody and to a tenant, when they came whole and in segments.
pub fn send_whole_and_cut(declared: Declared, input: &[u8]) -> [[u64; 2]; 2] {
    let Some((size, rest)) = input.split_first() else {
        return Default::default();
    };
    let end = rest.iter().position(|byte| *byte == 0xff);
    let (requests, responses) = rest.split_at(end.unwrap_or(rest.len()));
    let responses = responses.get(1..).unwrap_or_default();
    [u16::MAX as usize / 2, usize::from(*size) + 1].map(|size| {
        let kernel = behind_proxy(declared, input.len());
        let (mut wire, mut sent) = (Wire::connect(&kernel, 1), [0, 0]);
        for bytes in requests.chunks(size) {
            assert_eq!(wire.send(sent[0], 0, PSH | ACK, bytes), Fate::Passed);
            sent[0] += bytes.len();
        }
        let billed = [0, TENANT].map(|tenant| kernel.meter_of(tenant).requests.load());
        for bytes in responses.chunks(size) {
            wire.reply(sent[1], sent[0], PSH | ACK, bytes);
            sent[1] += bytes.len();
        }
        wire.reply(sent[1], sent[0], RST, b"");
        assert_eq!(
            (kernel.the_pool().in_flight.load(), kernel.flow_count()),
            (0, 0)
        );
        billed
    })
}

/// The bits of `choice` pick how headers are read.
pub(crate) fn behind_proxy(declared: Declared, choice: usize) -> InMemory {
    let mut kernel = InMemory::serving(PORT, declared);
    kernel.add_tenant(b"x-api-key", b"gold", TENANT);
    kernel.rules.uses_forwarded = (choice & 1) as u8;
    kernel.rules.tenant_header_is_host = (choice >> 1 & 1) as u8;
    let origin = Origin {
        tenant: 0,
        proxy: proxy::SETS_HEADERS,
    };
    (kernel.origins).insert(std::net::IpAddr::from(CLIENT).into(), origin);
    kernel
}
