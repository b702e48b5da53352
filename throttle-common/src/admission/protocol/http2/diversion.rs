//! Turns a refused call into one that the server rejects, and the rejection into the refusal.

use super::call::Call;
use super::cursor::Cursor;
use super::diverted::Stage;
use super::editor::Editor;
use super::edits::{Edit, MAX_EDIT_BYTES, part};
use super::fields::Status;
use super::frame::{Frame, HEADER_BYTES, KIND_AT, flag, kind};
use super::hpack::{Block, Size};
use super::texts::{Cause, Name};
use crate::admission::layout::diversions::{Finding, Kind};
use crate::admission::protocol::Side;

/// The edits that are kept free for a block of several frames.
const CONTINUED_EDITS: u32 = 64;
/// nghttp2 ends a connection that brings it 1,000 frames of unknown types in a burst.
const MAX_HIDDEN_FRAMES: u16 = 500;

/// A block as far as it has been read.
pub(super) struct Progress<'a> {
    /// The latest.
    pub frame: &'a Frame,
    pub block: &'a Block,
    pub first_field: u32,
}

impl Editor {
    /// The edit that would divert a call whose block may be replaced. `asks` if the server may still
    /// use its table.
    #[inline(always)]
    pub fn plan(&self, cursor: &Cursor, call: &Call, read: &Progress, asks: bool) -> Option<Edit> {
        let (first, frame) = (&call.frame, read.frame);
        let is_in_reach = first.has(flag::END_HEADERS)
            || ((frame.start == first.start || frame.start == first.end())
                && self.has_room(Side::Client, CONTINUED_EDITS)
                && !self.direction(Side::Client).has_passed_beyond(first.start));
        let is_possible = is_in_reach
            && !self.is_server_deaf
            && frame.bytes() <= MAX_EDIT_BYTES
            && self.diverted.has_room(call.stream)
            && self.has_room(Side::Client, 1)
            && self.has_room(Side::Server, 2);
        let mut edit = self.span(cursor, first, read);
        if asks && self.asking_stream == 0 {
            edit.parts |= part::SETTINGS;
        }
        let can_ask = edit.has(part::HEADER) || !edit.has(part::SETTINGS);
        (is_possible && can_ask && edit.write_request(call.diverted())).then_some(edit)
    }

    /// An edit of the whole of a HEADERS frame or, if its start has passed, of its fields. It is empty
    /// if it is too late for that too.
    #[inline(always)]
    fn span(&self, cursor: &Cursor, frame: &Frame, read: &Progress) -> Edit {
        let flags = frame.flags & (part::END_STREAM | part::END_HEADERS);
        let fields_bytes = frame.end().wrapping_sub(read.first_field);
        let (start, length, parts) = if frame.bytes() > MAX_EDIT_BYTES {
            (0, 0, 0)
        } else if self.is_untouched(cursor, frame.start, frame.bytes()) {
            let parts = part::HEADER | flags | size_update(read.block);
            (frame.start, frame.bytes(), parts)
        } else if fields_bytes <= frame.length
            && !frame.has(flag::PADDED)
            && self.is_untouched(cursor, read.first_field, fields_bytes)
        {
            (read.first_field, fields_bytes, flags)
        } else {
            (0, 0, 0)
        };
        Edit::filled(start, length, Name::NOTHING, parts)
    }

    /// Carries out a [plan](Self::plan).
    #[inline(always)]
    pub fn divert(&mut self, call: &Call, frame: &Frame, mut edit: Edit, cause: Cause) {
        let long = Name::LONG_GRPC_REQUEST;
        if cause == Cause::Quota && edit.text == Name::GRPC_REQUEST && long.length() <= edit.room()
        {
            edit.text = long;
        }
        self.direction_mut(Side::Client).edits.push(edit);
        if edit.has(part::SETTINGS) {
            self.asking_stream = call.stream;
            self.direction_mut(Side::Server).is_ack_due = true;
        }
        if self.diverted.get(self.watched_stream).stage() != Stage::Unanswered {
            self.watched_stream = call.stream;
        }
        self.is_block_open = !edit.has(part::END_HEADERS);
        if frame.kind == kind::CONTINUATION {
            self.continue_block(frame);
        }
        self.note_kind(call);
    }

    /// A CONTINUATION of the client's begins.
    #[inline(always)]
    pub fn continue_block(&mut self, frame: &Frame) {
        if !self.is_block_open {
            return;
        }
        self.is_block_open = !frame.has(flag::END_HEADERS);
        // No server takes a block that goes beyond these bounds.
        if frame.length != 0 && frame.length <= MAX_EDIT_BYTES && self.has_room(Side::Client, 1) {
            let edit = Edit::filled(frame.payload_start(), frame.length, Name::NOTHING, 0);
            self.direction_mut(Side::Client).edits.push(edit);
        }
    }

    /// Again when its block has ended, so that a wrong guess is not answered as gRPC.
    #[inline(always)]
    pub fn note_kind(&mut self, call: &Call) {
        if self.diverted.get(call.stream).stage() == Stage::Unanswered {
            self.diverted_kind = call.kind();
            self.diverted.set_kind(call.stream, self.diverted_kind);
        }
    }

