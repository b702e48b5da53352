//! The table of protocols. The programs read a connection by it, and the daemon a config.

use core::fmt;

use bytemuck::Zeroable;

use super::{
    Conversation, Envelope, Progress, Protocol, Reader, RefusalKind, Scan, Side, Source, detect,
    fastcgi, http1, http2, plain, proxy, tls, uwsgi,
};
use crate::admission::layout::records::{MAX_PROTOCOLS, Spoken};
use crate::admission::layout::rules::ServiceRules;
use crate::atomic::Word;
use crate::masked;

/// What a service of a protocol turns away when it is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refuses {
    /// Their heads can be read, and they can be answered.
    Requests,
    /// Its requests can only be timed, so a client is told as it connects, and can go elsewhere.
    Connections,
    /// Nothing can be timed, so connections or datagrams are let in at a rate.
    OverRate,
}

/// Bytes that are only counted.
struct Opaque;

impl Protocol for Opaque {
    type Progress = ();
}

/// Makes [`Declared`], [`Speaks`] and [`Own`].
macro_rules! protocols {
    (
        preambles: $($preamble_module:ident::$preamble:ident),*;
        $($(#[$doc:meta])* $declared:ident = $word:literal $(| $alias:literal)?,
            $refuses:ident, $module:ident::$speaks:ident;)*
    ) => {
        /// What a service's config says that it speaks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Zeroable)]
        #[repr(u8)]
        pub enum Declared {
            /// Also stands for a port without a service.
            Opaque = 0,
            Udp,
            $($(#[$doc])* $declared,)*
        }

        /// What a connection speaks now, which need not be what its service declares.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
        #[repr(u8)]
        pub enum Speaks {
            Opaque = 0,
            $($speaks,)*
            $($preamble,)*
        }

        /// What each protocol keeps of one direction of a connection.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
        #[repr(C)]
        pub(super) struct Own {
            $(pub $module: <$module::$speaks as Protocol>::Progress,)*
        }

        impl Progress for Own {
            #[inline(always)]
            fn end_message(&mut self) {
                $(self.$module.end_message();)*
            }

            #[inline(always)]
            fn join_late(&mut self) {
                $(self.$module.join_late();)*
            }
        }

        impl Declared {
            pub const ALL: &[Self] = &[$(Self::$declared,)* Self::Opaque, Self::Udp];

            #[inline(always)]
            fn from_number(number: u8) -> Self {
                match number {
                    $(_ if number == Self::$declared as u8 => Self::$declared,)*
                    _ if number == Self::Udp as u8 => Self::Udp,
                    _ => Self::Opaque,
                }
            }

            /// Its name, and then any other that a config may use.
            pub const fn words(self) -> &'static [&'static str] {
                match self {
                    $(Self::$declared => &[$word $(, $alias)?],)*
                    Self::Opaque => &["opaque"],
                    Self::Udp => &["udp"],
                }
            }

            #[inline(always)]
            pub const fn refuses(self) -> Refuses {
                match self {
                    $(Self::$declared => Refuses::$refuses,)*
                    Self::Opaque | Self::Udp => Refuses::OverRate,
                }
            }

            #[inline(always)]
            pub(super) fn speaks(self) -> Speaks {
                match self {
                    $(Self::$declared => Speaks::$speaks,)*
                    Self::Opaque | Self::Udp => Speaks::Opaque,
                }
            }

            /// By the client's first bytes; [`Self::Opaque`] if they are nobody's.
            #[inline(always)]
            pub(super) fn opened_by(scan: &Scan) -> Self {
                let start = scan.next_word();
                match () {
                    $(() if $module::$speaks::opens(start, scan.declared) => Self::$declared,)*
                    () => Self::Opaque,
                }
            }

            /// The same by a segment of the server's, where the start was not seen.
            #[inline(always)]
            pub(super) fn resumed_by(scan: &Scan) -> Self {
                match () {
                    $(() if $module::$speaks::resumes(scan) => Self::$declared,)*
                    () => Self::Opaque,
                }
            }
        }

        /// Calls a function of [`Protocol`].
        macro_rules! dispatch {
            ($spoken:expr, $function:ident $arguments:tt) => {
                match $spoken {
                    Speaks::Opaque => Opaque::$function $arguments,
                    $(Speaks::$speaks => $module::$speaks::$function $arguments,)*
                    $(Speaks::$preamble => $preamble_module::$preamble::$function $arguments,)*
                }
            };
        }
    };
}

protocols! {
    preambles: proxy::ProxyV1, proxy::ProxyV2;

    // Its name in a config, what it `Refuses`, and its `Protocol`.
    Http = "http", Requests, http1::Http1;
    /// HTTP/2 without TLS, and so gRPC.
    Http2 = "http2" | "grpc", Requests, http2::Http2;
    FastCgi = "fastcgi", Requests, fastcgi::FastCgi;
    Uwsgi = "uwsgi", Requests, uwsgi::Uwsgi;
    Tls = "tls", Connections, tls::Tls;
    Tcp = "tcp", Connections, plain::Plain;
    /// Whatever each connection turns out to speak.
    Auto = "auto", Requests, detect::Undetected;
}

const _: () = assert!(Declared::ALL.len() <= MAX_PROTOCOLS);

impl Declared {
    pub const fn as_str(self) -> &'static str {
        self.words()[0]
    }

    /// Whether requests can be timed. If not, a limit is a rate per second.
    #[inline(always)]
    pub const fn takes_turns(self) -> bool {
        !matches!(self.refuses(), Refuses::OverRate)
    }

    /// Whether paths and headers can be read, as routes and `tenant_header` need.
    #[inline(always)]
    pub const fn has_headers(self) -> bool {
        matches!(self.refuses(), Refuses::Requests)
    }

    /// Whether a connection's first bytes can show it.
    pub const fn is_recognisable(self) -> bool {
        self.takes_turns() && !matches!(self, Self::Tcp | Self::Auto)
    }

    /// Whether a connection that turns out to speak `other` is read as that.
    #[inline(always)]
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Auto
    }
}

