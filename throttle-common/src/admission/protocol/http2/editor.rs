//! Keeps the edits of both sides, and knows where it is too late for one.
//!
//! HPACK has state, so a header block can be neither dropped nor invented. But one that leaves the
//! dynamic table alone can be replaced. So both ends are told to use no table
//! ([`compression`](super::compression)), a refused call is diverted to a path that the server rejects
//! cheaply, and the server's answer is overwritten ([`diversion`](super::diversion)).

use bytemuck::Zeroable;

use super::cursor::Cursor;
use super::diverted::Diverted;
use super::edits::{Edit, Edits, MAX_EDITS};
use crate::admission::layout::diversions::Kind;
use crate::admission::protocol::Side;
use crate::admission::sequence::is_after;
use crate::masked;

/// A server rejects a path in far less.
const ANSWER_NS: u64 = 1_000_000_000;

/// One side's edits, and where it is too late for any.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Direction {
    pub edits: Edits,
    /// Around all that has passed beyond a gap, and is not acknowledged.
    passed_start: u32,
    passed_end: u32,
    has_passed: bool,
    /// This side will acknowledge settings that the other never sent.
    pub is_ack_due: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Editor {
    directions: [Direction; 2],
    /// Of the server's edits, by their places.
    numbers: [u16; MAX_EDITS],
    pub diverted: Diverted,
    /// Of the latest call that was diverted.
    pub diverted_ns: u64,
    /// The stream whose HEADERS asked the server to use no table; 0 before that.
    pub asking_stream: u32,
    /// A diverted call that is watched in case it is never answered.
    pub watched_stream: u32,
    /// How many of the server's frames have been hidden.
    pub hidden_frames: u16,
    pub diverted_kind: Kind,
    /// That call's block has frames still to come, which are to be overwritten too.
    pub is_block_open: bool,
    /// The client was told to use no table, and nothing else since.
    pub is_client_told: bool,
    /// The server has stated less than the default size, so the client cannot be given that back.
    pub is_table_small: bool,
    /// The server uses its table all the same, so its answers cannot be overwritten.
    pub is_server_deaf: bool,
    /// The client has closed, or either end has said that it is about to.
    pub is_parting: bool,
}

impl Editor {
    #[inline(always)]
    pub fn direction(&self, side: Side) -> &Direction {
        &self.directions[masked(side as u32, 2)]
    }

    #[inline(always)]
    pub fn direction_mut(&mut self, side: Side) -> &mut Direction {
        &mut self.directions[masked(side as u32, 2)]
    }

    /// Of the edit at `place`.
    #[inline(always)]
    pub fn number(&self, side: Side, place: u8) -> u32 {
        match side {
            Side::Client => self.asking_stream,
            Side::Server => self.numbers[masked(place.into(), MAX_EDITS)].into(),
        }
    }

    /// Whether the side's next bytes may have to be edited, and so must not pass unread.
    #[inline(always)]
    pub fn expects(&self, side: Side, now_ns: u64) -> bool {
        self.direction(side).is_ack_due
            || match side {
                Side::Client => self.is_block_open,
                Side::Server => self.diverted.unanswered != 0 && self.has_just_diverted(now_ns),
            }
    }

    #[inline(always)]
    pub fn has_just_diverted(&self, now_ns: u64) -> bool {
        self.diverted_ns != 0 && now_ns < self.diverted_ns.wrapping_add(ANSWER_NS)
    }

    /// The side's bytes have gone by another way.
    #[inline(always)]
    pub fn stop_expecting(&mut self, side: Side) {
        self.direction_mut(side).is_ack_due = false;
        match side {
            Side::Client => self.is_block_open = false,
            Side::Server => self.diverted_ns = 0,
        }
    }

    /// Of the segment's sender; false if it is too late, or there is no room.
    #[inline(always)]
    pub fn edit(&mut self, cursor: &Cursor, edit: Edit) -> bool {
        let side = cursor.facts.side;
        let is_possible =
            self.has_room(side, 1) && self.is_untouched(cursor, edit.start, edit.length.into());
        if is_possible {
            self.direction_mut(side).edits.push(edit);
        }
        is_possible
    }

    /// Returns its place. The caller has made sure that it is possible.
    #[inline(always)]
    pub fn edit_server(&mut self, edit: Edit, number: u16) -> u8 {
        let place = self.direction_mut(Side::Server).edits.push(edit);
        self.numbers[masked(place.into(), MAX_EDITS)] = number;
        place
    }

    /// Room is kept for all that the side owes.
    #[inline(always)]
    pub fn has_room(&self, side: Side, edits: u32) -> bool {
        let direction = self.direction(side);
        let answers = u32::from(side == Side::Server) * self.diverted.unanswered;
        let owed = answers + u32::from(direction.is_ack_due);
        direction.edits.count() + owed + edits <= MAX_EDITS as u32
    }

    /// Whether no copy of these bytes, of the segment's sender, has passed.
    #[inline(always)]
    pub fn is_untouched(&self, cursor: &Cursor, start: u32, length: u32) -> bool {
        let direction = self.direction(cursor.facts.side);
        let overlaps = direction.has_passed
            && is_after(start.wrapping_add(length), direction.passed_start)
            && is_after(direction.passed_end, start);
        !cursor.is_ahead && !is_after(cursor.fresh, start) && !overlaps
    }
}

impl Direction {
    /// The segment passes, though the bytes before it have not all been read.
    #[inline(always)]
    pub fn note_passed(&mut self, start: u32, end: u32) {
        if !self.has_passed || is_after(self.passed_start, start) {
            self.passed_start = start;
        }
        if !self.has_passed || is_after(end, self.passed_end) {
            self.passed_end = end;
        }
        self.has_passed = true;
    }

    #[inline(always)]
    pub fn note_received(&mut self, received: u32) {
        self.has_passed = self.has_passed_beyond(received);
    }

    #[inline(always)]
    pub fn has_passed_beyond(&self, sequence: u32) -> bool {
        self.has_passed && is_after(self.passed_end, sequence)
    }
}