    /// Overwrites the answer to a call that is [`Stage::Unanswered`].
    #[inline(always)]
    pub fn answer(&mut self, cursor: &mut Cursor, read: &Progress, may_be_replaced: bool) {
        let Progress { frame, block, .. } = *read;
        let call = self.diverted.get(frame.stream);
        self.diverted.advance(frame.stream, Stage::Answered);
        cursor.find(call.kind(), call.pace(cursor.facts.now_ns));
        self.is_server_deaf |= !may_be_replaced && block.has_insertions && !cursor.is_ahead;

        let mut edit = self.span(cursor, frame, read);
        if !may_be_replaced || edit.room() == 0 {
            // This much leaves any table alone, and keeps a success from the client.
            if block.begins_with_success && call.kind() != Kind::Grpc {
                self.edit(cursor, Edit::of(read.first_field, Name::SHORTEST_ANSWER));
            }
            return;
        }
        // An answer that goes on is no gRPC status.
        let (is_grpc, is_last) = (call.kind() == Kind::Grpc, frame.has(flag::END_STREAM));
        edit.write_answer(call.cause(), is_grpc && is_last, call.wait_s());
        let place = self.edit_server(edit, call.wait_s());
        if is_grpc && !is_last && block.has_grpc_status && edit.has(part::HEADER) {
            self.diverted.leave_unended(frame.stream, place, edit.start);
        }
    }

    /// A block of the server's has ended, on a stream that is diverted.
    #[inline(always)]
    pub fn assess(&mut self, cursor: &mut Cursor, stream: u32, block: &Block, ends_stream: bool) {
        let kind = self.diverted.get(stream).kind();
        if block.status != Status::Success {
            return;
        }
        if kind == Kind::Grpc && !block.has_grpc_status && !ends_stream {
            self.diverted.advance(stream, Stage::Undecided);
        } else {
            cursor.find(kind, Finding::Accepted);
        }
    }

    /// A DATA frame of the server's has ended, on a stream that is diverted.
    #[inline(always)]
    pub fn take_data(&mut self, cursor: &mut Cursor, data: &Frame) {
        match self.diverted.get(data.stream).stage() {
            Stage::Undecided => cursor.find(Kind::Grpc, Finding::Accepted),
            Stage::Unended if data.length == 0 && data.has(flag::END_STREAM) => {
                self.move_end(cursor, data);
            }
            _ => {}
        }
    }

    /// A frame of a call has ended. A server that ignores unknown paths gives no answer to time, so the
    /// wait of one call after another is taken then.
    #[inline(always)]
    pub fn note_silence(&mut self, cursor: &mut Cursor, frame: &Frame) {
        let now_ns = cursor.facts.now_ns;
        if cursor.is_from_client() && frame.kind == kind::DATA {
            // The server may be waiting for the body.
            return self.diverted.restart_clock(frame.stream, now_ns);
        }
        let call = self.diverted.get(self.watched_stream);
        if call.stage() != Stage::Unanswered || frame.stream < self.watched_stream {
            return;
        }
        let is_given_up = frame.kind == kind::RST_STREAM && frame.stream == self.watched_stream;
        let finding = match call.pace(now_ns) {
            // Only an answer to a later call shows that the server has not just stalled.
            Finding::Late if !cursor.is_from_client() => Finding::Late,
            Finding::Late => Finding::Overdue,
            Finding::Unhurried if is_given_up => Finding::Overdue,
            _ => return,
        };
        cursor.find(call.kind(), finding);
        if finding == Finding::Late {
            self.watched_stream = 0;
        }
    }

    /// The server ends the connection. That may be for a call that was diverted.
    #[inline(always)]
    pub fn note_ending(&mut self, cursor: &mut Cursor) {
        if !self.is_parting && self.has_just_diverted(cursor.facts.now_ns) {
            cursor.find(self.diverted_kind, Finding::Ended);
        }
        self.is_parting = true;
    }

    /// The server ends a stream with an empty DATA frame, as tonic does after a status. Other
    /// clients want the end on the status itself, which stays HTTP's if the frame cannot be removed.
    #[inline(always)]
    fn move_end(&mut self, cursor: &Cursor, data: &Frame) {
        let call = self.diverted.get(data.stream);
        let (place, low_bits) = call.edit();
        let start = self.direction_mut(Side::Server).edits.at(place).start;
        if start as u16 != low_bits
            || !self.is_untouched(cursor, start, data.end().wrapping_sub(start))
            || !self.remove(cursor, data)
        {
            return;
        }
        let wait_s = self.number(Side::Server, place) as u16;
        let edit = self.direction_mut(Side::Server).edits.at(place);
        edit.parts |= part::END_STREAM;
        edit.write_answer(call.cause(), true, wait_s);
    }

    /// An overwritten answer right before the empty frame grows over it. Else it is hidden.
    #[inline(always)]
    fn remove(&mut self, cursor: &Cursor, empty: &Frame) -> bool {
        /// Any client takes a frame of this size.
        const MAX_GROWN_BYTES: u16 = 16 << 10;
        let edits = &mut self.direction_mut(Side::Server).edits;
        let latest = edits.at(edits.place(edits.count().wrapping_sub(1)));
        let is_adjacent = latest.has(part::HEADER) && latest.end() == empty.start;
        if is_adjacent && latest.length < MAX_GROWN_BYTES {
            latest.length += HEADER_BYTES as u16;
            return true;
        }
        let edit = Edit::of(empty.start.wrapping_add(KIND_AT), Name::HIDDEN_KIND);
        let is_hidden = self.hidden_frames < MAX_HIDDEN_FRAMES && self.edit(cursor, edit);
        self.hidden_frames += u16::from(is_hidden);
        is_hidden
    }
}

#[inline(always)]
fn size_update(block: &Block) -> u8 {
    u8::from(block.size != Size::Unstated) * part::SIZE_UPDATE
}
