//! Feeds the stream scanner as the programs do, one segment at a time.

use bytemuck::Zeroable;
use throttle_common::address::Address;
use throttle_common::admission::layout::rules::{MAX_HEADER_NAME_BYTES, Origin};
use throttle_common::admission::scan::{Grammar, Scan, Source, State, Window};
use throttle_common::hash::Key;

const SECRET: Key = Key([3, 5, 7, 11]);
const TENANT_HEADER: [u8; MAX_HEADER_NAME_BYTES] = throttle_common::padded(b"x-api-key");

/// What a stream left behind.
#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    state: State,
    messages: u32,
    heads: u32,
}

/// Reads `stream` in segments of `size` bytes.
pub fn scan(grammar: Grammar, stream: &[u8], size: usize) -> Summary {
    let (mut scan, mut heads) = (Scan::zeroed(), 0);
    scan.is_from_proxy = true;
    for bytes in stream.chunks(size) {
        scan.begin(grammar, 0, bytes.len() as u32);
        let ended = (0..=bytes.len()).any(|_| !scan.step(&Segment(bytes)));
        assert!(ended, "the programs allow only one step for each byte");
        scan.finish();
        heads += scan.found.heads;
    }
    Summary {
        state: scan.reader.state,
        messages: scan.reader.count,
        heads,
    }
}

/// Asserts that a sender cannot change how `input` is read by choosing where its segments end.
/// The first byte is the size of a segment.
pub fn assert_cuts_do_not_matter(grammar: Grammar, input: &[u8]) {
    if let [size, stream @ ..] = input {
        let whole = scan(grammar, stream, usize::MAX);
        let cut = scan(grammar, stream, usize::from(*size) + 1);
        // A request line that is cut counts before it is known to be one.
        if whole.state == State::Lost {
            assert_eq!((cut.state, cut.heads), (whole.state, whole.heads));
        } else {
            assert_eq!(cut, whole);
        }
    }
}

struct Segment<'a>(&'a [u8]);

impl Source for Segment<'_> {
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        let wanted = offset as usize..(offset + length) as usize;
        bytemuck::bytes_of_mut(window)[..wanted.len()].copy_from_slice(&self.0[wanted]);
        Some(())
    }

    fn secret(&self) -> &Key {
        &SECRET
    }

    fn tenant_of(&self, digest: u64) -> u16 {
        (digest % 3) as u16
    }

    fn origin_of(&self, address: &Address) -> Origin {
        Origin {
            tenant: 0,
            is_proxy: std::net::IpAddr::from(*address).is_loopback().into(),
        }
    }

    fn tenant_header(&self) -> &[u8; MAX_HEADER_NAME_BYTES] {
        &TENANT_HEADER
    }

    fn tenant_header_is_host(&self) -> bool {
        self.0.len().is_multiple_of(2)
    }
}
