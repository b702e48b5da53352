//! The first line of a request or a response, which tells HTTP/1.x from other protocols.

use super::Head;
use crate::admission::layout::rules::{method_id, method_step};
use crate::admission::protocol::word::Word;
use crate::admission::protocol::{Reader, Scan, State};

pub const CONNECT: u32 = method_id(b"CONNECT");
pub const GET: u32 = method_id(b"GET");
pub const HEAD: u32 = method_id(b"HEAD");

/// `UPDATEREDIRECTREF`, the longest registered method, has 17.
const MAX_METHOD_BYTES: u8 = 24;
const HTTP_SCHEME: u64 = u64::from_be_bytes(*b"\0http://");
const HTTPS_SCHEME: u64 = u64::from_be_bytes(*b"https://");
const MAX_SCHEME_BYTES: u8 = 8;
const VERSION: u64 = u64::from_le_bytes(*b"HTTP/1.\0");
const VERSION_BYTES: u8 = 7;

impl Scan {
    #[inline(always)]
    pub(super) fn read_method(&mut self, byte: u8) {
        let reader = &mut self.reader;
        if byte == b' ' && reader.position != 0 {
            return reader.enter(State::TargetStart);
        }
        let is_letter = byte.is_ascii_alphabetic() || (byte == b'-' && reader.position != 0);
        if !is_letter || reader.position >= MAX_METHOD_BYTES {
            return reader.lose();
        }
        if reader.position == 0 {
            (reader.state, reader.code) = (State::Method, 0);
            // Requests that share a segment are judged together, as the first one's tenant's.
            if self.events.heads == 0 {
                self.head = Head::default();
            }
        }
        reader.code = method_step(reader.code, byte.to_ascii_uppercase());
        reader.position += 1;
    }

    #[inline(always)]
    pub(super) fn read_target(&mut self, byte: u8) {
        let reader = &mut self.reader;
        match (reader.state, byte) {
            (_, b'\r' | b'\n') => reader.lose(),
            (State::TargetStart, b' ') => {}
            (State::TargetStart | State::Authority, b'/') => {
                (reader.state, reader.own.http1.is_rooted) = (State::Path, true);
                self.path.begin();
            }
            // A target may be a whole URL (RFC 9112, section 3.2.2).
            (State::TargetStart | State::Scheme, b'!'..) if reader.position < MAX_SCHEME_BYTES => {
                reader.remember(byte.to_ascii_lowercase());
                reader.position += 1;
                let is_url = reader.recent == HTTP_SCHEME || reader.recent == HTTPS_SCHEME;
                reader.state = if is_url {
                    State::Authority
                } else {
                    State::Scheme
                };
            }
            // Servers disagree on the path that follows these.
            (State::Authority, b'?' | b'#' | b'\\') => reader.state = State::RestOfTarget,
            (State::Path, b'?' | b'#') => {
                self.path.end();
                reader.state = State::RestOfTarget;
            }
            (State::Path, b' ') => {
                self.path.end();
                reader.enter(State::Version);
            }
            (State::Path, _) => self.path.push(byte),
            (State::Authority, b' ') => {
                self.path.begin();
                self.path.end();
                reader.enter(State::Version);
            }
            (_, b' ') => reader.enter(State::Version),
            _ => {}
        }
    }

    /// All but its last byte, in a request line or a status line.
    #[inline(always)]
    pub(super) fn read_version_word(&mut self, word: Word) -> u32 {
        const LENGTH: u8 = VERSION_BYTES - 1;
        let prefix = |bits| Word::new(bits, LENGTH.into());
        if self.reader.position != 0 || prefix(word.bits) != prefix(VERSION) {
            return 0;
        }
        if self.reader.state == State::Idle {
            self.reader.state = State::StatusLine;
        }
        self.reader.position = LENGTH;
        LENGTH.into()
    }

    #[inline(always)]
    pub(super) fn read_version(&mut self, byte: u8) {
        let reader = &mut self.reader;
        if byte == b' ' && reader.position == 0 {
            return;
        }
        if byte != version_byte(reader.position) {
            return reader.lose();
        }
        reader.position += 1;
        if reader.position == VERSION_BYTES {
            reader.state = State::RestOfLine;
            self.count_request();
        }
    }

    /// A long target pushes the version into a later segment. A method and a slash must do.
    #[inline(always)]
    pub(super) fn count_unfinished_request_line(&mut self) {
        if self.reader.own.http1.is_rooted && self.reader.state != State::Lost {
            self.count_request();
        }
    }

    #[inline(always)]
    fn count_request(&mut self) {
        let reader = &mut self.reader;
        if reader.is_counted {
            return;
        }
        reader.is_counted = true;
        reader.count = reader.count.wrapping_add(1);
        reader.note_method();
        self.found.begun += 1;
    }

    /// `HTTP/1.x NNN`
    #[inline(always)]
    pub(super) fn read_status_line(&mut self, byte: u8) {
        let reader = &mut self.reader;
        let position = reader.position;
        let fits = match position {
            _ if position < VERSION_BYTES => byte == version_byte(position),
            8 => byte == b' ',
            _ => byte.is_ascii_digit(),
        };
        if !fits {
            return reader.lose();
        }
        (reader.state, reader.position) = (State::StatusLine, position + 1);
        reader.code = match position {
            ..9 => 0,
            _ => reader
                .code
                .wrapping_mul(10)
                .wrapping_add(u32::from(byte - b'0')),
        };
        if position < 11 {
            return;
        }
        reader.state = State::RestOfLine;
        // After an upgrade to HTTP/2 the answer is still to come.
        let is_tunnel = reader.code == 101 && !self.peer.own.http1.asks_for_http2;
        if reader.code >= 200 || is_tunnel {
            (reader.count, reader.is_counted) = (reader.count.wrapping_add(1), true);
            if self.found.begun == 0 {
                self.found.status = reader.code as u16;
            }
            self.found.begun += 1;
        }
        if is_tunnel {
            reader.lose();
        }
    }
}

impl Reader {
    /// Of the request that was counted last, for the framing of its response.
    #[inline(always)]
    pub(in crate::admission::protocol) fn note_method(&mut self) {
        let (place, bodiless) = (self.count % u32::BITS, &mut self.own.http1.bodiless);
        *bodiless = *bodiless & !(1 << place) | u32::from(self.code == HEAD) << place;
    }
}

#[inline(always)]
fn version_byte(position: u8) -> u8 {
    (VERSION >> (position % 8 * 8)) as u8
}
