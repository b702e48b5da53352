//! The header of a frame (RFC 9113, section 4.1).

use bytemuck::Zeroable;

pub const HEADER_BYTES: u32 = 9;
pub const SETTING_BYTES: u32 = 6;
/// Offsets into the header.
pub const KIND_AT: u32 = 3;
pub const FLAGS_AT: u32 = 4;

pub mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const PRIORITY: u8 = 2;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PUSH_PROMISE: u8 = 5;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
    /// Assigned to nothing, so its receiver must ignore it.
    pub const HIDDEN: u8 = 0xf5;
}

pub mod flag {
    pub const END_STREAM: u8 = 0x01;
    pub const ACK: u8 = 0x01;
    pub const END_HEADERS: u8 = 0x04;
    pub const PADDED: u8 = 0x08;
    pub const PRIORITY: u8 = 0x20;
}

#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// The sequence number of its first byte.
    pub start: u32,
    /// Of its payload.
    pub length: u32,
    pub stream: u32,
    pub kind: u8,
    pub flags: u8,
}

impl Frame {
    /// From the first eight bytes of a header, in memory order, and the ninth.
    #[inline(always)]
    pub fn parse(word: u64, last: u8) -> Self {
        let word = u64::from_be(word);
        Self {
            start: 0,
            length: (word >> 40) as u32,
            stream: (word as u32) << 8 | u32::from(last),
            kind: (word >> 32) as u8,
            flags: (word >> 24) as u8,
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, position: u32, byte: u8) {
        match position {
            ..KIND_AT => self.length = (self.length << 8 | u32::from(byte)) & 0xff_ffff,
            KIND_AT => self.kind = byte,
            FLAGS_AT => self.flags = byte,
            _ => self.stream = self.stream << 8 | u32::from(byte),
        }
    }

    #[inline(always)]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// With its header.
    #[inline(always)]
    pub fn bytes(&self) -> u32 {
        self.length.wrapping_add(HEADER_BYTES)
    }

    #[inline(always)]
    pub fn payload_start(&self) -> u32 {
        self.start.wrapping_add(HEADER_BYTES)
    }

    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.start.wrapping_add(self.bytes())
    }

    /// Whether it can be the first that a server sends.
    #[inline(always)]
    pub fn is_greeting(&self) -> bool {
        self.kind == kind::SETTINGS && self.flags == 0 && self.is_usual()
    }

    /// Whether ordinary peers send such a frame. Few other bytes pass for one, so a reader that has
    /// to guess where frames start takes no others.
    #[inline(always)]
    pub fn is_usual(&self) -> bool {
        use flag::{ACK, END_HEADERS, END_STREAM, PADDED, PRIORITY};
        const MAX_BYTES: u32 = 1 << 16;
        const OF_HEADERS: u8 = END_STREAM | END_HEADERS | PADDED | PRIORITY;

        let (length, stream) = (self.length, self.stream);
        let is_of_call = stream & 0x8000_0001 == 1;
        let (flags, fits) = match self.kind {
            kind::DATA => (END_STREAM | PADDED, is_of_call),
            kind::HEADERS | kind::CONTINUATION => (OF_HEADERS, is_of_call && length != 0),
            kind::PRIORITY => (0, is_of_call && length == 5),
            kind::RST_STREAM => (0, is_of_call && length == 4),
            kind::SETTINGS => (ACK, stream == 0 && length.is_multiple_of(SETTING_BYTES)),
            kind::PING => (ACK, stream == 0 && length == 8),
            kind::GOAWAY => (0, stream == 0 && length >= 8),
            kind::WINDOW_UPDATE => (0, length == 4),
            _ => return false,
        };
        fits && self.flags & !flags == 0 && length <= MAX_BYTES
    }
}

/// A stream's place in a table of `length`. Only clients open streams, and theirs are odd.
#[inline(always)]
pub(super) fn place(stream: u32, length: usize) -> usize {
    crate::masked(stream / 2, length)
}
