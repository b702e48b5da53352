//! Follows the frames of one side, one small step at a time.

use bytemuck::Zeroable;

use super::call::Call;
use super::compression::{DEFAULT_TABLE_BYTES, HEADER_TABLE_SIZE};
use super::cursor::{Cursor, Step};
use super::diversion::Progress;
use super::diverted::Stage;
use super::editor::Editor;
use super::farewell::OpenStreams;
use super::fields::{Field, Table};
use super::frame::{Frame, HEADER_BYTES, KIND_AT, SETTING_BYTES, flag, kind};
use super::hpack::{Block, Context, Size};
use crate::admission::protocol::Source;

/// A stream's dependency and weight.
const PRIORITY_BYTES: u8 = 5;
/// The last stream of a GOAWAY, and its error code.
const GOAWAY_FIELDS_BYTES: u8 = 8;
/// How far the id of a new stream may lie beyond the last, for a reader that guesses.
const MAX_STREAM_STEP: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum State {
    /// The next boundary is unknown.
    Lost = 0,
    Header,
    /// Of the preface, or of a payload that is not read.
    Rest,
    Settings,
    Goaway,
    /// What a HEADERS frame has before its block.
    PadLength,
    Priority,
    Block,
}

/// What the readers of a connection share.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Shared {
    pub editor: Editor,
    pub table: Table,
    pub call: Call,
    pub open: OpenStreams,
    /// The client has sent its own settings, and has acknowledged the server's.
    pub has_client_greeted: bool,
    pub has_client_heard: bool,
    /// Its own settings say that it keeps no table, as nginx's do.
    pub is_client_tableless: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Reader {
    pub block: Block,
    /// The latest bytes of a setting, or of a GOAWAY.
    setting: u64,
    pub frame: Frame,
    /// The sequence numbers of the next byte, and of the one that it began at.
    pub next: u32,
    pub began: u32,
    /// Of the frame's payload.
    remaining: u32,
    /// Where the block's first field begins, and its latest.
    first_field: u32,
    latest_field: u32,
    /// The stream whose header block has not ended; 0 between blocks.
    block_stream: u32,
    /// The highest stream that has had a block.
    pub last_stream: u32,
    /// The first of them since it guessed where frames start; 0 if there is none.
    pub first_guessed: u32,
    state: State,
    /// Within a header, a setting or a priority.
    position: u8,
    padding: u8,
    /// As of the last block that has ended.
    pub size: Size,
    pub is_started: bool,
    /// It knows where frames start, as it must before it edits one.
    pub is_certain: bool,
    /// It is in the first frame of the connection.
    is_at_greeting: bool,
    /// Of the block: it is the first of its stream, the first of the connection, and has been
    /// acted on.
    opens_stream: bool,
    pub opens_connection: bool,
    is_announced: bool,
    block_ends_stream: bool,
}

impl Reader {
    /// The first frame is `skipped` bytes after `next`.
    #[inline(always)]
    pub fn start(&mut self, next: u32, skipped: u32) {
        self.guess(next);
        (self.is_certain, self.is_at_greeting) = (true, skipped == 0);
        (self.frame.stream, self.last_stream) = (0, 0);
        if skipped != 0 {
            (self.state, self.remaining) = (State::Rest, skipped);
        }
    }

    /// Supposes that a frame starts at `next`; if none does, the reader is lost again.
    #[inline(always)]
    pub fn guess(&mut self, next: u32) {
        (self.next, self.began, self.state, self.position) = (next, next, State::Header, 0);
        (self.block_stream, self.first_guessed) = (0, 0);
        (self.is_started, self.is_certain, self.is_at_greeting) = (true, false, false);
    }

    /// Nothing before `next` is to be read any more.
    #[inline(always)]
    pub fn lose(&mut self, next: u32) {
        if !self.is_certain && self.first_guessed != 0 {
            // They may have been no streams.
            self.last_stream = self.first_guessed.saturating_sub(2);
        }
        (self.next, self.state, self.first_guessed) = (next, State::Lost, 0);
        (self.is_started, self.is_certain) = (true, false);
    }

    #[inline(always)]
    pub fn is_lost(&self) -> bool {
        self.state == State::Lost
    }

    #[inline(always)]
    pub fn is_between_frames(&self) -> bool {
        self.state == State::Header && self.position == 0 && self.block_stream == 0
    }

    /// The sequence number of the next byte that it has to see.
    #[inline(always)]
    pub fn reach(&self) -> u32 {
        let unread = u32::from(self.state == State::Rest) * self.remaining;
        self.next.wrapping_add(unread)
    }

