//! The TCP options that change how a connection is followed or refused.

use crate::admission::memory::Kernel;
use crate::admission::segment::{MIN_TCP_HEADER_BYTES, Segment};

const END: u8 = 0;
const NO_OP: u8 = 1;
const MD5_SIGNATURE: u8 = 19;
const AUTHENTICATION: u8 = 29;
pub const MULTIPATH: u8 = 30;
const FAST_OPEN: u8 = 34;
/// Set aside for experiments (RFC 4727), and so ignored.
const EXPERIMENT: u8 = 253;
/// More than any stack sends, with its padding.
const MAX_OPTIONS: u32 = 12;
pub const CHECKSUM_OFFSET: u32 = 16;

/// Subtypes of [`MULTIPATH`] (RFC 8684), as they lie in its third byte.
pub mod multipath {
    pub const CAPABLE: u8 = 0x00;
    pub const JOIN: u8 = 0x10;
    pub const DATA_SEQUENCE: u8 = 0x20;
    pub const FAST_CLOSE: u8 = 0x70;

    /// Flags of [`DATA_SEQUENCE`].
    pub const HAS_ACK: u8 = 0x01;
    pub const LONG_ACK: u8 = 0x02;
    pub const HAS_MAPPING: u8 = 0x04;
    pub const DATA_FIN: u8 = 0x10;
}

/// The option with its padding, its value and its echo, in network order, where stacks put it: first.
#[inline(always)]
pub fn timestamps(kernel: &impl Kernel, segment: &Segment) -> Option<[u32; 3]> {
    let start = segment.transport_offset + MIN_TCP_HEADER_BYTES;
    if start + size_of::<[u32; 3]>() as u32 > segment.payload_start {
        return None;
    }
    (kernel.read::<[u32; 3]>(start)).filter(|it| it[0] == TIMESTAMPS)
}

/// The start of a Multipath option.
#[derive(Clone, Copy)]
pub struct Multipath {
    offset: u32,
    length: u8,
    pub subtype: u8,
    pub flags: u8,
}

impl Multipath {
    #[inline(always)]
    pub fn find(kernel: &impl Kernel, segment: &Segment) -> Option<Self> {
        // The shortest that matters has 8 bytes, which rules out timestamps alone.
        let options_bytes = segment.payload_start - segment.transport_offset - MIN_TCP_HEADER_BYTES;
        if options_bytes == 0 || (options_bytes == 12 && has_only_timestamps(kernel, segment)) {
            return None;
        }
        let offset = find(kernel, segment, MULTIPATH);
        let [_, length, subtype, flags] = kernel.read(offset).filter(|_| offset != 0)?;
        Some(Self {
            offset,
            length,
            subtype: subtype & 0xf0,
            flags,
        })
    }

    /// The sender's and the receiver's, which the last segment of a handshake repeats.
    #[inline(always)]
    pub fn keys(self, kernel: &impl Kernel) -> Option<[u64; 2]> {
        let has_both = self.subtype == multipath::CAPABLE && self.length >= 20;
        kernel.read(self.offset + 4).filter(|_| has_both)
    }

    /// The low half of the data-level acknowledgment.
    #[inline(always)]
    pub fn data_acknowledgment(self, kernel: &impl Kernel) -> Option<u32> {
        let has_one =
            self.subtype == multipath::DATA_SEQUENCE && self.flags & multipath::HAS_ACK != 0;
        let skipped = if self.flags & multipath::LONG_ACK == 0 {
            4
        } else {
            8
        };
        (kernel.read(self.offset + skipped).map(u32::from_be)).filter(|_| has_one)
    }

    #[inline(always)]
    pub fn is_data_fin(self) -> bool {
        self.subtype == multipath::DATA_SEQUENCE && self.flags & multipath::DATA_FIN != 0
    }
}

/// Two no-ops and the timestamp option's kind and length, as RFC 7323's appendix A lays it out.
pub const TIMESTAMPS: u32 = u32::from_ne_bytes([NO_OP, NO_OP, 8, 10]);

#[inline(always)]
fn has_only_timestamps(kernel: &impl Kernel, segment: &Segment) -> bool {
    kernel.read(segment.transport_offset + MIN_TCP_HEADER_BYTES) == Some(TIMESTAMPS)
}

/// Whether the segment has an option that rules out changing its connection's payload.
#[inline(always)]
pub fn bind_payload(kernel: &impl Kernel, segment: &Segment) -> bool {
    let offset_of = |kind| find(kernel, segment, kind);
    offset_of(MD5_SIGNATURE) | offset_of(AUTHENTICATION) | offset_of(MULTIPATH) != 0
}

/// Hides a SYN's Fast Open cookie. The server then ignores its payload, and the client sends that
/// again after the handshake: a SYN, which anyone can forge, is never a request.
#[inline(never)]
pub fn decline_fast_open(kernel: &impl Kernel, segment: &Segment) -> Option<()> {
    let offset = find(kernel, segment, FAST_OPEN);
    if offset == 0 {
        return None;
    }
    kernel.write(offset, &EXPERIMENT)?;
    let change = EXPERIMENT - FAST_OPEN;
    let is_even = (offset - segment.transport_offset).is_multiple_of(2);
    let sum = u16::from_ne_bytes(if is_even { [change, 0] } else { [0, change] });
    kernel.add_to_checksum(
        segment.transport_offset + CHECKSUM_OFFSET,
        sum.into(),
        false,
    )
}

/// The offset of the first option of this kind; 0 if there is none.
#[inline(never)]
fn find(kernel: &impl Kernel, segment: &Segment, wanted: u8) -> u32 {
    let mut offset = segment.transport_offset + MIN_TCP_HEADER_BYTES;
    for _ in 0..MAX_OPTIONS {
        let option = kernel.read::<[u8; 2]>(offset);
        match option.filter(|_| offset < segment.payload_start) {
            None | Some([END, _]) => break,
            Some([kind, _]) if kind == wanted => return offset,
            Some([NO_OP, _]) => offset += 1,
            Some([_, length]) => offset += u32::from(length),
        }
    }
    0
}
