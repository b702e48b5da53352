//! HTTP/2 without TLS, and so gRPC: where each call begins and ends, and how one is refused.
//!
//! Its state is too large for every flow to have, so it lies in a [`Channel`] of its own. A channel
//! is read by sequence number and not by [`Scan`](super::Scan), since frames have to be followed
//! across gaps: one that is lost from sight would leave a long-lived connection unlimited.

mod call;
mod compression;
mod cursor;
mod diversion;
mod diverted;
mod editor;
mod edits;
mod farewell;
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
pub use self::farewell::{Farewell, MAX_FAREWELL_BYTES};
use self::fields::Status;
pub use self::fields::static_index;
pub use self::frame::{Frame, flag, kind};
use self::hpack::Size;
pub(super) use self::protocol::Http2;
use self::reader::{Reader, Shared};
use self::texts::Cause;
use super::{Event, Events, Head, Side, Source};
use crate::admission::layout::diversions::{Finding, Kind};
use crate::admission::layout::records::Refusal;
use crate::admission::sequence::is_after;
use crate::{atomic::Word, masked};

/// The capacity of the hash map `CHANNELS`. Entries are allocated as needed.
pub const MAX_CHANNELS: usize = 1 << 15;
pub const LISTED_CALLS: usize = 128;
/// What follows `PRI * HTTP/2`, which [`detect`](super::detect) has read.
const REST_OF_PREFACE_BYTES: u32 = 12;
/// Where the request that asked for an upgrade is answered.
const UPGRADE_STREAM: u32 = 1;

/// The value of `CHANNELS`, whose key is a connection's id.
#[derive(Zeroable)]
#[repr(C)]
pub struct Channel {
    /// 1 while a CPU works on it. Unlike a lost sample, an edit that is half made would do harm.
    pub(in crate::admission) lock: Word,
    /// Each side's own, and then one that runs ahead of it while a segment is missing.
    readers: [[Reader; 2]; 2],
    shared: Shared,
    pub(in crate::admission) farewell: Farewell,
    /// The streams of admitted calls, which are to end with the connection.
    pub(in crate::admission) listed: [u32; LISTED_CALLS],
    /// How many places of those have been gone through at its end.
    pub(in crate::admission) cancelled: u32,
    /// A TCP option vouches for its bytes or spreads them over several paths.
    pub(in crate::admission) is_sealed: bool,
    /// The connection began as HTTP/1.
    is_upgraded: bool,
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
    pub kind: Kind,
    pub is_first: bool,
    /// Its client has yet to hear that it should use no table.
    pub is_early: bool,
    /// A [`Farewell`] could answer it, and would cut no other call.
    pub is_alone: bool,
    /// Its client is one that may never let a call be diverted, as nginx is.
    pub is_tableless: bool,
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

    /// After [`Self::start`], on a connection that HTTP/1 has handed over with one call under way.
    #[inline(always)]
    pub fn note_upgrade(&mut self) {
        if !core::mem::replace(&mut self.is_upgraded, true) {
            self.shared.open.open(UPGRADE_STREAM);
        }
        let [[client, _], _] = &mut self.readers;
        client.last_stream = client.last_stream.max(UPGRADE_STREAM);
    }

    /// For a side whose start was not seen.
    #[inline(always)]
    pub fn start_late(&mut self, side: Side, next: u32) {
        self.readers[masked(side as u32, 2)][0].lose(next);
        let shared = &mut self.shared;
        (shared.has_client_greeted, shared.has_client_heard) = (true, true);
        shared.open.is_unsure = true;
    }

    #[inline(always)]
    pub fn step(&mut self, cursor: &mut Cursor, source: &impl Source) -> Step {
        let step = self.read(cursor, source);
        // After its frames, since a GOAWAY among them may announce the close.
        if step == Step::Done && cursor.facts.closes {
            match cursor.facts.side {
                Side::Client => self.shared.editor.is_parting = true,
                Side::Server => self.shared.editor.note_ending(cursor),
            }
        }
        step
    }

