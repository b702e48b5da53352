//! Where one direction of a connection stands between two segments.

use bytemuck::Zeroable;

use super::Progress;
use super::table::Own;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum State {
    /// Between messages or records.
    #[default]
    Idle = 0,
    /// Bytes were missed or made no sense, so the next boundary is unknown.
    Lost,

    Method,
    TargetStart,
    Scheme,
    Authority,
    Path,
    RestOfTarget,
    Version,
    StatusLine,

    LineStart,
    Name,
    Value,
    RestOfLine,

    /// In a binary head, where the protocol's own progress says more.
    Head,

    /// Of a known length, or of a TLS record.
    Body,
    Chunk,
    ChunkSize,
    ChunkExtension,
    ChunkEnd,
    TrailerStart,
    Trailer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Reader {
    /// Of a body, chunk or record.
    pub(super) remaining: u64,
    /// The latest bytes of the token that is being read.
    pub(super) recent: u64,
    /// Requests so far, or how many of them the server has begun to answer.
    pub count: u32,
    /// The latest method's id, or status; in TLS, a length within the hello.
    pub code: u32,
    pub(super) own: Own,
    pub state: State,
    /// Within the token that is being read.
    pub(super) position: u8,
    /// Whether the message or record that is being read has been counted.
    pub(super) is_counted: bool,
    /// The batch ends with the present payload, which must not pass unread.
    pub(super) ends_batch: bool,
    /// The client's differs from the server's while missed bytes may hide unanswered requests.
    pub(super) gaps: u8,
    /// The client's differs from the server's if it was the last to send.
    pub(super) turn: u8,
    /// It has had to guess where a message starts.
    pub(super) is_late: bool,
    pub(super) had_proxy_header: bool,
}

impl Reader {
    /// The most requests that may be unanswered while responses can still be framed.
    pub const MAX_PIPELINED: u32 = u32::BITS;
    /// Stands for the length of a body that has none: no stated length comes near.
    pub(super) const UNTIL_CLOSE: u64 = u64::MAX;

    #[inline(always)]
    pub fn lose(&mut self) {
        (self.state, self.ends_batch) = (State::Lost, false);
    }

    /// For a connection whose start was not seen.
    #[inline(always)]
    pub fn join_late(&mut self) {
        self.lose();
        self.is_late = true;
        self.own.join_late();
    }

    /// Supposes that a message starts at the next byte; if none does, the reader is lost again.
    #[inline(always)]
    pub fn guess_boundary(&mut self) {
        self.end_message();
    }

    /// Whether more of a counted message or record is to come.
    #[inline(always)]
    pub fn is_inside_message(&self) -> bool {
        self.is_counted
    }

    #[inline(always)]
    pub fn is_before_body(&self) -> bool {
        self.state != State::Lost && (self.state as u8) < State::Body as u8
    }

    #[inline(always)]
    pub(super) fn lasts_until_close(&self) -> bool {
        self.remaining > Self::UNTIL_CLOSE / 2
    }

    /// Passes over bytes unread, which only a payload allows.
    #[inline(always)]
    pub fn skip(&mut self, length: u32) {
        if !self.is_in_payload() || u64::from(length) > self.remaining {
            return self.lose();
        }
        self.remaining -= u64::from(length);
        match (self.remaining, self.state) {
            (0, State::Chunk) => self.state = State::ChunkEnd,
            (0, _) => self.end_message(),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn is_in_payload(&self) -> bool {
        matches!(self.state, State::Body | State::Chunk)
    }

    #[inline(always)]
    pub(super) fn expect_body(&mut self) {
        if self.remaining == 0 {
            self.end_message();
        } else {
            self.state = State::Body;
        }
    }

    #[inline(always)]
    pub(super) fn end_message(&mut self) {
        self.enter(State::Idle);
        (self.remaining, self.is_counted) = (0, false);
        self.own.end_message();
    }

    #[inline(always)]
    pub(super) fn enter(&mut self, state: State) {
        (self.state, self.position, self.recent) = (state, 0, 0);
    }

    #[inline(always)]
    pub(super) fn remember(&mut self, byte: u8) {
        self.recent = self.recent << 8 | u64::from(byte);
    }
}
