//! Refuses one call without changing the length of anything.
//!
//! HPACK has state, so a header block can be neither dropped nor invented. But one that leaves the
//! dynamic table alone can be replaced. So the client is told to use no table, a refused call is
//! diverted to a path that the server rejects cheaply, and the server's answer is overwritten.

use bytemuck::Zeroable;

use super::cursor::Cursor;
use super::edits::{Edit, Edits, MAX_EDITS, part};
use super::frame::{FLAGS_AT, Frame, HEADER_BYTES, KIND_AT, SETTING_BYTES, flag};
use super::hpack::{Block, Size};
use super::texts::Name;
use crate::admission::layout::records::Reason;
use crate::admission::protocol::Side;
use crate::admission::sequence::is_after;
use crate::masked;

const MAX_DIVERTED: usize = 256;
const MAX_UNENDED: usize = 16;
/// A diverted call that this many later streams have followed will not be answered any more.
const STALE_STREAMS: u32 = 8 * MAX_DIVERTED as u32;
/// A server rejects a path in far less.
const ANSWER_NS: u64 = 1_000_000_000;

/// The identifiers of settings.
pub(super) const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;

/// A refused call whose answer is still to come. Stream 0 is none.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Diverted {
    stream: u32,
    reason: Reason,
    is_grpc: bool,
}

/// An overwritten answer that has not ended its stream.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Unended {
    stream: u32,
    frame_start: u32,
}

