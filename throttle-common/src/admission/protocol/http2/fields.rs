//! The header fields that matter, and the tables by which HPACK refers to them.

use bytemuck::Zeroable;

use crate::admission::layout::rules::ServiceRules;
use crate::masked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Field {
    #[default]
    Other = 0,
    Method,
    Path,
    ContentType,
    Forwarded,
    Tenant,
    Status,
    GrpcStatus,
    Date,
}

/// What a status says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Status {
    /// Nothing of the following.
    #[default]
    Other = 0,
    /// 1xx.
    Interim,
    /// 2xx, a redirect, or gRPC's `OK`.
    Success,
    NotFound,
    /// The server is in trouble.
    Failed,
}

/// All that is kept of a field.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub field: Field,
    pub status: Status,
}

/// Indexes of the static table.
pub mod index {
    pub const AUTHORITY: u32 = 1;
    pub const GET: u32 = 2;
    pub const POST: u32 = 3;
    pub const ROOT: u32 = 4;
    pub const INDEX_HTML: u32 = 5;
    pub const STATUS_200: u32 = 8;
    pub const STATUS_400: u32 = 12;
    pub const STATUS_404: u32 = 13;
    pub const STATUS_500: u32 = 14;
    pub const CONTENT_TYPE: u32 = 31;
    pub const DATE: u32 = 33;
    pub const FIRST_DYNAMIC: u32 = 62;
}

/// The index of a header's name in the static table (RFC 7541, appendix A); 0 if it has none.
pub fn static_index(name: &[u8]) -> u64 {
    const FIRST: u64 = 15;
    const NAMES: &str = "accept-charset accept-encoding accept-language accept-ranges accept \
        access-control-allow-origin age allow authorization cache-control content-disposition \
        content-encoding content-language content-length content-location content-range \
        content-type cookie date etag expect expires from host if-match if-modified-since \
        if-none-match if-range if-unmodified-since last-modified link location max-forwards \
        proxy-authenticate proxy-authorization range referer refresh retry-after server set-cookie \
        strict-transport-security transfer-encoding user-agent vary via www-authenticate";
    let position = NAMES.split(' ').position(|it| it.as_bytes() == name);
    position.map_or(0, |position| FIRST + position as u64)
}

/// The start of a name or a value.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Text {
    words: [u64; 2],
    /// Of the whole.
    pub length: u32,
}

impl Text {
    pub const KEPT_BYTES: u32 = 16;

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        if self.length < Self::KEPT_BYTES {
            let bytes: &mut [u8; 16] = bytemuck::cast_mut(&mut self.words);
            bytes[masked(self.length, 16)] = byte;
        }
        self.length = self.length.wrapping_add(1);
    }

    /// Whether what is kept is `words`, from [`words`].
    #[inline(always)]
    pub fn is(&self, words: [u64; 2]) -> bool {
        self.words[0] == words[0] && self.words[1] == words[1]
    }

    #[inline(always)]
    fn first(&self) -> u8 {
        self.words[0].to_ne_bytes()[0]
    }
}

/// `text` padded with zeros, in memory order.
pub const fn words<const N: usize>(text: &[u8]) -> [u64; N] {
    let (mut words, mut at) = ([0; N], 0);
    while at < text.len() {
        words[at / 8] |= ((text[at] as u64) << (at % 8 * 8)).to_le();
        at += 1;
    }
    words
}

macro_rules! is {
    ($text:expr, $literal:literal) => {
        $text.is(const { words($literal) })
    };
}

impl Field {
    #[inline(always)]
    pub fn of_request_index(index: u32, rules: &ServiceRules) -> Self {
        match index {
            index::AUTHORITY if rules.tenant_header_is_host != 0 => Self::Tenant,
            index::GET | index::POST => Self::Method,
            index::ROOT | index::INDEX_HTML => Self::Path,
            index::CONTENT_TYPE => Self::ContentType,
            _ if u64::from(index) == rules.tenant_header_index => Self::Tenant,
            _ => Self::Other,
        }
    }

    #[inline(always)]
    pub fn of_request_name(name: &Text, rules: &ServiceRules) -> Self {
        if is!(name, b":path") {
            Self::Path
        } else if is!(name, b":method") {
            Self::Method
        } else if is!(name, b"content-type") {
            Self::ContentType
        } else if is!(name, b":authority") && rules.tenant_header_is_host != 0 {
            Self::Tenant
        } else if (is!(name, b"x-forwarded-for") && rules.uses_forwarded == 0)
            || (is!(name, b"forwarded") && rules.uses_forwarded != 0)
        {
            Self::Forwarded
        } else {
            Self::Other
        }
    }

    #[inline(always)]
    pub fn of_response_name(name: &Text) -> Self {
        if is!(name, b":status") {
            Self::Status
        } else if is!(name, b"grpc-status") {
            Self::GrpcStatus
        } else if is!(name, b"date") {
            Self::Date
        } else {
            Self::Other
        }
    }

    /// gRPC's failures are `DEADLINE_EXCEEDED`, `RESOURCE_EXHAUSTED` and `UNAVAILABLE`.
    #[inline(always)]
    pub fn status(self, value: &Text) -> Status {
        match self {
            Self::Status if value.first() == b'1' => Status::Interim,
            Self::Status if value.first() == b'5' || is!(value, b"429") => Status::Failed,
            Self::Status if value.first() == b'2' || value.first() == b'3' => Status::Success,
            Self::Status if is!(value, b"404") => Status::NotFound,
            Self::GrpcStatus if is!(value, b"0") => Status::Success,
            Self::GrpcStatus if is!(value, b"4") || is!(value, b"8") || is!(value, b"14") => {
                Status::Failed
            }
            _ => Status::Other,
        }
    }
}

/// As many as fit in a table of the default size.
const ENTRIES: usize = 128;

/// The newest entries of a server's dynamic table. An index counts from the newest, and no encoder
/// refers to an entry that is gone, so sizes and evictions need not be followed.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Table {
    entries: [Entry; ENTRIES],
    inserted: u32,
    known: u32,
}

impl Table {
    #[inline(always)]
    pub fn insert(&mut self, entry: Entry) {
        self.inserted = self.inserted.wrapping_add(1);
        self.entries[masked(self.inserted, ENTRIES)] = entry;
        self.known = self.known.wrapping_add(1).min(ENTRIES as u32);
    }

    /// Insertions may have been missed.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.known = 0;
    }

    /// By an index into the static table or this one.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Entry {
        let age = index.wrapping_sub(index::FIRST_DYNAMIC);
        let (field, status) = match index {
            index::STATUS_200..index::STATUS_400 => (Field::Status, Status::Success),
            index::STATUS_400 => (Field::Status, Status::Other),
            index::STATUS_404 => (Field::Status, Status::NotFound),
            index::STATUS_500 => (Field::Status, Status::Failed),
            index::DATE => (Field::Date, Status::Other),
            _ if age < self.known => {
                return self.entries[masked(self.inserted.wrapping_sub(age), ENTRIES)];
            }
            _ => (Field::Other, Status::Other),
        };
        Entry { field, status }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_have_the_indexes_of_the_rfc() {
        let names = ["authorization", "host", "www-authenticate", "x-api-key"];
        let indexes = names.map(|name| super::static_index(name.as_bytes()));
        assert_eq!(indexes, [23, 38, 61, 0]);
    }
}
