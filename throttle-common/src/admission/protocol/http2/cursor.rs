//! The reading of one segment of an HTTP/2 connection. Positions are sequence numbers.

use bytemuck::Zeroable;

use crate::admission::layout::diversions::{Finding, Kind};
use crate::admission::protocol::scan::WINDOW_WORDS;
use crate::admission::protocol::{Side, WINDOW_BYTES, Window};
use crate::admission::sequence::is_after;
use crate::masked;

/// What is to happen before the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Step {
    Next = 0,
    /// The cursor's window is to be filled.
    Load,
    /// A client has opened a stream, and as much is known of its call as will be in time.
    Call,
    /// A frame of a call has ended.
    Frame,
    /// The segment may pass, with the edits that concern it.
    Done,
    /// It may not pass yet.
    Defer,
    /// The kernel answers the call, and closes the connection.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Phase {
    /// Of the other side's edits.
    Retiring = 0,
    /// For the reader that the segment is for.
    Seeking,
    Reading,
}

/// What is known of a segment before it is read.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Facts {
    pub now_ns: u64,
    /// Its payload.
    pub start: u32,
    pub end: u32,
    /// The most that its receiver has acknowledged, and that its sender has.
    pub received: u32,
    pub acknowledged: u32,
    /// Past all that the server has sent before it.
    pub server_next: u32,
    pub side: Side,
    /// It has a FIN or a reset.
    pub closes: bool,
    /// False for a client's bytes while it is not known to speak HTTP/2.
    pub is_read: bool,
    /// Whether bytes may be changed, and whether what takes several edits may be begun. What has been
    /// begun is always finished.
    pub may_edit: bool,
    pub may_begin: bool,
    /// Whether it is worth the client's header compression to read and divert its calls.
    pub needs_headers: bool,
    /// The bits of the kinds of call that may be diverted.
    pub divertible: u8,
    /// Whether a header that names another client is believed.
    pub believes_forwarded: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub window: Window,
    pub facts: Facts,
    pub window_start: u32,
    pub window_length: u32,
    /// Where the present reader stops.
    pub(super) limit: u32,
    /// The first byte of the segment that the reader had not yet come to.
    pub(super) fresh: u32,
    /// The setting that would be missed least, and how little; 0 if there is none.
    pub(super) spare_setting: u32,
    pub(super) spare_rank: u8,
    pub(super) phase: Phase,
    /// The present reader is the one beyond a gap.
    pub(super) is_ahead: bool,
    /// No byte of the client's has passed unread, so its next ones can be edited.
    pub(super) is_client_in_step: bool,
    /// The weightiest in the segment, and the kind of call that it is about.
    pub finding: Finding,
    pub found_kind: Kind,
}

impl Cursor {
    /// Once its facts are filled in.
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.window_length, self.spare_rank) = (0, 0);
        (self.phase, self.is_ahead) = (Phase::Retiring, false);
        self.finding = Finding::Nothing;
    }

    #[inline(always)]
    pub(super) fn find(&mut self, kind: Kind, finding: Finding) {
        // A reader beyond a gap only guesses.
        if finding > self.finding && !self.is_ahead {
            (self.finding, self.found_kind) = (finding, kind);
        }
    }

    #[inline(always)]
    pub(super) fn is_from_client(&self) -> bool {
        self.facts.side == Side::Client
    }

    /// How many bytes the reader may take from `at`.
    #[inline(always)]
    pub(super) fn available(&self, at: u32) -> u32 {
        if is_after(self.limit, at) {
            self.limit.wrapping_sub(at)
        } else {
            0
        }
    }

    /// `None` asks for a [`Step::Load`].
    #[inline(always)]
    pub(super) fn byte(&mut self, at: u32) -> Option<u8> {
        let offset = at.wrapping_sub(self.window_start);
        if offset >= self.window_length {
            let length = self.facts.end.wrapping_sub(at).min(WINDOW_BYTES);
            (self.window_start, self.window_length) = (at, length);
            return None;
        }
        let bytes: &[u8; 8 * WINDOW_WORDS] = bytemuck::cast_ref(&self.window);
        Some(bytes[masked(offset, bytes.len())])
    }
}
