//! Changes to one direction's bytes. Each keeps the length, and is remembered by its sequence
//! number until it is acknowledged, so every copy of a byte is changed alike however it is cut.

use bytemuck::Zeroable;

use super::frame::{FLAGS_AT, HEADER_BYTES, KIND_AT, flag, kind};
use super::texts::{self, Cause, Name};
use crate::admission::sequence::is_after;
use crate::masked;

/// So that a byte names a place.
pub const MAX_EDITS: usize = 1 << u8::BITS;
/// A table size update to 0.
const NO_TABLE: u8 = 0x20;
/// Twice the size of a frame, unless its receiver allows more.
pub const MAX_EDIT_BYTES: u32 = 32 << 10;
/// The zeros that make seconds milliseconds.
const MILLI_DIGITS: u32 = 3;

/// A text, with what its `parts` put around it, and then filler. Some parts state a number, which is
/// kept beside it: a stream for a client's edit, and seconds or a length for a server's.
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
    /// A frame that asks the server to use no dynamic table. It pushes the header back, whose stream
    /// is then the number.
    pub const SETTINGS: u8 = 0x80;
    /// The header of a HEADERS frame, and its flags.
    pub const HEADER: u8 = 0x40;
    pub const END_STREAM: u8 = super::flag::END_STREAM;
    pub const END_HEADERS: u8 = super::flag::END_HEADERS;
    /// The size update that the old block began with.
    pub const SIZE_UPDATE: u8 = 0x20;
    /// After the text, the fields of an answer that there is room for.
    pub const WAIT: u8 = 0x10;
    pub const RETRY_INFO: u8 = 0x08;
    pub const MESSAGE: u8 = 0x02;
}

impl Edit {
    /// Of just the text.
    #[inline(always)]
    pub(super) fn of(start: u32, text: Name) -> Self {
        Self::filled(start, text.length(), text, 0)
    }

    #[inline(always)]
    pub(super) fn filled(start: u32, length: u32, text: Name, parts: u8) -> Self {
        Self {
            start,
            length: length as u16,
            text,
            parts,
        }
    }

    /// Puts in the longer form of `request` that fits; false if neither does.
    #[inline(always)]
    pub(super) fn write_request(&mut self, request: Name) -> bool {
        let room = self.room();
        self.text = if request.length() > room {
            request.next()
        } else {
            request
        };
        self.text.length() <= room
    }

    /// Puts in as much of an answer as fits, and returns the room that is left. A gRPC client takes
    /// a status of HTTP's for `UNAVAILABLE`.
    #[inline(never)]
    pub(super) fn write_answer(&mut self, cause: Cause, is_grpc: bool, wait_s: u16) -> u32 {
        let room = self.room();
        let is_grpc = is_grpc && Name::answer(cause, true).length() <= room;
        self.text = Name::answer(cause, is_grpc);
        if self.text.length() > room {
            self.text = Name::SHORTEST_ANSWER;
        }
        self.parts &= !(part::WAIT | part::RETRY_INFO | part::MESSAGE);
        let mut left = room.saturating_sub(self.text.length());
        if cause != Cause::Blocked {
            let (name, zeros) = self.wait_field();
            let digits = texts::digits_of(wait_s.into()) + zeros;
            self.add(&mut left, part::WAIT, name.length() + 1 + digits);
        }
        if is_grpc && cause == Cause::Quota {
            let bytes = Name::RETRY_INFO.length() + texts::RETRY_INFO_END_BYTES;
            self.add(&mut left, part::RETRY_INFO, bytes);
        }
        if is_grpc {
            self.add(&mut left, part::MESSAGE, self.text.next().length());
        }
        left
    }

    /// For the text and what follows it.
    #[inline(always)]
    pub(super) fn room(self) -> u32 {
        let bytes_of = |part: u8, bytes: u32| u32::from(self.has(part)) * bytes;
        let before = bytes_of(part::SETTINGS, Name::NO_TABLE_FRAME.length())
            + bytes_of(part::HEADER, HEADER_BYTES)
            + bytes_of(part::SIZE_UPDATE, 1);
        u32::from(self.length).saturating_sub(before)
    }

    #[inline(always)]
    fn add(&mut self, left: &mut u32, part: u8, bytes: u32) {
        if bytes <= *left {
            (self.parts, *left) = (self.parts | part, *left - bytes);
        }
    }