/// One side's edits, and where it is too late for any.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Direction {
    pub edits: Edits,
    /// Around all that has passed beyond a gap, and is not acknowledged.
    passed_start: u32,
    passed_end: u32,
    has_passed: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Editor {
    directions: [Direction; 2],
    diverted: [Diverted; MAX_DIVERTED],
    unended: [Unended; MAX_UNENDED],
    answers_due_until_ns: u64,
    unanswered: u32,
    /// The stream whose HEADERS asked the server to use no table; 0 before that.
    pub asking_stream: u32,
    /// The server will acknowledge those settings, which the client never sent.
    is_ack_due: bool,
    /// The client was told to use no table, and nothing else since.
    pub is_client_told: bool,
    /// The server uses its table all the same, so its answers cannot be overwritten.
    is_server_deaf: bool,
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

    /// Whether the server's next bytes may have to be edited, and so must not pass unread.
    #[inline(always)]
    pub fn expects_from_server(&self, now_ns: u64) -> bool {
        self.is_ack_due || (self.unanswered != 0 && now_ns < self.answers_due_until_ns)
    }

    /// The server's bytes have gone by another way.
    #[inline(always)]
    pub fn stop_expecting(&mut self) {
        (self.is_ack_due, self.answers_due_until_ns) = (false, 0);
    }

    /// A setting of the server's first SETTINGS begins at `start`. The best to lose is one that
    /// states a default, and then one that only permits or advises.
    #[inline(always)]
    pub fn consider_setting(&self, cursor: &mut Cursor, start: u32, id: u16, value: u32) {
        let rank = match (id, value) {
            (ENABLE_PUSH, 0)
            | (MAX_CONCURRENT_STREAMS, 0x7fff_ffff..)
            | (INITIAL_WINDOW_SIZE, 65_535)
            | (MAX_FRAME_SIZE, 16_384) => 3,
            (MAX_FRAME_SIZE, _) => 2,
            (MAX_HEADER_LIST_SIZE, _) => 1,
            _ => 0,
        };
        if rank > cursor.spare_rank && self.is_untouched(cursor, start, SETTING_BYTES) {
            (cursor.spare_setting, cursor.spare_rank) = (start, rank);
        }
    }

    /// Gives up the best of the settings that were considered, to tell the client.
    #[inline(always)]
    pub fn tell_client(&mut self, cursor: &mut Cursor) {
        if core::mem::take(&mut cursor.spare_rank) != 0 && !self.is_client_told {
            let edit = Edit::of(cursor.spare_setting, Name::NO_TABLE);
            self.is_client_told = cursor.facts.may_edit && self.edit_server(cursor, edit);
        }
    }

    /// The server states a table size, whose value is at `start`.
    #[inline(always)]
    pub fn zero_table_size(&mut self, cursor: &Cursor, start: u32) {
        let edit = Edit::of(start, Name::NO_TABLE_VALUE);
        self.is_client_told = cursor.facts.may_edit && self.edit_server(cursor, edit);
    }

    /// Any one acknowledgment of settings will do: the client then gets each of its own no sooner
    /// than it is due.
    #[inline(always)]
    pub fn hide_ack(&mut self, cursor: &Cursor, frame: &Frame) {
        if core::mem::take(&mut self.is_ack_due) {
            let edit = Edit::of(frame.start.wrapping_add(KIND_AT), Name::HIDDEN_KIND);
            self.edit_server(cursor, edit);
        }
    }

    /// The edit that would divert a call, whose block may be replaced. `asks` if the server may
    /// still use its table.
    #[inline(always)]
    pub fn plan(
        &self,
        cursor: &Cursor,
        frame: &Frame,
        block: &Block,
        is_grpc: bool,
        asks: bool,
    ) -> Option<Edit> {
        let earlier = self.diverted[place(frame.stream, MAX_DIVERTED)].stream;
        let is_possible = !self.is_server_deaf
            && (earlier == 0 || frame.stream.wrapping_sub(earlier) > 2 * STALE_STREAMS)
            && (self.direction(Side::Client).edits.count() as usize) < MAX_EDITS
            && self.has_room_for_server(2)
            && self.is_untouched(cursor, frame.start, frame.bytes());
        let parts = part::HEADER
            | frame.flags & part::END_STREAM
            | size_update(block)
            | (u8::from(asks && self.asking_stream == 0) * part::SETTINGS);
        let request = is_possible.then(|| Name::request(is_grpc))?;
        Edit::of_block(frame.start, frame.bytes(), request, parts)
    }

    /// Carries out a [plan](Self::plan).
    #[inline(always)]
    pub fn divert(&mut self, now_ns: u64, edit: Edit, stream: u32, reason: Reason, is_grpc: bool) {
        self.direction_mut(Side::Client).edits.push(edit);
        if edit.has(part::SETTINGS) {
            (self.asking_stream, self.is_ack_due) = (stream, true);
        }
        let entry = &mut self.diverted[place(stream, MAX_DIVERTED)];
        self.unanswered += u32::from(entry.stream == 0);
        (entry.stream, entry.reason, entry.is_grpc) = (stream, reason, is_grpc);
        self.answers_due_until_ns = now_ns.wrapping_add(ANSWER_NS);
    }

    #[inline(always)]
    pub fn is_diverted(&self, stream: u32) -> bool {
        stream != 0 && self.diverted[place(stream, MAX_DIVERTED)].stream == stream
    }

    /// A [diverted](Self::is_diverted) call has been answered or reset.
    #[inline(always)]
    pub fn forget(&mut self, stream: u32) {
        self.diverted[place(stream, MAX_DIVERTED)].stream = 0;
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// Overwrites the server's answer to a diverted call, if that `may_be_replaced`.
    #[inline(always)]
    pub fn answer(&mut self, cursor: &Cursor, frame: &Frame, block: &Block, may_be_replaced: bool) {
        let call = self.diverted[place(frame.stream, MAX_DIVERTED)];
        self.forget(frame.stream);
        self.is_server_deaf |= !may_be_replaced && block.has_insertions && !cursor.is_ahead;
        if !may_be_replaced || frame.has(flag::PADDED | flag::PRIORITY) {
            return;
        }
        // An answer that goes on is no gRPC status. A gRPC client takes a 503 for UNAVAILABLE.
        let is_last = frame.has(flag::END_STREAM);
        let is_grpc = call.is_grpc && (is_last || block.has_grpc_status);
        let (start, text) = (
            frame.start.wrapping_add(HEADER_BYTES),
            Name::answer(call.reason, is_grpc),
        );
        if let Some(edit) = Edit::of_block(start, frame.length, text, size_update(block))
            && self.edit_server(cursor, edit)
            && is_grpc
            && !is_last
        {
            let entry = &mut self.unended[place(frame.stream, MAX_UNENDED)];
            (entry.stream, entry.frame_start) = (frame.stream, frame.start);
        }
    }

    /// The server ends a stream with an empty DATA frame, as tonic does after a status. Other
    /// clients want the end on the status itself.
    #[inline(always)]
    pub fn move_end(&mut self, cursor: &Cursor, data: &Frame) {
        let answer = self.unended[place(data.stream, MAX_UNENDED)];
        let flags_at = answer.frame_start.wrapping_add(FLAGS_AT);
        let kind_at = data.start.wrapping_add(KIND_AT);
        let both_bytes = kind_at.wrapping_sub(flags_at).wrapping_add(1);
        if answer.stream == data.stream
            && self.has_room_for_server(2)
            && self.is_untouched(cursor, flags_at, both_bytes)
        {
            let edits = &mut self.direction_mut(Side::Server).edits;
            edits.push(Edit::of(flags_at, Name::LAST_HEADERS_FLAGS));
            edits.push(Edit::of(kind_at, Name::HIDDEN_KIND));
        }
    }

    #[inline(always)]
    fn edit_server(&mut self, cursor: &Cursor, edit: Edit) -> bool {
        let is_possible = self.has_room_for_server(1)
            && self.is_untouched(cursor, edit.start, edit.length.into());
        if is_possible {
            self.direction_mut(Side::Server).edits.push(edit);
        }
        is_possible
    }

    /// Room is kept for all that the server owes.
    #[inline(always)]
    fn has_room_for_server(&self, edits: u32) -> bool {
        let owed = self.unanswered + u32::from(self.is_ack_due);
        self.direction(Side::Server).edits.count() + owed + edits <= MAX_EDITS as u32
    }

    /// Whether no copy of these bytes, of the segment's sender, has passed.
    #[inline(always)]
    fn is_untouched(&self, cursor: &Cursor, start: u32, length: u32) -> bool {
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

/// A stream's place in a table of `length`. Only clients open streams, and theirs are odd.
#[inline(always)]
pub(super) fn place(stream: u32, length: usize) -> usize {
    masked(stream / 2, length)
}

#[inline(always)]
fn size_update(block: &Block) -> u8 {
    u8::from(block.size != Size::Unstated) * part::SIZE_UPDATE
}
