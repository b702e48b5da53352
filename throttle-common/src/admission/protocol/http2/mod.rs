//! HTTP/2 without TLS, and so gRPC: where each call begins and ends, and how one is refused.
//!
//! Its state is too large for every flow to have, so it lies in a [`Channel`] of its own. A channel
//! is read by sequence number and not by [`Scan`](super::Scan), since frames have to be followed
//! across gaps: one that is lost from sight would leave a long-lived connection unlimited.

mod call;
mod cursor;
mod editor;
mod edits;
mod fields;
mod frame;
mod hpack;
pub mod huffman;
mod protocol;
mod reader;
mod texts;

use bytemuck::Zeroable;

use self::cursor::Phase;
pub use self::cursor::{Cursor, Facts, Step};
pub use self::edits::{Edit, Edits};
pub use self::fields::static_index;
pub use self::frame::{Frame, flag, kind};
use self::hpack::Size;
pub(super) use self::protocol::Http2;
use self::reader::{Reader, Shared};
use super::{Event, Events, Head, Side, Source};
use crate::admission::layout::records::Reason;
use crate::admission::sequence::is_after;
use crate::{atomic::Word, masked};

/// The capacity of the hash map `CHANNELS`. Entries are allocated as needed.
pub const MAX_CHANNELS: usize = 1 << 15;
pub const LISTED_CALLS: usize = 128;
/// What follows `PRI * HTTP/2`, which [`detect`](super::detect) has read.
const REST_OF_PREFACE_BYTES: u32 = 12;

/// The value of `CHANNELS`, whose key is a connection's id.
#[derive(Zeroable)]
#[repr(C)]
pub struct Channel {
    /// 1 while a CPU works on it. Unlike a lost sample, an edit that is half made would do harm.
    pub(in crate::admission) lock: Word,
    /// Each side's own, and then one that runs ahead of it while a segment is missing.
    readers: [[Reader; 2]; 2],
    shared: Shared,
    /// The streams of admitted calls, which are to end with the connection.
    pub(in crate::admission) listed: [u32; LISTED_CALLS],
    /// How many places of those have been gone through at its end.
    pub(in crate::admission) cancelled: u32,
    /// A TCP option vouches for its bytes or spreads them over several paths.
    pub(in crate::admission) is_sealed: bool,
}

/// With its key and the kernel's own header, it fits an allocation of 8 KB.
const _: () = assert!(size_of::<Channel>() <= 8100);

/// What can be done about a call.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Handle {
    /// Empty if there is none. An `Option` would leave its bytes undefined, and Linux 6.1 refuses a
    /// program that copies whatever a register then holds.
    diversion: Edit,
    /// It is the connection's first, so closing that would cut no other.
    pub is_first: bool,
    /// Its client has yet to hear that it should use no table.
    pub is_early: bool,
}

impl Handle {
    /// The edit that would refuse it.
    #[inline(always)]
    pub fn diversion(&self) -> Option<&Edit> {
        (self.diversion.length != 0).then_some(&self.diversion)
    }
}

impl Channel {
    #[inline(always)]
    pub fn is_started(&self, side: Side) -> bool {
        self.of(side)[0].is_started
    }

    /// `next` is the server's first byte, or what follows the client's signature.
    #[inline(always)]
    pub fn start(&mut self, side: Side, next: u32) {
        let skipped = u32::from(side == Side::Client) * REST_OF_PREFACE_BYTES;
        self.readers[masked(side as u32, 2)][0].start(next, skipped);
    }

    /// For a side whose start was not seen.
    #[inline(always)]
    pub fn start_late(&mut self, side: Side, next: u32) {
        self.readers[masked(side as u32, 2)][0].lose(next);
        self.shared.has_client_heard = true;
    }

