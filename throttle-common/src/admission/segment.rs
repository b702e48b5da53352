//! The headers of the packet in hand, as admission sees them.

use bytemuck::Zeroable;

use super::kernel::Way;
use super::layout::flow::FlowKey;

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Segment {
    pub key: FlowKey,
    pub sequence: u32,
    pub acknowledgment: u32,
    pub ip_offset: u32,
    pub transport_offset: u32,
    /// The payload, as offsets into the frame. Bytes that were seen before are cut from its start.
    pub payload_start: u32,
    pub payload_end: u32,
    pub flags: u8,
    /// One of [`port_kind`](super::layout::rules::port_kind).
    pub kind: u8,
    pub is_ipv6: bool,
    pub is_from_client: bool,
    /// Sent by this host, and so believed.
    pub is_local: bool,
    /// Whether some service has its server's port.
    pub is_on_service_port: bool,
}

impl Segment {
    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.payload_end.wrapping_sub(self.payload_start)
    }

    /// The sequence number past its payload.
    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.sequence.wrapping_add(self.payload_length())
    }

    #[inline(always)]
    pub fn way_back(&self) -> Way {
        if self.is_local { Way::In } else { Way::Out }
    }
}

/// Compares sequence numbers, which wrap.
#[inline(always)]
pub fn is_after(number: u32, other: u32) -> bool {
    number.wrapping_sub(other) as i32 > 0
}

/// Whether `number` lies from `low` to `high`, both included.
#[inline(always)]
pub fn is_within(number: u32, low: u32, high: u32) -> bool {
    number.wrapping_sub(low) <= high.wrapping_sub(low)
}

/// Whether two sequence numbers could be in one window: 64 MB is 10 Gbit/s over 50 ms.
#[inline(always)]
pub fn is_near(number: u32, other: u32) -> bool {
    const WINDOW_BYTES: u32 = 1 << 26;
    number.wrapping_sub(other).wrapping_add(WINDOW_BYTES) <= 2 * WINDOW_BYTES
}

/// How far an acknowledgment may lag an earlier one, when packets are reordered.
pub const REORDERING_BYTES: u32 = 1 << 16;
