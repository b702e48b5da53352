//! The header fields that frame a message or say whose it is.

use bytemuck::Zeroable;

use crate::admission::layout::rules::MAX_HEADER_NAME_BYTES;
use crate::admission::protocol::word::Word;
use crate::admission::protocol::{Scan, Source, State};
use crate::masked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Field {
    #[default]
    ContentLength = 0,
    TransferEncoding,
    ForwardedFor,
    Forwarded,
    RetryAfter,
    Upgrade,
    Tenant,
    Other,
}

const NAME_BYTES: usize = 32;

/// By [`Field`].
static NAMES: [[u8; NAME_BYTES]; 8] = [
    crate::padded(b"content-length"),
    crate::padded(b"transfer-encoding"),
    crate::padded(b"x-forwarded-for"),
    crate::padded(b"forwarded"),
    crate::padded(b"retry-after"),
    crate::padded(b"upgrade"),
    [0; NAME_BYTES],
    [0; NAME_BYTES],
];

const CHUNKED: u64 = u64::from_be_bytes(*b"\0chunked");
const H2C: u64 = u32::from_be_bytes(*b"\0h2c") as u64;

impl Scan {
    #[inline(always)]
    fn begin_name(&mut self, source: &impl Source, letter: u8) {
        let (is_request, rules) = (self.is_from_client(), source.rules());
        let believes_forwarded = is_request && self.believes_forwarded;
        let reader = &mut self.reader;
        reader.enter(State::Name);
        reader.own.http1.may_be_tenant_header = is_request && letter != 0;
        reader.own.http1.field = match letter {
            b'c' => Field::ContentLength,
            b't' => Field::TransferEncoding,
            b'x' if believes_forwarded && rules.uses_forwarded == 0 => Field::ForwardedFor,
            b'f' if believes_forwarded && rules.uses_forwarded != 0 => Field::Forwarded,
            b'r' if !is_request => Field::RetryAfter,
            b'u' if is_request => Field::Upgrade,
            _ => Field::Other,
        };
    }

    /// Up to the colon, which is left for `read_name`.
    #[inline(always)]
    pub(super) fn read_name_word(&mut self, source: &impl Source, word: Word) -> u32 {
        let position = match self.reader.state {
            State::LineStart => 0,
            _ => u32::from(self.reader.position),
        };
        let is_whole = word.length == Word::BYTES && position.is_multiple_of(Word::BYTES);
        if !is_whole || word.byte(0) <= b':' {
            return 0;
        }
        let length = word.position(b':').unwrap_or(Word::BYTES);
        let letters = Word::new(word.bits, length).to_ascii_lowercase();
        if position == 0 {
            self.begin_name(source, letters.byte(0));
        }
        let reader = &mut self.reader;
        let name = &NAMES[masked(reader.own.http1.field as u32, NAMES.len())];
        if !continues(name, position, letters) {
            reader.own.http1.field = Field::Other;
        }
        reader.own.http1.may_be_tenant_header &=
            continues(&source.rules().tenant_header, position, letters);
        if reader.own.http1.field == Field::Other && !reader.own.http1.may_be_tenant_header {
            return self.skip_to_line_feed(word);
        }
        reader.position = (position + length) as u8;
        length
    }

    #[inline(always)]
    pub(super) fn read_name(&mut self, source: &impl Source, byte: u8) {
        // A name ends at its colon, as the tables' do at their padding.
        let letter = match byte {
            b':' => 0,
            0 => u8::MAX,
            _ => byte.to_ascii_lowercase(),
        };
        if self.reader.state == State::LineStart {
            self.begin_name(source, letter);
        }
        let (reader, rules) = (&mut self.reader, source.rules());
        let position = u32::from(reader.position);
        reader.position += 1;
        if NAMES[masked(reader.own.http1.field as u32, NAMES.len())][masked(position, NAME_BYTES)]
            != letter
        {
            reader.own.http1.field = Field::Other;
        }
        let expected = match position as usize {
            MAX_HEADER_NAME_BYTES.. => 0,
            _ => rules.tenant_header[masked(position, MAX_HEADER_NAME_BYTES)],
        };
        reader.own.http1.may_be_tenant_header &= expected == letter;

        if byte == b'\n' {
            reader.state = State::LineStart;
        } else if reader.own.http1.field == Field::Other && !reader.own.http1.may_be_tenant_header {
            reader.state = State::RestOfLine;
        } else if byte == b':' {
            reader.enter(State::Value);
            match reader.own.http1.field {
                Field::Other => reader.own.http1.field = Field::Tenant,
                Field::ContentLength => (reader.remaining, reader.own.http1.has_length) = (0, true),
                _ => {}
            }
        }
    }

    /// Up to the next blank of a key.
    #[inline(always)]
    pub(super) fn read_value_word(&mut self, source: &impl Source) -> u32 {
        if self.reader.own.http1.field != Field::Tenant || source.rules().tenant_header_is_host != 0
        {
            return 0;
        }
        let word = self.next_word();
        let lower = word.to_ascii_lowercase();
        (self.head.digest).push_key_word(source.secret(), word.bits, lower.bits)
    }

    #[inline(always)]
    pub(super) fn read_value(&mut self, source: &impl Source, byte: u8) {
        let reader = &mut self.reader;
        if byte == b'\n' {
            reader.state = State::LineStart;
        }
        match reader.own.http1.field {
            Field::Tenant => self.head.read_credential(source, byte),
            Field::ForwardedFor | Field::Forwarded => {
                self.head.read_forwarded(source, &mut reader.recent, byte);
            }
            Field::TransferEncoding if byte == b'\n' => {
                reader.own.http1.is_chunked = reader.recent << 8 >> 8 == CHUNKED;
                if !reader.own.http1.is_chunked {
                    reader.lose();
                }
            }
            Field::Upgrade if byte == b'\n' => {
                reader.own.http1.asks_for_http2 = reader.recent == H2C;
                // What follows an upgrade is the client's own, and cannot be a PROXY header.
                reader.had_proxy_header = true;
            }
            // The blanks of a date count; those before it do not.
            Field::RetryAfter if byte > b' ' || (byte == b' ' && reader.position != 0) => {
                let text: &mut [u8; 32] = bytemuck::cast_mut(&mut self.events.retry_after);
                if reader.position < 32 {
                    text[masked(reader.position.into(), 32)] = byte;
                    reader.position += 1;
                }
            }
            _ if byte <= b' ' => {}
            Field::TransferEncoding | Field::Upgrade => reader.remember(byte.to_ascii_lowercase()),
            _ if byte.is_ascii_digit() && reader.remaining >> 56 == 0 => {
                reader.remaining = reader.remaining * 10 + u64::from(byte - b'0');
            }
            _ => reader.lose(),
        }
    }
}

/// Whether the word of the padded `name` at `position` is `letters`.
#[inline(always)]
fn continues<const N: usize>(name: &[u8; N], position: u32, letters: Word) -> bool {
    let expected = &name.as_chunks::<8>().0[masked(position / Word::BYTES, N / 8)];
    // The first byte settles most, and a zero that the client sent is no padding.
    (position as usize) < N
        && expected[0] == letters.byte(0)
        && letters.byte(letters.length.wrapping_sub(1)) != 0
        && u64::from_le_bytes(*expected) == letters.bits
}
