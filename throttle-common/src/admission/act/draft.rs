//! A segment that the kernel is to send.

use bytemuck::{Pod, Zeroable};

use super::reply::{Text, Wording};
use crate::admission::flow::{Connection, Link};
use crate::admission::protocol::Envelope;
use crate::admission::tcp::options::{MULTIPATH, multipath};
use crate::packet::tcp_flags::{ACK, RST};

/// With timestamps or their padding, and with a Multipath option after that.
const PLAIN_HEADER_BYTES: u8 = 32;
const MULTIPATH_HEADER_BYTES: u8 = size_of::<Header>() as u8;
pub const NO_OPS: u32 = u32::from_ne_bytes([1; 4]);

/// In network order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub(super) struct Header {
    pub ports: [u16; 2],
    sequence: u32,
    acknowledgment: u32,
    data_offset: u8,
    flags: u8,
    window: u16,
    checksum_and_urgent: u32,
    pub timestamps: [u32; 3],
    /// Zeros, which add nothing to a checksum, unless it is sent.
    multipath: [u32; 4],
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Draft {
    pub(super) for_client: Header,
    pub(super) for_server: Header,
    /// Follows the header for the client.
    pub(super) text: Text,
    /// Around the text and the page.
    pub(super) envelope: Envelope,
    /// Where a frame for the client goes if it `has_detour`.
    pub(super) detour: Link,
    /// Of the latest segment that the client may have from the server; 0 if none is known.
    pub(super) server_timestamp: u32,
    pub(super) text_length: u32,
    /// Of a text that was [composed](super::farewell::compose) for HTTP/2.
    pub(super) farewell_length: u32,
    /// Of the page of this wording, which follows the text.
    pub(super) page_length: u32,
    pub(super) wording: Wording,
    pub(super) has_detour: bool,
    /// The frame's addresses are now those of a reply.
    pub(super) is_turned: bool,
}

impl Draft {
    /// For the client, with no text.
    #[inline(always)]
    pub(super) fn set(&mut self, sequence: u32, acknowledgment: u32, flags: u8) {
        self.for_client.set(sequence, acknowledgment, flags);
        (self.text_length, self.page_length, self.envelope.is_used) = (0, 0, false);
    }

    /// Of the segment for the client.
    #[inline(always)]
    pub(super) fn payload_length(&self) -> u32 {
        self.page_end() + self.envelope.bytes_after()
    }

    /// Offsets into that payload.
    #[inline(always)]
    pub(super) fn text_end(&self) -> u32 {
        self.envelope.bytes_before() + self.text_length
    }

    #[inline(always)]
    pub(super) fn page_end(&self) -> u32 {
        self.text_end() + self.page_length
    }

    #[inline(always)]
    pub(super) fn set_reset(
        &mut self,
        sequence: u32,
        acknowledgment: u32,
        connection: &Connection,
    ) {
        self.set(sequence, acknowledgment, RST | ACK);
        self.for_client
            .close_all_paths(connection.multipath_keys[0]);
    }

    /// Places the text, and the end of the stream, in a Multipath connection's own numbering.
    #[inline(always)]
    pub(super) fn map_text(&mut self, data_sequence: u32, relative_sequence: u32) {
        let flags = multipath::HAS_MAPPING | multipath::DATA_FIN;
        let [high, low] = (self.payload_length() as u16).wrapping_add(1).to_be_bytes();
        self.for_client.add_multipath([
            u32::from_ne_bytes([MULTIPATH, 14, multipath::DATA_SEQUENCE, flags]),
            data_sequence.to_be(),
            relative_sequence.to_be(),
            u32::from_ne_bytes([high, low, 1, 1]),
        ]);
    }
}

impl Header {
    #[inline(always)]
    pub fn set(&mut self, sequence: u32, acknowledgment: u32, flags: u8) {
        (self.sequence, self.acknowledgment) = (sequence.to_be(), acknowledgment.to_be());
        (self.data_offset, self.flags) = ((PLAIN_HEADER_BYTES / 4) << 4, flags);
        (self.window, self.checksum_and_urgent, self.multipath) = (u16::MAX, 0, [0; 4]);
    }

    /// A plain reset ends only one path of a Multipath connection. `key` is the receiver's, or 0.
    #[inline(always)]
    pub fn close_all_paths(&mut self, key: u64) {
        if key != 0 {
            let [high, low]: [u32; 2] = bytemuck::cast(key);
            let start = u32::from_ne_bytes([MULTIPATH, 12, multipath::FAST_CLOSE, 0]);
            self.add_multipath([start, high, low, NO_OPS]);
        }
    }

    #[inline(always)]
    pub fn length(&self) -> u32 {
        u32::from(self.data_offset >> 4) * 4
    }

    #[inline(always)]
    fn add_multipath(&mut self, option: [u32; 4]) {
        (self.multipath, self.data_offset) = (option, (MULTIPATH_HEADER_BYTES / 4) << 4);
    }
}