    /// Its name, and the zeros after the seconds. A pushback would keep the client of a busy server
    /// from trying another at once, so only a quota has one.
    #[inline(always)]
    fn wait_field(self) -> (Name, u32) {
        if self.text == Name::answer(Cause::Quota, true) {
            (Name::PUSHBACK, MILLI_DIGITS)
        } else {
            (Name::RETRY_AFTER, 0)
        }
    }

    #[inline(always)]
    pub(super) fn has(self, part: u8) -> bool {
        self.parts & part != 0
    }

    /// The others are of one setting, which does no harm whether or not it is edited.
    #[inline(always)]
    pub fn must_be_finished(self) -> bool {
        self.text != Name::NO_TABLE && self.text != Name::NO_TABLE_VALUE
    }

    #[inline(always)]
    pub fn end(self) -> u32 {
        self.start.wrapping_add(self.length.into())
    }

    /// What becomes of the `old` byte that lies `at` bytes into the edit.
    #[inline(always)]
    pub fn byte(self, mut at: u32, old: u8, number: u32) -> u8 {
        if self.text == Name::FRAME_LENGTH {
            return byte_of(number, at, Name::FRAME_LENGTH.length());
        }
        let mut room = u32::from(self.length);
        let mut is_in = |at: &mut u32, bytes: u32| {
            room = room.wrapping_sub(bytes);
            at.checked_sub(bytes).map(|rest| *at = rest).is_none()
        };
        if self.has(part::SETTINGS) && is_in(&mut at, Name::NO_TABLE_FRAME.length()) {
            return Name::NO_TABLE_FRAME.byte(at);
        }
        if self.has(part::HEADER) && is_in(&mut at, HEADER_BYTES) {
            return match at {
                ..KIND_AT => byte_of(room, at, KIND_AT),
                KIND_AT => kind::HEADERS,
                FLAGS_AT => self.parts & (part::END_HEADERS | part::END_STREAM),
                _ if self.has(part::SETTINGS) => byte_of(number, at, HEADER_BYTES),
                _ => old,
            };
        }
        if self.has(part::SIZE_UPDATE) && is_in(&mut at, 1) {
            return NO_TABLE;
        }
        if is_in(&mut at, self.text.length()) {
            return self.text.byte(at);
        }
        if self.has(part::WAIT) {
            let (name, zeros) = self.wait_field();
            let digits = texts::digits_of(number);
            if is_in(&mut at, name.length()) {
                return name.byte(at);
            } else if is_in(&mut at, 1) {
                return (digits + zeros) as u8;
            } else if is_in(&mut at, digits) {
                return texts::digit(number, digits - 1 - at);
            } else if is_in(&mut at, zeros) {
                return b'0';
            }
        }
        if self.has(part::RETRY_INFO) {
            if is_in(&mut at, Name::RETRY_INFO.length()) {
                return Name::RETRY_INFO.byte(at);
            } else if is_in(&mut at, texts::RETRY_INFO_END_BYTES) {
                return texts::retry_info_end(at, number);
            }
        }
        if self.has(part::MESSAGE) && is_in(&mut at, self.text.next().length()) {
            return self.text.next().byte(at);
        }
        texts::filler(at, room)
    }
}

/// The byte `at` of a number in network order that ends before `end`.
#[inline(always)]
pub(super) fn byte_of(number: u32, at: u32, end: u32) -> u8 {
    number.wrapping_shr((end - 1).wrapping_sub(at).wrapping_mul(8)) as u8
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
        (index < self.count).then(|| self.ring[masked(self.place(index).into(), MAX_EDITS)])
    }

    /// Where one lies for as long as it is kept.
    #[inline(always)]
    pub(super) fn place(&self, index: u32) -> u8 {
        self.first.wrapping_add(index) as u8
    }

    #[inline(always)]
    pub(super) fn at(&mut self, place: u8) -> &mut Edit {
        &mut self.ring[masked(place.into(), MAX_EDITS)]
    }

    /// Returns its place. The caller has made sure of the room.
    #[inline(always)]
    pub(super) fn push(&mut self, edit: Edit) -> u8 {
        let place = self.place(self.count);
        *self.at(place) = edit;
        self.count = self.count.wrapping_add(1);
        place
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