    #[inline(always)]
    pub fn step(&mut self, cursor: &mut Cursor, source: &impl Source) -> Step {
        let side = cursor.facts.side;
        match cursor.phase {
            Phase::Retiring => {
                let other = self.shared.editor.direction_mut(side.other());
                if !other.edits.retire(cursor.facts.acknowledged) {
                    other.note_received(cursor.facts.acknowledged);
                    cursor.phase = Phase::Seeking;
                }
                Step::Next
            }
            Phase::Seeking => self.seek(cursor),
            Phase::Reading => {
                let readers = &mut self.readers[masked(side as u32, 2)];
                let reader = &mut readers[masked(cursor.is_ahead.into(), 2)];
                let step = reader.step(cursor, &mut self.shared, source);
                let [main, ahead] = readers;
                let has_caught_up = !ahead.is_lost() && !is_after(ahead.began, main.next);
                if step != Step::Done || cursor.is_ahead || !has_caught_up {
                    return step;
                }
                cursor.phase = Phase::Seeking;
                Step::Next
            }
        }
    }

    /// Picks the reader for the segment.
    #[inline(always)]
    fn seek(&mut self, cursor: &mut Cursor) -> Step {
        let Facts {
            start, end, side, ..
        } = cursor.facts;
        if start == end {
            return Step::Done;
        }
        if !cursor.facts.is_read {
            self.shared
                .editor
                .direction_mut(side)
                .note_passed(start, end);
            return Step::Done;
        }
        self.close_gap(cursor);
        let [main, ahead] = &mut self.readers[masked(side as u32, 2)];
        if main.is_lost() {
            if is_after(main.next, start) {
                main.next = if is_after(end, main.next) {
                    end
                } else {
                    main.next
                };
                return Step::Done;
            }
            main.guess(start);
            if side == Side::Server {
                main.size = Size::Unstated;
                self.shared.table.forget();
                self.shared.editor.stop_expecting();
            }
        }
        cursor.is_ahead = is_after(start, main.reach());
        (cursor.limit, cursor.phase) = (end, Phase::Reading);
        if !cursor.is_ahead {
            cursor.fresh = if is_after(start, main.next) {
                start
            } else {
                main.next
            };
            if !ahead.is_lost() && is_after(end, ahead.began) {
                cursor.limit = ahead.began;
            }
            return Step::Next;
        }
        let editor = &mut self.shared.editor;
        if side == Side::Server && editor.expects_from_server(cursor.facts.now_ns) {
            return Step::Defer;
        }
        editor.direction_mut(side).note_passed(start, end);
        if ahead.is_lost() {
            ahead.guess(start);
            (ahead.last_stream, ahead.size) = (main.last_stream, Size::Unstated);
        }
        if is_after(start, ahead.reach()) {
            Step::Done
        } else {
            Step::Next
        }
    }

    /// A reader that comes to where the one ahead began, between two frames, proves its guess.
    #[inline(always)]
    fn close_gap(&mut self, cursor: &Cursor) {
        let Facts { received, side, .. } = cursor.facts;
        let [main, ahead] = &mut self.readers[masked(side as u32, 2)];
        if !ahead.is_lost() {
            let has_caught_up = !is_after(ahead.began, main.next);
            let is_proved = main.next == ahead.began && main.is_between_frames();
            let is_stranded = main.is_lost() || is_after(received, main.reach());
            if is_proved || (is_stranded && !has_caught_up) {
                ahead.is_certain = is_proved && main.is_certain;
                ahead.last_stream = ahead.last_stream.max(main.last_stream);
                if ahead.size == Size::Unstated && (is_proved || side == Side::Client) {
                    ahead.size = main.size;
                }
                *main = *ahead;
                if side == Side::Server {
                    self.shared.table.forget();
                }
            }
            if has_caught_up || is_stranded {
                ahead.lose(0);
            }
        }
        if is_after(received, main.reach()) {
            main.lose(received);
        }
    }

    /// After [`Step::Call`].
    #[inline(always)]
    pub fn describe_call(
        &mut self,
        cursor: &Cursor,
        source: &impl Source,
        events: &mut Events,
        head: &mut Head,
    ) {
        let reader = self.reader(cursor);
        let (stream, is_partial) = (reader.frame.stream, reader.block.is_partial);
        let call = &mut self.shared.call;
        if call.stream != stream {
            // A block beyond a gap was read in the midst of this one.
            call.begin(0);
        }
        let is_unread = (is_partial || call.stream == 0)
            && call.lacks_fields(source, cursor.facts.believes_forwarded);
        call.describe(source, is_unread, head);
        *events = Events::default();
        events.begin_turn(false);
        (events.stream, events.has_head) = (stream, true);
    }

