//! Reads a connection's bytes, one segment at a time, and tells of them in [`Events`].
//!
//! It knows nothing of slots or budgets. A new protocol is a type that implements [`Protocol`], and
//! a line in [`table`].

mod address_text;
mod cgi;
mod conversation;
mod detect;
mod events;
pub mod fastcgi;
mod http1;
pub mod http2;
mod plain;
mod proxy;
mod reader;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod tls;
mod uwsgi;
mod word;

use bytemuck::Zeroable;

pub use self::conversation::Conversation;
pub use self::events::{Event, Events};
pub use self::http1::{
    Accept, GET, HEAD, Head, MAX_PENDING_BYTES, Path, RouteQuery, Shape, glance,
};
pub use self::reader::{Reader, State};
pub use self::scan::{Classified, Scan, Source, WINDOW_BYTES, Window};
pub use self::table::{Declared, Refuses, Speaks};
use self::word::Word;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Side {
    Client = 0,
    Server,
}

impl Side {
    #[inline(always)]
    #[must_use]
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

/// How a request that may not pass can be turned away, as its connection now stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum RefusalKind {
    /// A reply would be read as this request's, once the client has all that the server sent.
    Reply = 0,
    /// A reply will be possible when an earlier response has ended.
    ReplyLater,
    /// The same, but the segment also holds the rest of a request that was admitted.
    ReplyLaterOrAdmit,
    /// The end of the earlier responses cannot be known.
    NoReply,
    /// Closing the connection is all that the protocol allows.
    Close,
    /// Even a close could cut a transaction.
    Defer,
    /// It is one call among others, and can be turned into one that the server rejects.
    Divert,
    /// It is its connection's only call, so the kernel can answer it and close that gracefully.
    Farewell,
    /// The same, but its client would go on using the connection. That is given up to enforce what
    /// the operator has forbidden, and not for an overload.
    FarewellIfForbidden,
    /// It is one call among others, and nothing can be done about it.
    Unrefusable,
}

/// What a protocol puts around a reply of HTTP/1, in memory order.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Envelope {
    pub before: u64,
    pub after: [u64; 3],
    pub is_used: bool,
}

impl Envelope {
    #[inline(always)]
    pub fn bytes_before(&self) -> u32 {
        u32::from(self.is_used) * size_of_val(&self.before) as u32
    }

    #[inline(always)]
    pub fn bytes_after(&self) -> u32 {
        u32::from(self.is_used) * size_of_val(&self.after) as u32
    }
}

/// What a protocol keeps in each direction's [`Reader`], beside what all of them do.
trait Progress {
    #[inline(always)]
    fn end_message(&mut self) {}

    /// The connection's start was not seen.
    #[inline(always)]
    fn join_late(&mut self) {}
}

impl Progress for () {}

/// What differs between protocols: how one is recognised, the steps of a [`Scan`], and how a request
/// is turned away.
trait Protocol {
    type Progress: Progress;

    /// Whether a client that begins with `start` speaks it. That may be cut short with its segment.
    #[inline(always)]
    fn opens(_start: Word, _declared: Declared) -> bool {
        false
    }

    /// Whether the server's bytes that `scan` stands before are the start of one of its messages.
    #[inline(always)]
    fn resumes(_scan: &Scan) -> bool {
        false
    }

    /// Whether its bytes are read by a [`Channel`](http2::Channel), in place of the steps below.
    #[inline(always)]
    fn has_channel() -> bool {
        false
    }

    /// The protocol whose steps read the server's bytes, if that is another.
    #[inline(always)]
    fn answers_in() -> Option<Speaks> {
        None
    }

    /// Before the first byte of a batch.
    #[inline(always)]
    fn prepare(_scan: &mut Scan) {}

    /// How many of the next bytes it has read in one go, to the same effect as one by one.
    #[inline(always)]
    fn read_word(_scan: &mut Scan, _source: &impl Source) -> u32 {
        0
    }

    /// The next byte, unless the reader is in a payload or lost.
    #[inline(always)]
    fn read(scan: &mut Scan, _source: &impl Source, _byte: u8) {
        scan.skip_rest();
    }

    /// Turns what the batch held into events.
    #[inline(always)]
    fn finish(_scan: &mut Scan, _source: &impl Source) {}

    /// Whether `reader` stands at the end of a message, now that it has passed over bytes unread.
    #[inline(always)]
    fn is_at_end(reader: &Reader) -> bool {
        !reader.is_inside_message()
    }

    #[inline(always)]
    fn refusal_kind(_conversation: &Conversation, _scan: &Scan) -> RefusalKind {
        RefusalKind::Defer
    }

    /// Words a refusal, from the `length` bytes of HTTP/1's. Those begin with `first_word`.
    #[inline(always)]
    fn wrap(_client: &Reader, _length: u32, _first_word: &mut u64, _envelope: &mut Envelope) {}
}
