//! Changes to one direction's bytes. Each keeps the length, and is remembered by its sequence
//! number until it is acknowledged, so every copy of a byte is changed alike however it is cut.

use bytemuck::Zeroable;

use super::frame::{FLAGS_AT, HEADER_BYTES, KIND_AT, flag, kind};
use super::texts::{self, Name};
use crate::admission::sequence::is_after;
use crate::masked;

pub const MAX_EDITS: usize = 256;
/// A table size update to 0.
const NO_TABLE: u8 = 0x20;

/// A text, with what its `parts` put before it, and then filler.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Edit {
    /// A sequence number.
    pub start: u32,
    pub length: u16,
    pub(super) text: Name,
    pub(super) parts: u8,
}

/// In the order of the bytes.
pub(super) mod part {
    /// A frame that asks the server to use no dynamic table.
    pub const SETTINGS: u8 = 0x80;
    /// The header of a HEADERS frame, which may end its stream.
    pub const HEADER: u8 = 0x40;
    pub const END_STREAM: u8 = super::flag::END_STREAM;
    /// The size update that the old block began with.
    pub const SIZE_UPDATE: u8 = 0x20;
}

impl Edit {
    /// Of just the text.
    #[inline(always)]
    pub(super) fn of(start: u32, text: Name) -> Self {
        Self {
            start,
            length: text.length() as u16,
            text,
            parts: 0,
        }
    }

    /// Of `length` bytes, with the form of `block` that fits.
    #[inline(always)]
    pub(super) fn of_block(start: u32, length: u32, block: Name, parts: u8) -> Option<Self> {
        /// Servers limit the size of one field, as the filler is: nginx to 8 KB.
        const MAX_BYTES: u32 = 6 << 10;
        let bytes_of = |part: u8, bytes: u32| u32::from(parts & part != 0) * bytes;
        let before = bytes_of(part::SETTINGS, Name::NO_TABLE_FRAME.length())
            + bytes_of(part::HEADER, HEADER_BYTES)
            + bytes_of(part::SIZE_UPDATE, 1);
        let text = block.within(length.checked_sub(before)?)?;
        (length <= MAX_BYTES).then_some(Self {
            start,
            length: length as u16,
            text,
            parts,
        })
    }

    #[inline(always)]
    pub(super) fn has(self, part: u8) -> bool {
        self.parts & part != 0
    }

    /// The others are of one setting, which does no harm whether or not it is edited.
    #[inline(always)]
    pub fn is_of_refusal(self) -> bool {
        self.text != Name::NO_TABLE && self.text != Name::NO_TABLE_VALUE
    }

    #[inline(always)]
    pub fn end(self) -> u32 {
        self.start.wrapping_add(self.length.into())
    }

    /// What becomes of the `old` byte that lies `at` bytes into the edit. A header that settings
    /// push back is that of `moved_stream`.
    #[inline(always)]
    pub fn byte(self, mut at: u32, old: u8, moved_stream: u32) -> u8 {
        let mut room = u32::from(self.length);
        let mut is_past = |at: &mut u32, bytes: u32| {
            room = room.wrapping_sub(bytes);
            at.checked_sub(bytes).map(|rest| *at = rest).ok_or(room)
        };
        let settings = Name::NO_TABLE_FRAME;
        if self.has(part::SETTINGS) && is_past(&mut at, settings.length()).is_err() {
            return settings.byte(at);
        }
        if self.has(part::HEADER)
            && let Err(length) = is_past(&mut at, HEADER_BYTES)
        {
            return match at {
                ..KIND_AT => length.wrapping_shr(16 - 8 * at) as u8,
                KIND_AT => kind::HEADERS,
                FLAGS_AT => flag::END_HEADERS | self.parts & part::END_STREAM,
                _ if self.has(part::SETTINGS) => moved_stream.wrapping_shr(64 - 8 * at) as u8,
                _ => old,
            };
        }
        if self.has(part::SIZE_UPDATE) && is_past(&mut at, 1).is_err() {
            return NO_TABLE;
        }
        if is_past(&mut at, self.text.length()).is_err() {
            return self.text.byte(at);
        }
        texts::filler(at, room)
    }
}

/// Those that are not yet acknowledged, oldest first.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Edits {
    ring: [Edit; MAX_EDITS],
    first: u32,
    count: u32,
}

impl Edits {
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<Edit> {
        (index < self.count).then(|| self.ring[masked(self.first.wrapping_add(index), MAX_EDITS)])
    }

    /// The caller has made sure of the room.
    #[inline(always)]
    pub(super) fn push(&mut self, edit: Edit) {
        self.ring[masked(self.first.wrapping_add(self.count), MAX_EDITS)] = edit;
        self.count = self.count.wrapping_add(1);
    }

    /// Forgets the oldest, if its receiver has it. Any copy that comes later is discarded there.
    #[inline(always)]
    pub(super) fn retire(&mut self, acknowledged: u32) -> bool {
        let is_done = (self.get(0)).is_some_and(|edit| !is_after(edit.end(), acknowledged));
        if is_done {
            (self.first, self.count) = (self.first.wrapping_add(1), self.count - 1);
        }
        is_done
    }
}
