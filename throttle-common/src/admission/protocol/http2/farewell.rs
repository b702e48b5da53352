//! A whole answer and a GOAWAY, for a call that cannot be diverted and is alone on its connection.
//! The kernel sends them in the server's place, as it does a refusal in HTTP/1.

use bytemuck::Zeroable;

use super::edits::{Edit, byte_of, part};
use super::frame::{HEADER_BYTES, KIND_AT, kind, place};
use super::texts::{Cause, Name};
use crate::admission::sequence::is_after;

/// What one of the kernel's replies holds.
pub const MAX_FAREWELL_BYTES: u32 = 232;
/// More than any server's greeting, and it leaves room for the answer.
const MAX_UNACKNOWLEDGED_BYTES: u32 = 128;
const GOAWAY_BYTES: u32 = HEADER_BYTES + 8;
/// Where its last stream ends; the code after that is `NO_ERROR`.
const GOAWAY_STREAM_END: u32 = HEADER_BYTES + 4;

/// The streams that the server has not ended.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct OpenStreams {
    /// By their places.
    bits: u64,
    newest: u32,
    /// The sequence number past the server's latest frame of a call, if it `has_answered`.
    answered_until: u32,
    has_answered: bool,
    /// Frames have been missed, or two streams have met in one place.
    pub is_unsure: bool,
}

impl OpenStreams {
    #[inline(always)]
    pub fn open(&mut self, stream: u32) {
        self.is_unsure |= self.bits & bit(stream) != 0;
        (self.bits, self.newest) = (self.bits | bit(stream), stream);
    }

    #[inline(always)]
    pub fn close(&mut self, stream: u32) {
        if self.newest.wrapping_sub(stream) < 2 * u64::BITS {
            self.bits &= !bit(stream);
        }
    }

    #[inline(always)]
    pub fn note_answer(&mut self, end: u32) {
        (self.answered_until, self.has_answered) = (end, true);
    }

    /// Whether no other call would lose anything, when the client has `acknowledged` this much.
    #[inline(always)]
    pub fn is_alone(&self, stream: u32, acknowledged: u32) -> bool {
        !self.is_unsure
            && self.bits == bit(stream)
            && !(self.has_answered && is_after(self.answered_until, acknowledged))
    }
}

#[inline(always)]
fn bit(stream: u32) -> u64 {
    1 << place(stream, u64::BITS as usize)
}

/// It begins at the first byte that the client has not acknowledged, since the server will not send
/// those again. Two frames that say nothing stand for them, and are discarded if they did arrive.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Farewell {
    /// Its `start` is an offset.
    answer: Edit,
    /// 0 until the connection is closed.
    stream: u32,
    wait_s: u16,
    settings_bytes: u16,
}

impl Farewell {
    /// Whether frames can stand for so many bytes.
    #[inline(always)]
    pub(super) fn can_cover(unacknowledged: u32) -> bool {
        unacknowledged == 0 || (HEADER_BYTES..=MAX_UNACKNOWLEDGED_BYTES).contains(&unacknowledged)
    }

    /// `is_greeted` if the client has acknowledged the server's first SETTINGS.
    #[inline(always)]
    pub(super) fn cover(&mut self, unacknowledged: u32, is_greeted: bool) {
        let settings_bytes = match unacknowledged {
            _ if is_greeted => 0,
            bytes if (HEADER_BYTES..2 * HEADER_BYTES).contains(&bytes) => bytes,
            _ => HEADER_BYTES,
        };
        self.settings_bytes = settings_bytes as u16;
        self.answer.start = unacknowledged.max(settings_bytes);
    }

    /// After [`Self::cover`].
    #[inline(always)]
    pub(super) fn write(&mut self, stream: u32, cause: Cause, is_grpc: bool, wait_s: u16) {
        const PARTS: u8 = part::HEADER | part::END_HEADERS | part::END_STREAM | part::SIZE_UPDATE;
        let start = self.answer.start;
        let room = (MAX_FAREWELL_BYTES - GOAWAY_BYTES).wrapping_sub(start);
        self.answer = Edit::filled(start, room, Name::NOTHING, PARTS);
        let left = self.answer.write_answer(cause, is_grpc, wait_s);
        self.answer.length = room.wrapping_sub(left) as u16;
        (self.stream, self.wait_s) = (stream, wait_s);
    }

    #[inline(always)]
    pub fn is_said(&self) -> bool {
        self.stream != 0
    }

    #[inline(always)]
    pub fn length(&self) -> u32 {
        self.answer.end().wrapping_add(GOAWAY_BYTES)
    }

    #[inline(always)]
    pub fn byte(&self, at: u32) -> u8 {
        let (settings_end, answer) = (u32::from(self.settings_bytes), self.answer);
        if at < settings_end {
            blank_frame(kind::SETTINGS, settings_end, at)
        } else if at < answer.start {
            blank_frame(kind::HIDDEN, answer.start - settings_end, at - settings_end)
        } else if at < answer.end() {
            let at = at - answer.start;
            let stream = byte_of(self.stream, at, HEADER_BYTES);
            answer.byte(at, stream, self.wait_s.into())
        } else {
            match at - answer.end() {
                at @ HEADER_BYTES..GOAWAY_STREAM_END => byte_of(self.stream, at, GOAWAY_STREAM_END),
                at => blank_frame(kind::GOAWAY, GOAWAY_BYTES, at),
            }
        }
    }
}

/// A byte of a frame of `bytes` in all, with no flags, no stream and a payload of zeros.
#[inline(always)]
fn blank_frame(kind: u8, bytes: u32, at: u32) -> u8 {
    match at {
        ..KIND_AT => byte_of(bytes.wrapping_sub(HEADER_BYTES), at, KIND_AT),
        KIND_AT => kind,
        _ => 0,
    }
}