    #[inline(always)]
    fn read(&mut self, cursor: &mut Cursor, source: &impl Source) -> Step {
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
        if self.farewell.is_said() {
            return Step::Defer;
        }
        if !cursor.facts.is_read {
            self.shared
                .editor
                .direction_mut(side)
                .note_passed(start, end);
            return Step::Done;
        }
        self.close_gap(cursor);
        cursor.is_client_in_step = self.is_receiver_in_step(&cursor.facts);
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
            self.shared.open.is_unsure = true;
            self.shared.editor.stop_expecting(side);
            if side == Side::Server {
                main.size = Size::Unstated;
                self.shared.table.forget();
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
        if editor.expects(side, cursor.facts.now_ns) {
            return Step::Defer;
        }
        self.shared.open.is_unsure = true;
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
        let is_whole = reader.has_whole_block();
        let call = &mut self.shared.call;
        if call.stream != stream {
            // A block beyond a gap was read in the midst of this one.
            call.begin(0);
        }
        let is_unread = (is_partial || call.stream == 0)
            && call.lacks_fields(source, cursor.facts.believes_forwarded);
        call.describe(source, is_unread, head);
        if !is_whole {
            call.guess_tenant(head);
        }
        *events = Events::default();
        events.begin_turn(false);
        (events.stream, events.has_head) = (stream, true);
    }

    /// After [`Self::describe_call`]. `reads_heads` if the service's rules go by paths or fields.
    #[inline(always)]
    pub fn handle(&self, cursor: &Cursor, reads_heads: bool, handle: &mut Handle) {
        let (client, [server, _]) = (self.reader(cursor), self.of(Side::Server));
        let (shared, facts) = (&self.shared, &cursor.facts);
        let Shared { editor, call, .. } = shared;
        let kind = call.kind();
        // One that cannot be read may be a health check, or exempt.
        let is_known = call.stream != 0 && !client.block.is_partial;
        let is_possible = facts.may_begin
            && facts.divertible & kind.bit() != 0
            && is_known
            && client.may_replace_block(editor.is_client_told)
            && self.is_receiver_in_step(facts);
        let mut diversion = None;
        if is_possible {
            let asks = server.size != Size::Zero;
            diversion = editor.plan(cursor, call, &client.progress(), asks);
        }
        handle.diversion = diversion.unwrap_or_default();
        (handle.kind, handle.is_first) = (kind, client.opens_connection);
        handle.is_early = !shared.has_client_heard;
        handle.is_tableless = shared.is_client_tableless;
        // Another CPU may have read a segment of the server's that the flow does not know of yet.
        let is_server_at_rest =
            !server.is_started || (server.is_between_frames() && server.next == facts.server_next);
        handle.is_alone = facts.may_begin
            && (is_known || (kind == Kind::Plain && !reads_heads))
            && shared.open.is_alone(call.stream, facts.acknowledged)
            && is_server_at_rest
            && Farewell::can_cover(facts.server_next.wrapping_sub(facts.acknowledged));
    }

    /// Refuses the call with the edit of its [`Handle`].
    #[inline(always)]
    pub fn divert(&mut self, cursor: &Cursor, edit: Edit, refusal: &Refusal) {
        let [[client, _], _] = &self.readers;
        let Shared { editor, call, .. } = &mut self.shared;
        let (cause, now_ns) = (Cause::of(refusal.reason), cursor.facts.now_ns);
        (editor.diverted).add(call.stream, cause, wait_s(refusal), now_ns);
        editor.diverted_ns = now_ns;
        editor.divert(call, &client.frame, edit, cause);
    }

    /// Refuses a call that [is alone](Handle::is_alone). Nothing more of the server's will pass.
    #[inline(always)]
    pub fn say_farewell(&mut self, cursor: &Cursor, refusal: &Refusal) {
        let (facts, call, [_, [server, _]]) = (&cursor.facts, &self.shared.call, &self.readers);
        let is_greeted = server.is_started && is_after(facts.acknowledged, server.began);
        let unacknowledged = facts.server_next.wrapping_sub(facts.acknowledged);
        self.farewell.cover(unacknowledged, is_greeted);
        let (cause, is_grpc) = (Cause::of(refusal.reason), call.kind() == Kind::Grpc);
        (self.farewell).write(call.stream, cause, is_grpc, wait_s(refusal));
    }

    /// After [`Step::Frame`]. The call that asked for an upgrade remains the flow's own request.
    #[inline(always)]
    pub fn describe_frame(&self, cursor: &mut Cursor, events: &mut Events) -> &Frame {
        let reader = self.reader(cursor);
        *events = Events::default();
        if !(self.is_upgraded && reader.frame.stream == UPGRADE_STREAM) {
            events.stream = reader.frame.stream;
        }
        if reader.frame.kind == kind::RST_STREAM {
            events.emit(Event::Cancel);
        } else if cursor.is_from_client() {
            events.emit(Event::More);
            events.emit_if(reader.ends_stream(), Event::Complete);
        } else {
            let is_head = reader.ends_block() && !reader.block.is_interim();
            events.has_failed = is_head && reader.block.status == Status::Failed;
            if is_head && reader.block.status == Status::NotFound {
                cursor.find(Kind::Plain, Finding::NotFound);
            }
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
        &mut self.listed[frame::place(stream, LISTED_CALLS)]
    }

    #[inline(always)]
    pub fn edits(&self, side: Side) -> &Edits {
        &self.shared.editor.direction(side).edits
    }

    /// For [`Edit::byte`], of one of those.
    #[inline(always)]
    pub fn number(&self, side: Side, index: u32) -> u32 {
        (self.shared.editor).number(side, self.edits(side).place(index))
    }

    /// Whether all that has passed of the other side has been read, so that its next bytes can be
    /// edited.
    #[inline(always)]
    fn is_receiver_in_step(&self, facts: &Facts) -> bool {
        let side = facts.side.other();
        let [main, ahead] = self.of(side);
        let direction = self.shared.editor.direction(side);
        main.is_certain
            && ahead.is_lost()
            && !direction.has_passed_beyond(main.next)
            && !is_after(facts.acknowledged, main.reach())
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

/// A client that is told less than 18 hours only comes back once in vain.
#[inline(always)]
fn wait_s(refusal: &Refusal) -> u16 {
    refusal.retry_after_s.min(u16::MAX.into()) as u16
}
