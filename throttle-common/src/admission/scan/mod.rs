//! Reads a byte stream one segment at a time, to find where its messages begin and end.
//!
//! A scan takes one small [`Scan::step`] after another and keeps all its state in memory, so the
//! verifier checks one step and not every path through a head. Bodies are skipped unread.

mod fields;
mod forwarded;
mod http;
mod path;
mod reader;
mod start_line;
#[cfg(test)]
mod tests;
mod tls;

use bytemuck::Zeroable;

pub use self::fields::Identity;
pub use self::path::{Path, RouteQuery};
pub use self::reader::{Reader, State};
pub use self::start_line::{CONNECT, GET, HEAD};
use super::layout::rules::{MAX_HEADER_NAME_BYTES, Origin};
use crate::{address::Address, hash::Key};

const WINDOW_WORDS: usize = 32;
pub const WINDOW_BYTES: u32 = 8 * WINDOW_WORDS as u32;

/// The part of the segment that is being read.
pub type Window = [u64; WINDOW_WORDS];

/// The segment's bytes, and what gives meaning to the fields of a request.
pub trait Source {
    /// Copies `length` bytes, 1 to [`WINDOW_BYTES`], to the start of `window`.
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()>;
    /// In lower case and padded with zeros.
    fn tenant_header(&self) -> &[u8; MAX_HEADER_NAME_BYTES];
    fn tenant_header_is_host(&self) -> bool;
    fn secret(&self) -> &Key;
    /// 0 if the digest is nobody's.
    fn tenant_of(&self, digest: u64) -> u16;
    fn origin_of(&self, address: &Address) -> Origin;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Grammar {
    #[default]
    Requests = 0,
    Responses,
    ClientRecords,
    ServerRecords,
}

/// What one segment held.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Found {
    /// The value of a response's `Retry-After`, padded with zeros.
    pub retry_after: [u64; 4],
    /// Requests, final responses or records of application data that began here.
    pub begun: u32,
    /// Requests whose heads ended here.
    pub heads: u32,
    /// Of the first final response.
    pub status: u16,
    /// Of a server's TLS record that is either a session ticket or the first reply.
    pub doubtful_length: u16,
    /// The start of HTTP/2 was seen inside TLS.
    pub is_multiplexed: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Scan {
    window: Window,
    /// A copy of the stream's reader, which is stored back only if the segment passes.
    pub reader: Reader,
    /// The other direction's.
    pub peer: Reader,
    pub identity: Identity,
    pub found: Found,
    pub path: Path,
    at: u32,
    end: u32,
    window_start: u32,
    window_end: u32,
    grammar: Grammar,
    /// Whether `X-Forwarded-For` is believed.
    pub is_from_proxy: bool,
}

impl Scan {
    /// Prepares to read the bytes from `start` to `end`, in at most as many steps.
    #[inline(always)]
    pub fn begin(&mut self, grammar: Grammar, start: u32, end: u32) {
        (self.grammar, self.at, self.end) = (grammar, start, end);
        (self.window_start, self.window_end) = (start, start);
        self.found = Found::default();
        self.path.forget();
    }

    /// Consumes at least one byte; false when there is no more to read.
    #[inline(always)]
    pub fn step(&mut self, source: &impl Source) -> bool {
        if self.at >= self.end || self.reader.state == State::Lost {
            return false;
        }
        if self.reader.is_in_payload() {
            let length = u64::from(self.end - self.at).min(self.reader.remaining) as u32;
            self.reader.skip(length);
            self.at += length;
            return true;
        }
        if self.at >= self.window_end && self.slide_window(source).is_none() {
            self.reader.lose();
            return false;
        }
        let offset = self.at - self.window_start;
        let word = u64::from_le(self.window[masked(offset / 8, WINDOW_WORDS)]) >> (offset % 8 * 8);
        if self.reader.state == State::RestOfLine {
            self.skip_to_line_feed(word, 8 - offset % 8);
            return true;
        }
        self.at += 1;
        match self.grammar {
            Grammar::Requests | Grammar::Responses => self.read_http(source, word as u8),
            Grammar::ClientRecords | Grammar::ServerRecords => self.read_tls(word as u8),
        }
        true
    }

    /// To be called after the last step.
    #[inline(always)]
    pub fn finish(&mut self) {
        if self.grammar == Grammar::Requests {
            self.count_unfinished_request_line();
        }
    }

    #[inline(always)]
    fn slide_window(&mut self, source: &impl Source) -> Option<()> {
        let length = (self.end - self.at).min(WINDOW_BYTES);
        (self.window_start, self.window_end) = (self.at, self.at + length);
        source.load(self.at, length, &mut self.window)
    }

    /// Most of a head is of no interest, so this looks at up to eight bytes at once.
    #[inline(always)]
    fn skip_to_line_feed(&mut self, word: u64, bytes_in_word: u32) {
        const ONES: u64 = 0x0101_0101_0101_0101;
        let available = bytes_in_word.min(self.end - self.at);
        let differences = word ^ (ONES * u64::from(b'\n'));
        // The lowest set bit marks the first zero byte; the product moves its index to the top.
        let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        let first = (zeros & zeros.wrapping_neg()) >> 7;
        let index = (first.wrapping_mul(0x0001_0203_0405_0607) >> 56) as u32;
        if zeros != 0 && index < available {
            self.at += index + 1;
            self.reader.state = State::LineStart;
        } else {
            self.at += available;
        }
    }
}

/// An index below `length`, a power of two, in a form that the verifier can see: the compiler
/// would drop a mask that it has proved needless.
#[inline(always)]
pub fn masked(index: u32, length: usize) -> usize {
    core::hint::black_box(index as usize) & (length - 1)
}

#[inline(always)]
fn hex_digit(byte: u8) -> Option<u8> {
    match byte | 0x20 {
        _ if byte.is_ascii_digit() => Some(byte - b'0'),
        letter @ b'a'..=b'f' => Some(letter - b'a' + 10),
        _ => None,
    }
}
