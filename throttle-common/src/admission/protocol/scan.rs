//! The reading of one segment.
//!
//! A scan takes one small [`Scan::step`] after another and keeps all its state in memory, so the
//! verifier checks one step and not every path through a head. Bodies are skipped unread. A segment
//! is read in batches, each of which ends where its events must be acted on.

use bytemuck::Zeroable;

use super::{
    Conversation, Declared, Event, Events, Head, Path, Reader, RefusalKind, Side, Speaks, State,
    word::Word,
};
use crate::admission::layout::records::Service;
use crate::admission::layout::rules::{ClassRules, Origin, ServiceRules};
use crate::{address::Address, hash::Key, masked};

pub(super) const WINDOW_WORDS: usize = 32;
pub const WINDOW_BYTES: u32 = 8 * WINDOW_WORDS as u32;

/// The part of the segment that is being read.
pub type Window = [u64; WINDOW_WORDS];

/// The segment's bytes, and what gives meaning to the fields of a request.
pub trait Source {
    /// Copies `length` bytes, 1 to [`WINDOW_BYTES`], to the start of `window`.
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()>;
    fn rules(&self) -> &ServiceRules;
    fn service(&self) -> Option<&Service>;
    fn secret(&self) -> &Key;
    fn now_ns(&self) -> u64;
    /// 0 if the digest is nobody's.
    fn tenant_of(&self, digest: u64) -> u16;
    fn origin_of(&self, address: &Address) -> Origin;
    /// Finds the route and the learned class of a request.
    fn classify(&self, method: u32, path: &mut Path, class: &mut Classified);
}

/// What a request's method and path make of it.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Classified {
    pub rules: ClassRules,
    /// An index into `CLASSES`.
    pub learned: u16,
    /// Its service has routes, and its path could not be read.
    pub is_unrouted: bool,
}

/// What the steps of one batch came across.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub(super) struct Found {
    /// Requests, final responses or records of application data that began here.
    pub begun: u32,
    /// Of the first final response.
    pub status: u16,
    /// Of a server's TLS record that is either a session ticket or the first reply.
    pub doubtful_length: u16,
    /// The request's method and path are as well known as they will be.
    pub wants_class: bool,
    /// Of the TLS records that began: their bytes, and whether one is of an upload.
    pub record_bytes: u32,
    pub has_bulk: bool,
    /// What the protocol's `prepare` noted of the reader.
    pub was_inside_message: bool,
    pub was_inside_head: bool,
    pub was_past_tickets: bool,
}

impl Found {
    /// Whether the response says that the server is in trouble.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.status == 429 || self.status >= 500
    }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Scan {
    pub(super) window: Window,
    /// A copy of the sender's reader, which is stored back only if the segment passes.
    pub reader: Reader,
    /// The other direction's.
    pub(super) peer: Reader,
    pub head: Head,
    pub events: Events,
    pub(super) found: Found,
    pub(super) path: Path,
    /// Offsets into the frame: of the batch, of the next byte, and past the payload.
    pub(super) start: u32,
    pub(super) at: u32,
    pub(super) end: u32,
    window_start: u32,
    window_end: u32,
    pub speaks: Speaks,
    /// Of a call that a channel has read.
    pub refusal_kind: RefusalKind,
    /// What the batch is read as.
    pub(super) grammar: Speaks,
    /// What it is to speak when this batch is done.
    next_speaks: Speaks,
    has_switched: bool,
    is_batch_over: bool,
    pub(super) declared: Declared,
    pub(super) side: Side,
    /// The sender has nothing more to send for now.
    pub(super) is_pushed: bool,
    /// Whether a header that names another client is believed.
    pub(super) believes_forwarded: bool,
}

impl Scan {
    /// Prepares to read the bytes from `start` to `end`.
    #[inline(never)]
    pub fn begin(&mut self, conversation: &Conversation, side: Side, start: u32, end: u32) {
        // One at a time, since a tuple would be built on the stack.
        if side == Side::Client {
            self.reader = conversation.client;
            self.peer = conversation.server;
            self.head = conversation.head;
        } else {
            self.reader = conversation.server;
            self.peer = conversation.client;
        }
        (self.speaks, self.declared) = (conversation.speaks, conversation.declared);
        (self.side, self.has_switched) = (side, false);
        (self.at, self.end) = (start, end);
        (self.window_start, self.window_end) = (start, start);
    }

    #[inline(always)]
    pub fn begin_batch(&mut self, is_pushed: bool, believes_forwarded: bool) {
        self.events = Events::default();
        self.found = Found::default();
        (self.start, self.is_batch_over) = (self.at, false);
        (self.is_pushed, self.believes_forwarded) = (is_pushed, believes_forwarded);
        self.next_speaks = self.speaks;
        self.grammar = self.speaks.on(self.side);
        self.grammar.prepare(self);
    }

