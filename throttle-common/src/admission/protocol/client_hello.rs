//! Finds out whether a TLS client offers HTTP, from the ALPN extension of its first record
//! (RFC 8446, section 4.1.2, and RFC 7301). Everything else in the record is skipped unread.

use bytemuck::Zeroable;

use super::{Scan, State};

/// The message's type and length, the version and the random.
const BYTES_BEFORE_SESSION_ID: u32 = 4 + 2 + 32;
/// Of the length before a list of extensions or of protocols.
const LIST_LENGTH_BYTES: u32 = 2;
const ALPN: u64 = 16;
/// The starts of names, each after its length.
const HTTP_1: u64 = u64::from_be_bytes(*b"\x08http/1.");
const HTTP_2: u64 = u64::from_be_bytes(*b"\0\0\0\0\0\x02h2");

/// The field that is read next, once [`Reader::code`](super::Reader::code) bytes have been skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Hello {
    #[default]
    SessionId = 0,
    CipherSuites,
    Compression,
    Extension,
    /// Here `code` counts the bytes that are left to read.
    Protocols,
    OffersHttp,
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
        if self.reader.own.tls.hello == Hello::Protocols {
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
        let reader = &mut self.reader;
        reader.remember(byte);
        reader.remaining -= 1;
        reader.position = reader.position.wrapping_add(1);
        let (recent, length) = (reader.recent, u32::from(reader.recent as u16));
        if reader.own.tls.hello == Hello::Protocols {
            reader.code = reader.code.saturating_sub(1);
            if recent == HTTP_1 || recent & 0xff_ffff == HTTP_2 {
                (reader.own.tls.hello, reader.code) = (Hello::OffersHttp, 0);
            }
            if reader.code == 0 {
                return reader.expect_body();
            }
        }
        if reader.remaining == 0 {
            return reader.expect_body();
        }
        (reader.own.tls.hello, reader.code) = match (reader.own.tls.hello, reader.position) {
            (Hello::SessionId, _) => (Hello::CipherSuites, length),
            (Hello::CipherSuites, 2) => (Hello::Compression, length),
            (Hello::Compression, _) => (Hello::Extension, length + LIST_LENGTH_BYTES),
            (Hello::Extension, 4) if recent >> 16 == ALPN => (Hello::Protocols, length),
            (Hello::Extension, 4) => (Hello::Extension, length),
            _ => return,
        };
        reader.enter(State::Head);
    }
}