    /// Of the frame that has ended.
    #[inline(always)]
    pub fn ends_block(&self) -> bool {
        self.is_in_block_frame() && self.block_stream == 0
    }

    #[inline(always)]
    pub fn ends_stream(&self) -> bool {
        (self.frame.kind == kind::DATA && self.frame.has(flag::END_STREAM))
            || (self.ends_block() && self.block_ends_stream)
    }

    /// Whether the whole of the block has been read.
    #[inline(always)]
    pub fn has_whole_block(&self) -> bool {
        self.block_stream == 0
    }

    /// Whether the receiver's table will be the same without the block.
    /// `size_holds` unless the sender may have changed its size unseen.
    #[inline(always)]
    pub fn may_replace_block(&self, size_holds: bool) -> bool {
        let block = &self.block;
        let has_no_table = match block.size {
            Size::Unstated => self.size == Size::Zero && size_holds,
            size => size == Size::Zero,
        };
        let leaves_table =
            self.has_whole_block() && !block.has_insertions && block.size == Size::Unstated;
        self.is_certain && ((has_no_table && block.has_fields) || leaves_table)
    }

    /// The block as far as it has been read.
    #[inline(always)]
    pub fn progress(&self) -> Progress<'_> {
        Progress {
            frame: &self.frame,
            block: &self.block,
            first_field: self.first_field,
        }
    }

    /// [`Step::Done`] once it has come to the cursor's limit.
    #[inline(always)]
    pub fn step(&mut self, cursor: &mut Cursor, shared: &mut Shared, source: &impl Source) -> Step {
        match self.state {
            State::Lost => return Step::Done,
            State::Block => return self.read_block(cursor, shared, source),
            State::Header => {}
            _ if self.remaining == 0 => return self.end_frame(cursor, shared),
            _ => {}
        }
        let available = cursor.available(self.next);
        if available == 0 {
            shared.editor.tell_in_setting(cursor);
            return Step::Done;
        }
        if self.state == State::Rest {
            self.advance(available.min(self.remaining));
            return Step::Next;
        }
        let Some(byte) = cursor.byte(self.next) else {
            return Step::Load;
        };
        if self.state == State::Header {
            self.read_header(cursor, shared, byte);
        } else {
            self.advance(1);
            self.read_payload(cursor, shared, byte);
        }
        Step::Next
    }

    #[inline(always)]
    fn advance(&mut self, bytes: u32) {
        self.next = self.next.wrapping_add(bytes);
        self.remaining = self.remaining.wrapping_sub(bytes);
    }

    #[inline(always)]
    fn is_in_block_frame(&self) -> bool {
        matches!(self.frame.kind, kind::HEADERS | kind::CONTINUATION)
    }

    #[inline(always)]
    fn read_header(&mut self, cursor: &Cursor, shared: &mut Shared, byte: u8) {
        let position = u32::from(self.position);
        self.frame.start = self.next.wrapping_sub(position);
        self.frame.push(position, byte);
        (self.next, self.position) = (self.next.wrapping_add(1), self.position.wrapping_add(1));
        // The flags may be in a later segment, when this byte has passed.
        let is_ack = position == KIND_AT && byte == kind::SETTINGS && self.frame.length == 0;
        if is_ack && !self.is_at_greeting {
            shared.editor.hide_ack(cursor, &self.frame);
        }
        if position + 1 >= HEADER_BYTES {
            self.begin_frame(cursor, shared);
        }
    }

    #[inline(always)]
    fn begin_frame(&mut self, cursor: &Cursor, shared: &mut Shared) {
        let frame = self.frame;
        let is_in_sequence = match frame.kind {
            kind::CONTINUATION => frame.stream == self.block_stream && frame.stream != 0,
            _ => self.block_stream == 0,
        };
        let is_far = frame.stream.saturating_sub(self.last_stream) > MAX_STREAM_STEP;
        let is_likely = frame.is_usual() && !(is_far && self.last_stream != 0);
        if !is_in_sequence || !(self.is_certain || is_likely) {
            return self.lose(cursor.facts.end);
        }
        self.frame.stream &= u32::MAX >> 1;
        (self.remaining, self.position, self.padding) = (frame.length, 0, 0);
        self.state = State::Rest;
        match frame.kind {
            kind::HEADERS if self.frame.stream != 0 => self.begin_block(cursor, shared),
            kind::CONTINUATION => {
                self.state = State::Block;
                if cursor.is_from_client() && !cursor.is_ahead {
                    shared.editor.continue_block(&self.frame);
                }
            }
            kind::SETTINGS if frame.length.is_multiple_of(SETTING_BYTES) => {
                self.state = State::Settings;
                shared.has_client_greeted |= cursor.is_from_client();
                shared.has_client_heard |= cursor.is_from_client() && frame.has(flag::ACK);
            }
            kind::GOAWAY if cursor.is_from_client() => shared.editor.is_parting = true,
            kind::GOAWAY => self.state = State::Goaway,
            kind::PUSH_PROMISE => {
                // Its block is not read.
                self.size = Size::More;
                shared.table.forget();
                shared.open.is_unsure = true;
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn begin_block(&mut self, cursor: &Cursor, shared: &mut Shared) {
        let (frame, stream) = (self.frame, self.frame.stream);
        self.block = Block::default();
        (self.block_stream, self.is_announced) = (stream, false);
        self.block_ends_stream = frame.has(flag::END_STREAM);
        self.opens_stream = stream > self.last_stream && stream % 2 == 1;
        self.opens_connection = self.last_stream == 0 && self.is_certain;
        if self.opens_stream {
            self.last_stream = stream;
            if self.first_guessed == 0 {
                self.first_guessed = stream;
            }
            if cursor.is_from_client() {
                shared.call.begin(stream);
                shared.call.frame = frame;
                shared.open.open(stream);
            }
        }
        self.state = if frame.has(flag::PADDED) {
            State::PadLength
        } else {
            self.after_pad_length()
        };
    }

    #[inline(always)]
    fn after_pad_length(&self) -> State {
        if self.frame.has(flag::PRIORITY) {
            State::Priority
        } else {
            State::Block
        }
    }

    #[inline(always)]
    fn read_payload(&mut self, cursor: &mut Cursor, shared: &mut Shared, byte: u8) {
        if self.state == State::PadLength {
            return (self.padding, self.state) = (byte, self.after_pad_length());
        }
        self.position = self.position.wrapping_add(1);
        if self.state == State::Priority {
            if self.position >= PRIORITY_BYTES {
                self.state = State::Block;
            }
            return;
        }
        self.setting = self.setting << 8 | u64::from(byte);
        let editor = &mut shared.editor;
        if self.state == State::Goaway {
            if self.position >= GOAWAY_FIELDS_BYTES {
                self.state = State::Rest;
                editor.is_parting |= self.setting as u32 == 0;
                editor.note_ending(cursor);
            }
        } else if cursor.is_from_client() {
            if u32::from(self.position) >= SETTING_BYTES {
                self.position = 0;
                if (self.setting >> 32) as u16 == HEADER_TABLE_SIZE {
                    shared.is_client_tableless = self.setting as u32 == 0;
                }
            }
        } else if self.position == 2 && self.setting as u16 == HEADER_TABLE_SIZE {
            if self.is_certain && (self.is_at_greeting || editor.is_client_told) {
                editor.zero_table_size(cursor, self.next);
            } else {
                editor.is_client_told = false;
            }
        } else if u32::from(self.position) >= SETTING_BYTES {
            self.position = 0;
            let (id, value) = ((self.setting >> 32) as u16, self.setting as u32);
            editor.is_table_small |= id == HEADER_TABLE_SIZE && value < DEFAULT_TABLE_BYTES;
            if self.is_at_greeting {
                editor.consider_setting(cursor, self.next.wrapping_sub(SETTING_BYTES), id, value);
            }
        }
    }

    #[inline(always)]
    fn read_block(
        &mut self,
        cursor: &mut Cursor,
        shared: &mut Shared,
        source: &impl Source,
    ) -> Step {
        let mut context = Context {
            rules: source.rules(),
            table: &mut shared.table,
            is_request: cursor.is_from_client(),
            is_in_order: !cursor.is_ahead,
        };
        let mut letter = self.block.next_letter();
        if letter.is_none() {
            let left = self.remaining.saturating_sub(self.padding.into());
            let available = cursor.available(self.next).min(left);
            if available == 0 {
                return self.pause_block(cursor, shared, source, left == 0);
            }
            let skipped = self.block.skip(available);
            if skipped != 0 {
                self.advance(skipped);
                return Step::Next;
            }
            let Some(byte) = cursor.byte(self.next) else {
                return Step::Load;
            };
            if self.block.is_between_fields() {
                self.latest_field = self.next;
                if !self.block.has_fields {
                    self.first_field = self.next;
                }
            }
            self.advance(1);
            letter = self.block.read(&mut context, byte);
        }
        if let Some(letter) = letter
            && self.block.take_letter(&mut context, letter)
            && context.is_request
            && self.opens_stream
            && shared.call.stream == self.block_stream
        {
            let is_proxied = cursor.facts.believes_forwarded;
            shared.call.read(source, &self.block, letter, is_proxied);
        }
        Step::Next
    }

    /// At the end of a frame's part of the block, or else of the segment. A block that a segment
    /// cuts is acted on now or never, since its start is about to pass.
    #[inline(always)]
    fn pause_block(
        &mut self,
        cursor: &mut Cursor,
        shared: &mut Shared,
        source: &impl Source,
        ends_frame: bool,
    ) -> Step {
        if ends_frame {
            self.state = State::Rest;
        }
        if ends_frame && self.frame.has(flag::END_HEADERS) {
            self.block.end(&mut shared.table, cursor.is_from_client());
            self.block_stream = 0;
            if self.block.size != Size::Unstated {
                self.size = self.block.size;
            }
        }
        if !cursor.is_from_client() {
            self.pause_response(cursor, shared);
        } else if self.pause_request(cursor, shared, source) {
            return Step::Call;
        }
        if ends_frame { Step::Next } else { Step::Done }
    }

    /// True if the call is to be judged now.
    #[inline(always)]
    fn pause_request(
        &mut self,
        cursor: &Cursor,
        shared: &mut Shared,
        source: &impl Source,
    ) -> bool {
        let (call, is_whole) = (&mut shared.call, self.has_whole_block());
        let is_followed = self.opens_stream && call.stream == self.frame.stream;
        // The segment may hold the next frame, but it is not waited for if it is cut short.
        let is_cut =
            !is_whole && cursor.available(self.next) <= HEADER_BYTES + u32::from(self.padding);
        if is_followed && is_whole {
            call.end(self.block.is_partial);
            shared.editor.note_kind(call);
        }
        call.is_cut |= is_followed && is_cut;
        let is_proxied = cursor.facts.believes_forwarded;
        let has_refusals = shared.editor.has_just_diverted(cursor.facts.now_ns);
        let may_guess = is_followed && is_cut && !is_proxied && self.block.has_fields;
        let is_due = is_whole
            || (is_followed && !call.lacks_fields(source, is_proxied))
            || (may_guess && call.can_be_guessed(source, has_refusals));
        let is_announced = self.opens_stream && !self.is_announced && is_due;
        self.is_announced |= is_announced;
        is_announced
    }

    #[inline(always)]
    fn pause_response(&mut self, cursor: &mut Cursor, shared: &mut Shared) {
        let (frame, block, editor) = (&self.frame, &self.block, &mut shared.editor);
        let stage = editor.diverted.get(frame.stream).stage();
        let is_one_frame = frame.kind == kind::HEADERS && frame.has(flag::END_HEADERS);
        if stage == Stage::Unanswered && block.has_fields && !block.is_interim() {
            let may_be_replaced = is_one_frame && self.may_replace_block(true);
            editor.answer(cursor, &self.progress(), may_be_replaced);
        }
        if !self.has_whole_block() {
            return;
        }
        if stage != Stage::Free {
            return editor.assess(cursor, frame.stream, block, self.block_ends_stream);
        }
        let may_tell = editor.is_client_told != cursor.facts.needs_headers
            && cursor.facts.may_begin
            && (self.is_certain && cursor.is_client_in_step && shared.has_client_greeted)
            && (is_one_frame && !frame.has(flag::PADDED))
            && (block.field == Field::Date && !block.is_partial);
        if may_tell && editor.tell_in_date(cursor, frame, self.latest_field, block.is_inserted) {
            shared.has_client_heard = false;
        }
    }

    #[inline(always)]
    fn end_frame(&mut self, cursor: &mut Cursor, shared: &mut Shared) -> Step {
        (self.state, self.position, self.is_at_greeting) = (State::Header, 0, false);
        let (frame, editor) = (&self.frame, &mut shared.editor);
        editor.tell_in_setting(cursor);
        let is_of_call = matches!(frame.kind, kind::DATA | kind::RST_STREAM);
        if frame.stream == 0 || !(is_of_call || self.is_in_block_frame()) {
            return Step::Next;
        }
        editor.note_silence(cursor, frame);
        let is_of_server = !cursor.is_from_client();
        let is_over = frame.kind == kind::RST_STREAM || (is_of_server && self.ends_stream());
        if is_over {
            shared.open.close(frame.stream);
        }
        if is_of_server {
            shared.open.note_answer(self.next);
        }
        if editor.diverted.get(frame.stream).stage() == Stage::Free {
            return Step::Frame;
        }
        if is_of_server && frame.kind == kind::DATA {
            editor.take_data(cursor, frame);
        }
        if is_over {
            editor.diverted.advance(frame.stream, Stage::Free);
        }
        Step::Next
    }
}