    /// After [`Self::describe_call`].
    #[inline(always)]
    pub fn handle(&self, cursor: &Cursor) -> Handle {
        let (client, [server, server_ahead]) = (self.reader(cursor), self.of(Side::Server));
        let Shared { editor, call, .. } = &self.shared;
        // One that cannot be read may be a health check.
        let is_known = call.stream != 0 && !client.block.is_partial;
        let is_possible = cursor.facts.may_divert
            && is_known
            && client.may_replace_block(editor.is_client_told)
            && server.is_certain
            && server_ahead.is_lost()
            && !(editor.direction(Side::Server)).has_passed_beyond(server.next);
        let mut diversion = None;
        if is_possible {
            let asks = server.size != Size::Zero;
            diversion = editor.plan(cursor, &client.frame, &client.block, call.is_grpc, asks);
        }
        Handle {
            diversion: diversion.unwrap_or_default(),
            is_first: client.opens_connection && is_known,
            is_early: !self.shared.has_client_heard,
        }
    }

    /// Refuses the call with the edit of its [`Handle`].
    #[inline(always)]
    pub fn divert(&mut self, cursor: &Cursor, edit: Edit, reason: Reason) {
        let Shared { editor, call, .. } = &mut self.shared;
        editor.divert(cursor.facts.now_ns, edit, call.stream, reason, call.is_grpc);
    }

    /// After [`Step::Frame`].
    #[inline(always)]
    pub fn describe_frame(&self, cursor: &Cursor, events: &mut Events) -> &Frame {
        let reader = self.reader(cursor);
        *events = Events::default();
        events.stream = reader.frame.stream;
        if reader.frame.kind == kind::RST_STREAM {
            events.emit(Event::Cancel);
        } else if cursor.is_from_client() {
            events.emit(Event::More);
            events.emit_if(reader.ends_stream(), Event::Complete);
        } else {
            let is_head = reader.ends_block() && !reader.block.is_interim;
            events.has_failed = is_head && reader.block.has_failed;
            events.emit(Event::Body);
            events.emit_if(is_head, Event::FirstByte);
            events.emit_if(reader.ends_stream(), Event::End);
        }
        &reader.frame
    }

    /// The server begins to answer a call that was seen to begin. Two readers that agree on that
    /// have both guessed right.
    #[inline(always)]
    pub fn confirm(&mut self, cursor: &Cursor, stream: u32) {
        let [[client, _], [server, _]] = &mut self.readers;
        if !cursor.is_ahead {
            server.is_certain = true;
        }
        client.is_certain |= (1..=stream).contains(&client.first_guessed)
            && stream <= client.last_stream
            && !client.is_lost();
    }

    /// Whether the client opened `stream` unseen.
    #[inline(always)]
    pub fn has_missed(&self, stream: u32) -> bool {
        let [main, ahead] = self.of(Side::Client);
        stream > main.last_stream.max(ahead.last_stream)
    }

    /// The place in [`Self::listed`] of a call.
    #[inline(always)]
    pub(in crate::admission) fn listing(&mut self, stream: u32) -> &mut u32 {
        &mut self.listed[editor::place(stream, LISTED_CALLS)]
    }

    #[inline(always)]
    pub fn edits(&self, side: Side) -> &Edits {
        &self.shared.editor.direction(side).edits
    }

    /// For [`Edit::byte`].
    #[inline(always)]
    pub fn moved_stream(&self) -> u32 {
        self.shared.editor.asking_stream
    }

    #[inline(always)]
    fn of(&self, side: Side) -> &[Reader; 2] {
        &self.readers[masked(side as u32, 2)]
    }

    #[inline(always)]
    fn reader(&self, cursor: &Cursor) -> &Reader {
        &self.of(cursor.facts.side)[masked(cursor.is_ahead.into(), 2)]
    }
}
