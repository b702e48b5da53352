//! The header fields that frame a message or say whose it is.

use bytemuck::Zeroable;

use crate::admission::layout::rules::MAX_HEADER_NAME_BYTES;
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
    [0; NAME_BYTES],
    [0; NAME_BYTES],
    [0; NAME_BYTES],
];

const CHUNKED: u64 = u64::from_be_bytes(*b"\0chunked");

impl Scan {
    #[inline(always)]
    pub(super) fn read_name(&mut self, source: &impl Source, byte: u8) {
        let (is_request, rules) = (self.is_from_client(), source.rules());
        let believes_forwarded = is_request && self.believes_forwarded;
        let reader = &mut self.reader;
        // A name ends at its colon, as the tables' do at their padding.
        let letter = match byte {
            b':' => 0,
            0 => u8::MAX,
            _ => byte.to_ascii_lowercase(),
        };
        if reader.state == State::LineStart {
            reader.enter(State::Name);
            reader.may_be_tenant_header = is_request && letter != 0;
            reader.field = match letter {
                b'c' => Field::ContentLength,
                b't' => Field::TransferEncoding,
                b'x' if believes_forwarded && rules.uses_forwarded == 0 => Field::ForwardedFor,
                b'f' if believes_forwarded && rules.uses_forwarded != 0 => Field::Forwarded,
                b'r' if !is_request => Field::RetryAfter,
                _ => Field::Other,
            };
        }
        let position = u32::from(reader.position);
        reader.position += 1;
        if NAMES[masked(reader.field as u32, NAMES.len())][masked(position, NAME_BYTES)] != letter {
            reader.field = Field::Other;
        }
        let expected = match position as usize {
            MAX_HEADER_NAME_BYTES.. => 0,
            _ => rules.tenant_header[masked(position, MAX_HEADER_NAME_BYTES)],
        };
        reader.may_be_tenant_header &= expected == letter;

        if byte == b'\n' {
            reader.state = State::LineStart;
        } else if reader.field == Field::Other && !reader.may_be_tenant_header {
            reader.state = State::RestOfLine;
        } else if byte == b':' {
            reader.enter(State::Value);
            match reader.field {
                Field::Other => reader.field = Field::Tenant,
                Field::ContentLength => (reader.remaining, reader.has_length) = (0, true),
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub(super) fn read_value(&mut self, source: &impl Source, byte: u8) {
        let reader = &mut self.reader;
        if byte == b'\n' {
            reader.state = State::LineStart;
        }
        match reader.field {
            Field::Tenant => self.head.read_credential(source, byte),
            Field::ForwardedFor | Field::Forwarded => {
                self.head.read_forwarded(source, &mut reader.recent, byte);
            }
            Field::TransferEncoding if byte == b'\n' => {
                reader.is_chunked = reader.recent << 8 >> 8 == CHUNKED;
                if !reader.is_chunked {
                    reader.lose();
                }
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
            Field::TransferEncoding => reader.remember(byte.to_ascii_lowercase()),
            _ if byte.is_ascii_digit() && reader.remaining >> 56 == 0 => {
                reader.remaining = reader.remaining * 10 + u64::from(byte - b'0');
            }
            _ => reader.lose(),
        }
    }
}