    /// The most steps that the batch can take.
    #[inline(always)]
    pub fn remaining(&self) -> u32 {
        self.end.wrapping_sub(self.at)
    }

    /// Consumes at least one byte, or ends the batch and returns false.
    #[inline(always)]
    pub fn step(&mut self, source: &impl Source) -> bool {
        if self.at >= self.end || self.is_batch_over {
            return false;
        }
        if self.reader.is_in_payload() {
            let length = u64::from(self.remaining()).min(self.reader.remaining) as u32;
            self.reader.skip(length);
            self.at += length;
            self.is_batch_over = self.reader.ends_batch && !self.reader.is_in_payload();
            return true;
        }
        if self.at >= self.window_end && self.slide_window(source).is_none() {
            self.reader.lose();
        }
        if self.reader.state == State::Lost {
            self.skip_rest();
            return false;
        }
        let length = self.grammar.read_word(self, source);
        if length != 0 {
            self.at += length;
            return true;
        }
        let byte = self.byte_at(self.at);
        self.at += 1;
        self.grammar.read(self, source, byte);
        true
    }

    /// As [`Self::step`], but it reads nothing except the `Accept` of an HTTP/1 request.
    #[inline(always)]
    pub fn step_to_accept(&mut self, source: &impl Source) -> bool {
        if self.at >= self.end || self.head.accept.is_known() || self.speaks != Speaks::Http1 {
            return false;
        }
        if self.at >= self.window_end && self.slide_window(source).is_none() {
            return false;
        }
        let word = self.next_word();
        self.at += self.head.accept.read(word);
        true
    }

    /// Leaves the batch's [`Self::events`].
    #[inline(always)]
    pub fn end_batch(&mut self, source: &impl Source) {
        self.grammar.finish(self, source);
        if self.found.wants_class {
            source.classify(self.reader.code, &mut self.path, &mut self.head.class);
        }
        if self.next_speaks != self.speaks {
            (self.speaks, self.has_switched) = (self.next_speaks, true);
            self.events.emit(Event::Switch);
        }
    }

    #[inline(always)]
    pub fn has_more(&self) -> bool {
        self.at < self.end && self.speaks.is_scanned()
    }

    /// The segment has passed.
    #[inline(never)]
    pub fn commit(&self, conversation: &mut Conversation) {
        if self.side == Side::Client {
            conversation.client = self.reader;
            conversation.head = self.head;
        } else {
            conversation.server = self.reader;
        }
        if self.has_switched {
            conversation.speaks = self.speaks;
        }
    }

    #[inline(always)]
    pub(super) fn is_from_client(&self) -> bool {
        self.side == Side::Client
    }

    #[inline(always)]
    pub(super) fn skip_rest(&mut self) {
        self.at = self.end;
    }

    /// The ninth of the next bytes, or whatever lies in its place if there are fewer.
    #[inline(always)]
    pub(super) fn byte_after_word(&self) -> u8 {
        self.byte_at(self.at.wrapping_add(Word::BYTES))
    }

    #[inline(always)]
    fn byte_at(&self, at: u32) -> u8 {
        let bytes: &[u8; WINDOW_BYTES as usize] = bytemuck::cast_ref(&self.window);
        bytes[masked(at.wrapping_sub(self.window_start), bytes.len())]
    }

    /// Has the batch's bytes read again.
    #[inline(always)]
    pub fn rewind(&mut self) {
        self.at = self.start;
        if self.start < self.window_start {
            self.window_end = self.start;
        }
    }

    /// Ends the batch; the next byte is of another protocol.
    #[inline(always)]
    pub(super) fn switch_to(&mut self, speaks: Speaks) {
        (self.next_speaks, self.is_batch_over) = (speaks, true);
    }

    /// The connection does not speak what its service declares, and is left alone.
    #[inline(always)]
    pub(super) fn give_up(&mut self, service: &Service) {
        service.foreign.add(1);
        self.switch_to(Speaks::Opaque);
    }

    /// The same for one that speaks nothing that can be recognised.
    #[inline(always)]
    pub(super) fn give_up_as_unknown(&mut self, service: &Service) {
        service.spoken.unknown.add(1);
        self.give_up(service);
    }

    #[inline(always)]
    fn slide_window(&mut self, source: &impl Source) -> Option<()> {
        let length = self.remaining().min(WINDOW_BYTES);
        (self.window_start, self.window_end) = (self.at, self.at + length);
        source.load(self.at, length, &mut self.window)
    }

    /// The next bytes that the window has.
    #[inline(always)]
    pub(super) fn next_word(&self) -> Word {
        let offset = self.at.wrapping_sub(self.window_start);
        let word = |index| u64::from_le(self.window[masked(index, WINDOW_WORDS)]);
        let (index, shift) = (offset / 8, offset % 8 * 8);
        let bits = word(index) >> shift | word(index + 1) << 1 << (63 - shift);
        Word::new(bits, self.window_end.wrapping_sub(self.at))
    }
}
