//! Reads the first record of each side for the protocols that it names by ALPN (RFC 8446, sections
//! 4.1.2 and 4.1.3, and RFC 7301), and the server's for its cipher suite. The rest is skipped unread.
//!
//! A client names those that it offers. A server names its choice, but only before TLS 1.3.

use bytemuck::Zeroable;

use crate::admission::protocol::{Scan, State};

/// The message's type and length, the version and the random.
const BYTES_BEFORE_SESSION_ID: u32 = 4 + 2 + 32;
/// Of the length before a list of extensions or of protocols.
const LIST_LENGTH_BYTES: u32 = 2;
/// Of a server's method of compression.
const COMPRESSION_BYTES: u32 = 1;
const ALPN: u64 = 16;
/// The starts of names, each after its length.
const HTTP_1: u64 = u64::from_be_bytes(*b"\x08http/1.");
const HTTP_2: u64 = u64::from_be_bytes(*b"\0\0\0\0\0\x02h2");
/// The suites of TLS 1.3 that hash with SHA-256 and have a tag of 16 bytes.
const AES_128_GCM: u32 = 0x1301;
const CHACHA20_POLY1305: u32 = 0x1303;

/// The field that is read next, once the reader's `code` bytes have been skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Field {
    #[default]
    SessionId = 0,
    CipherSuites,
    Compression,
    Extension,
    /// Here `code` counts the bytes that are left to read.
    Protocols,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    next: Field,
    /// False too if its bytes were missed.
    pub is_read: bool,
    pub names_http1: bool,
    pub names_http2: bool,
    /// A server's.
    pub has_chosen_sha256: bool,
}

impl Scan {
    /// After the record's header.
    #[inline(always)]
    pub(super) fn begin_hello(&mut self) {
        self.reader.enter(State::Head);
        self.reader.code = BYTES_BEFORE_SESSION_ID;
    }

    /// How many bytes it has skipped. It leaves the record's last one, which ends the hello.
    #[inline(always)]
    pub(super) fn skip_in_hello(&mut self) -> u32 {
        if self.reader.own.tls.hello.next == Field::Protocols {
            return 0;
        }
        let in_record = (self.reader.remaining as u32).wrapping_sub(1);
        let length = self.reader.code.min(in_record).min(self.remaining());
        self.reader.code -= length;
        self.reader.remaining -= u64::from(length);
        length
    }

    #[inline(always)]
    pub(super) fn read_hello(&mut self, byte: u8) {
        let is_offer = self.is_from_client();
        let reader = &mut self.reader;
        reader.remember(byte);
        reader.remaining -= 1;
        reader.position = reader.position.wrapping_add(1);
        let (recent, value) = (reader.recent, u32::from(reader.recent as u16));
        let hello = &mut reader.own.tls.hello;
        if hello.next == Field::Protocols {
            reader.code = reader.code.saturating_sub(1);
            hello.names_http1 |= recent == HTTP_1;
            hello.names_http2 |= recent & 0xff_ffff == HTTP_2;
        }
        if reader.remaining == 0 || (hello.next == Field::Protocols && reader.code == 0) {
            hello.is_read = true;
            return reader.expect_body();
        }
        (hello.next, reader.code) = match (hello.next, reader.position) {
            (Field::SessionId, _) => (Field::CipherSuites, value),
            (Field::CipherSuites, 2) if is_offer => (Field::Compression, value),
            (Field::CipherSuites, 2) => {
                hello.has_chosen_sha256 = value == AES_128_GCM || value == CHACHA20_POLY1305;
                (Field::Extension, COMPRESSION_BYTES + LIST_LENGTH_BYTES)
            }
            (Field::Compression, _) => (Field::Extension, value + LIST_LENGTH_BYTES),
            (Field::Extension, 4) if recent >> 16 == ALPN => (Field::Protocols, value),
            (Field::Extension, 4) => (Field::Extension, value),
            _ => return,
        };
        reader.enter(State::Head);
    }
}