#[expect(
    clippy::derivable_impls,
    reason = "the table has no place for the attribute"
)]
impl Default for Declared {
    fn default() -> Self {
        Self::Http
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl ServiceRules {
    #[inline(always)]
    pub fn declared(&self) -> Declared {
        Declared::from_number(self.protocol)
    }
}

impl Spoken {
    #[inline(always)]
    pub fn of(&self, protocol: Declared) -> &Word {
        &self.by_protocol[masked(protocol as u32, MAX_PROTOCOLS)]
    }
}

impl Speaks {
    /// Whether a [`Scan`] has anything to read in it.
    #[inline(always)]
    pub fn is_scanned(self) -> bool {
        self != Self::Opaque && !dispatch!(self, has_channel())
    }

    /// The protocol in which the bytes of `side` are read.
    #[inline(always)]
    pub(super) fn on(self, side: Side) -> Self {
        match dispatch!(self, answers_in()) {
            Some(other) if side == Side::Server => other,
            _ => self,
        }
    }

    /// Makes a reply in this protocol of one in HTTP/1, which has `length` bytes.
    #[inline(always)]
    pub fn wrap(self, client: &Reader, length: u32, first_word: &mut u64, envelope: &mut Envelope) {
        dispatch!(self, wrap(client, length, first_word, envelope));
    }

    #[inline(always)]
    pub(super) fn prepare(self, scan: &mut Scan) {
        dispatch!(self, prepare(scan));
    }

    #[inline(always)]
    pub(super) fn read_word(self, scan: &mut Scan, source: &impl Source) -> u32 {
        dispatch!(self, read_word(scan, source))
    }

    #[inline(always)]
    pub(super) fn read(self, scan: &mut Scan, source: &impl Source, byte: u8) {
        dispatch!(self, read(scan, source, byte));
    }

    #[inline(always)]
    pub(super) fn finish(self, scan: &mut Scan, source: &impl Source) {
        dispatch!(self, finish(scan, source));
    }

    #[inline(always)]
    pub(super) fn is_at_end(self, reader: &Reader) -> bool {
        dispatch!(self, is_at_end(reader))
    }

    /// `conversation` is as it stood before the segment in hand, which `scan` has read.
    #[inline(always)]
    pub fn refusal_kind(self, conversation: &Conversation, scan: &Scan) -> RefusalKind {
        dispatch!(self, refusal_kind(conversation, scan))
    }
}
