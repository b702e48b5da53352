//! The hellos of TLS: how to write one, and any bytes in the place of one.

use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::packet::tcp_flags::{ACK, PSH};

use crate::wire::{Fate, PORT, Wire};

const ALPN: u8 = 16;
/// The message's type and length, the version and the random.
const FIXED_BYTES: usize = 4 + 2 + 32;
const RECORD_HEADER_BYTES: usize = 5;

fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [
        &bytes.len().to_be_bytes()[size_of::<usize>() - width..],
        bytes,
    ]
    .concat()
}

/// A client's record. Its other fields hold what only looks like an offer of HTTP.
pub fn offering(protocols: &[&str]) -> Vec<u8> {
    hello(1, protocols, |decoy| {
        [sized(2, &decoy[..36]), sized(1, &[0])].concat()
    })
}

/// A server's, likewise.
pub fn choosing(suite: u16, protocols: &[&str]) -> Vec<u8> {
    hello(2, protocols, |_| [&suite.to_be_bytes()[..], &[0]].concat())
}

fn hello(kind: u8, protocols: &[&str], ciphers: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let decoy = b"\0\x10\0\x0e\0\x0c\x02h2\x08http/1.1".repeat(20);
    let names: Vec<_> = (protocols.iter())
        .flat_map(|it| sized(1, it.as_bytes()))
        .collect();
    let mut extensions = vec![
        (51, decoy.clone()),
        (23, Vec::new()),
        (21, decoy[..40].to_vec()),
    ];
    if !names.is_empty() {
        extensions.insert(2, (ALPN, sized(2, &names)));
    }
    let encode = |(kind, data): &(u8, Vec<u8>)| [vec![0, *kind], sized(2, data)].concat();
    let fields = [
        [&[3, 3], &decoy[..32]].concat(),
        sized(1, &decoy[..32]),
        ciphers(&decoy),
        sized(2, &extensions.iter().flat_map(encode).collect::<Vec<_>>()),
    ];
    let message = [vec![kind], sized(3, &fields.concat())].concat();
    [vec![22, 3, 1], sized(2, &message)].concat()
}

/// The first byte is the size of a segment, and the rest follows a record's header. Both ends send it.
/// Panics unless it is read alike however it is cut, and as a plain parser reads it.
pub fn check(input: &[u8]) {
    let Some((size, message @ [_, ..])) = input[..input.len().min(1 << 14)].split_first() else {
        return;
    };
    let [whole, cut] =
        [message.len() + RECORD_HEADER_BYTES, usize::from(*size) + 1].map(|it| read(message, it));
    assert_eq!(whole, cut, "a cut changed the reading");
    let is_http = |name: &&[u8]| *name == b"h2" || *name == b"http/1.1";
    match offer(message) {
        Some(names) if names.is_empty() => assert!(!whole.0, "an offer was made up"),
        Some(names) if names.iter().any(is_http) => assert!(whole.0, "an offer was missed"),
        _ => {}
    }
}

/// Whether `auto` times the connection, and whether it takes it for HTTP/2.
fn read(message: &[u8], size: usize) -> (bool, bool) {
    let kernel = InMemory::serving(PORT, Declared::Auto);
    let (mut wire, hello) = (
        Wire::connect(&kernel, 1),
        [vec![22, 3, 1], sized(2, message)].concat(),
    );
    let pieces = || (0..).step_by(size).zip(hello.chunks(size));
    for (sent, bytes) in pieces() {
        assert_eq!(wire.send(sent, 0, PSH | ACK, bytes), Fate::Passed);
    }
    for (sent, bytes) in pieces() {
        wire.reply(sent, hello.len(), PSH | ACK, bytes);
    }
    let request = [vec![23, 3, 3], sized(2, &[0; 200])].concat();
    assert_eq!(
        wire.send(hello.len(), hello.len(), PSH | ACK, &request),
        Fate::Passed
    );
    (
        kernel.the_pool().admitted.load() != 0,
        kernel.the_service().multiplexed_tls.load() != 0,
    )
}

/// The protocols of a client's hello; `None` if it is malformed.
fn offer(message: &[u8]) -> Option<Vec<&[u8]>> {
    fn take<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
        let length = rest
            .split_off(..width)?
            .iter()
            .fold(0, |it, byte| it << 8 | usize::from(*byte));
        rest.split_off(..length)
    }

    let mut rest = message.get(FIXED_BYTES..)?;
    for width in [1, 2, 1] {
        take(&mut rest, width)?;
    }
    let mut extensions = take(&mut rest, 2).filter(|_| rest.is_empty())?;
    while !extensions.is_empty() {
        let (kind, mut data) = (extensions.split_off(..2)?, take(&mut extensions, 2)?);
        if kind == [0, ALPN] {
            let (mut list, mut names) = (take(&mut data, 2)?, Vec::new());
            while !list.is_empty() {
                names.push(take(&mut list, 1)?);
            }
            return Some(names).filter(|it| !it.is_empty());
        }
    }
    Some(Vec::new())
}
