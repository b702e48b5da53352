//! Reads a connection's bytes, one segment at a time, and tells of them in [`Events`].
//!
//! It knows nothing of slots or budgets. A new protocol is a type that implements [`Protocol`], and
//! a line in `protocols!`.

mod address_text;
mod client_hello;
mod detect;
mod events;
mod http1;
pub mod http2;
mod plain;
mod proxy;
mod reader;
mod scan;
#[cfg(test)]
mod tests;
mod tls;
mod word;

use bytemuck::Zeroable;

pub use self::events::{Event, Events};
pub use self::http1::{GET, HEAD, Head, MAX_PENDING_BYTES, Path, RouteQuery, Shape};
pub use self::reader::{Reader, State};
pub use self::scan::{Classified, Scan, Source, WINDOW_BYTES, Window};
use super::layout::rules::protocol as declared;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// A reply would be read as this request's, once the client has all that the server sent.
    Reply,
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
}

/// The steps of a [`Scan`] that differ between protocols.
trait Protocol {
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
    fn manner(_conversation: &Conversation) -> Manner {
        Manner::Defer
    }
}

/// Bytes that are only counted.
struct Opaque;

impl Protocol for Opaque {}

macro_rules! protocols {
    ($($(#[$doc:meta])* $name:ident => $protocol:ty,)*) => {
        /// What a connection speaks now, which need not be what its service declares.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
        #[repr(u8)]
        pub enum Speaks {
            Opaque = 0,
            $($(#[$doc])* $name,)*
        }

        impl Speaks {
            #[inline(always)]
            fn prepare(self, scan: &mut Scan) {
                match self {
                    Self::Opaque => Opaque::prepare(scan),
                    $(Self::$name => <$protocol>::prepare(scan),)*
                }
            }

            #[inline(always)]
            fn read_word(self, scan: &mut Scan, source: &impl Source) -> u32 {
                match self {
                    Self::Opaque => Opaque::read_word(scan, source),
                    $(Self::$name => <$protocol>::read_word(scan, source),)*
                }
            }

            #[inline(always)]
            fn read(self, scan: &mut Scan, source: &impl Source, byte: u8) {
                match self {
                    Self::Opaque => Opaque::read(scan, source, byte),
                    $(Self::$name => <$protocol>::read(scan, source, byte),)*
                }
            }

            #[inline(always)]
            fn finish(self, scan: &mut Scan, source: &impl Source) {
                match self {
                    Self::Opaque => Opaque::finish(scan, source),
                    $(Self::$name => <$protocol>::finish(scan, source),)*
                }
            }

            #[inline(always)]
            fn is_at_end(self, reader: &Reader) -> bool {
                match self {
                    Self::Opaque => Opaque::is_at_end(reader),
                    $(Self::$name => <$protocol>::is_at_end(reader),)*
                }
            }

            /// `conversation` is as it stood before the segment in hand.
            #[inline(always)]
            pub fn manner(self, conversation: &Conversation) -> Manner {
                match self {
                    Self::Opaque => Opaque::manner(conversation),
                    $(Self::$name => <$protocol>::manner(conversation),)*
                }
            }
        }
    };
}

protocols! {
    /// Its first bytes are still to come.
    Undetected => detect::Detect,
    ProxyV1 => proxy::V1,
    ProxyV2 => proxy::V2,
    Http1 => http1::Http1,
    Http2 => http2::Http2,
    Tls => tls::Tls,
    Plain => plain::Plain,
}

impl Speaks {
    /// Whether a [`Scan`] has anything to read in it.
    #[inline(always)]
    pub fn is_scanned(self) -> bool {
        !matches!(self, Self::Opaque | Self::Http2)
    }
}

/// Where a connection stands between two segments. Each direction writes its own reader.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Conversation {
    pub client: Reader,
    pub server: Reader,
    /// Of the latest request.
    pub head: Head,
    /// One of [`rules::protocol`](declared), or 0 without a service.
    pub declared: u8,
    pub speaks: Speaks,
    /// It has an entry in `CHANNELS`, unless that was full.
    pub has_channel: bool,
    /// Bytes of the server have passed before it had one.
    pub has_server_spoken: bool,
}

impl Conversation {
    /// `is_late` if the connection's start was not seen.
    #[inline(always)]
    pub fn start(&mut self, declared: u8, is_late: bool) {
        self.declared = declared;
        if self.speaks == Speaks::Http2 && self.may_speak_http2() {
            return;
        }
        self.speaks = match declared {
            declared::HTTP if is_late => Speaks::Http1,
            declared::TLS if is_late => Speaks::Tls,
            declared::TCP if is_late => Speaks::Plain,
            0 | declared::OPAQUE => Speaks::Opaque,
            _ => Speaks::Undetected,
        };
        if is_late {
            self.has_server_spoken = true;
            self.client.join_late();
            self.server.join_late();
            self.server.count = self.client.count;
            self.note_gap();
        }
    }

    /// After a late start: the client spoke last, so what looks like a response now is one.
    #[inline(always)]
    pub fn note_unread_request(&mut self) {
        if self.speaks == Speaks::Http1 {
            self.client.guess_boundary();
        }
    }

    /// By what its service declares.
    #[inline(always)]
    pub fn may_speak_http2(&self) -> bool {
        matches!(self.declared, declared::HTTP2 | declared::AUTO)
    }

    /// Whether a segment of `side` may be one of HTTP/2. A server's can be before that is known.
    #[inline(always)]
    pub fn may_have_frames(&self, side: Side) -> bool {
        let is_opening = matches!(
            self.speaks,
            Speaks::Undetected | Speaks::ProxyV1 | Speaks::ProxyV2
        );
        self.has_channel
            || self.speaks == Speaks::Http2
            || (is_opening && side == Side::Server && self.may_speak_http2())
    }

    /// Passes over bytes that went by unread. True if a message of that side has thereby ended.
    #[inline(always)]
    pub fn skip(&mut self, side: Side, length: u32) -> bool {
        if side == Side::Server {
            self.server.skip(length);
            return self.speaks.is_at_end(&self.server);
        }
        if self.client.ends_batch {
            self.client.lose();
        }
        self.client.skip(length);
        if self.client.state == State::Lost {
            self.note_gap();
        }
        self.speaks.is_at_end(&self.client)
    }

    #[inline(always)]
    fn note_gap(&mut self) {
        self.client.gaps = self.server.gaps.wrapping_add(1);
        self.client.turn = self.server.turn.wrapping_add(1);
    }
}
