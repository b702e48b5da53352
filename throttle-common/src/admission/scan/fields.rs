//! The header fields that frame a message or say whose it is.

use bytemuck::Zeroable;

use super::forwarded::AddressText;
use super::{Grammar, Scan, Source, State, masked};
use crate::address::Address;
use crate::admission::credential::Digest;
use crate::admission::layout::rules::MAX_HEADER_NAME_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Field {
    #[default]
    ContentLength = 0,
    TransferEncoding,
    ForwardedFor,
    RetryAfter,
    Tenant,
    Other,
}

const NAME_BYTES: usize = 32;

/// By [`Field`].
static NAMES: [[u8; NAME_BYTES]; 4] = [
    crate::padded(b"content-length"),
    crate::padded(b"transfer-encoding"),
    crate::padded(b"x-forwarded-for"),
    crate::padded(b"retry-after"),
];

const CHUNKED: u64 = u64::from_be_bytes(*b"\0chunked");

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Identity {
    digest: Digest,
    text: AddressText,
    /// The last address in `X-Forwarded-For` that is no proxy's: a client can forge earlier ones.
    pub forwarded: Address,
    pub is_forwarded: bool,
    pub forwarded_tenant: u16,
    /// Of the first value of the tenant header that is some tenant's, so a decoy hides nothing.
    pub tenant: u16,
}

impl Scan {
    #[inline(always)]
    pub(super) fn read_name(&mut self, source: &impl Source, byte: u8) {
        let is_request = self.grammar == Grammar::Requests;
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
                b'x' if is_request && self.is_from_proxy => Field::ForwardedFor,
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
            _ => source.tenant_header()[masked(position, MAX_HEADER_NAME_BYTES)],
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
            Field::Tenant => self.identity.read_credential(source, byte),
            Field::ForwardedFor => self.identity.read_forwarded(source, byte),
            Field::TransferEncoding if byte == b'\n' => {
                reader.is_chunked = reader.recent << 8 >> 8 == CHUNKED;
                if !reader.is_chunked {
                    reader.lose();
                }
            }
            // The blanks of a date count; those before it do not.
            Field::RetryAfter if byte > b' ' || (byte == b' ' && reader.position != 0) => {
                let text: &mut [u8; 32] = bytemuck::cast_mut(&mut self.found.retry_after);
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

impl Identity {
    #[inline(always)]
    fn read_credential(&mut self, source: &impl Source, byte: u8) {
        if byte != b'\n' {
            return (self.digest).push(source.secret(), source.tenant_header_is_host(), byte);
        }
        if self.tenant == 0 {
            self.tenant = source.tenant_of(self.digest.value);
        }
        self.digest = Digest::default();
    }

    #[inline(always)]
    fn read_forwarded(&mut self, source: &impl Source, byte: u8) {
        if byte != b',' && byte != b'\n' {
            return self.text.push(byte);
        }
        if let Some(address) = self.text.finish() {
            let origin = source.origin_of(address);
            if origin.is_proxy == 0 {
                (self.forwarded, self.forwarded_tenant) = (*address, origin.tenant);
                self.is_forwarded = true;
            }
        } else {
            // What came before an entry such as `unknown` is not vouched for.
            (self.is_forwarded, self.forwarded_tenant) = (false, 0);
        }
        self.text = AddressText::default();
    }
}
