//! The bytes that edits write. None of the header blocks touches a dynamic table.

use bytemuck::Zeroable;

use super::frame::{flag, kind};
use super::huffman::code_of;
use crate::admission::layout::records::Reason;
use crate::masked;

const ROOM: usize = 64;

/// An index into [`TEXTS`]. A block is followed there by a shorter form of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Name(u8);

impl Name {
    const GRPC_REQUEST: Self = Self(0);
    const PLAIN_REQUEST: Self = Self(2);
    const GRPC_ANSWERS: u8 = 4;
    const PLAIN_ANSWERS: u8 = 10;
    /// The setting `HEADER_TABLE_SIZE = 0`, its value alone, and a frame that holds it.
    pub const NO_TABLE: Self = Self(16);
    pub const NO_TABLE_VALUE: Self = Self(17);
    pub const NO_TABLE_FRAME: Self = Self(18);
    /// One byte of a frame's header each.
    pub const HIDDEN_KIND: Self = Self(19);
    pub const LAST_HEADERS_FLAGS: Self = Self(20);

    /// What a refused call is turned into.
    #[inline(always)]
    pub fn request(is_grpc: bool) -> Self {
        if is_grpc {
            Self::GRPC_REQUEST
        } else {
            Self::PLAIN_REQUEST
        }
    }

    /// What its client is told.
    #[inline(always)]
    pub fn answer(reason: Reason, is_grpc: bool) -> Self {
        let first = if is_grpc {
            Self::GRPC_ANSWERS
        } else {
            Self::PLAIN_ANSWERS
        };
        let is = |other: Reason| u8::from(reason == other);
        Self(first + 2 * is(Reason::OverQuota) + 4 * is(Reason::Blocked))
    }

    /// The longer form of a block that fits in `room` bytes.
    #[inline(always)]
    pub fn within(self, room: u32) -> Option<Self> {
        let form = Self(self.0.wrapping_add((self.length() > room).into()));
        (form.length() <= room).then_some(form)
    }

    #[inline(always)]
    pub fn length(self) -> u32 {
        TEXTS[masked(self.0.into(), TEXTS.len())].length.into()
    }

    #[inline(always)]
    pub fn byte(self, at: u32) -> u8 {
        TEXTS[masked(self.0.into(), TEXTS.len())].bytes[masked(at, ROOM)]
    }
}

#[derive(Clone, Copy)]
struct Text {
    bytes: [u8; ROOM],
    length: u8,
}

const EMPTY: Text = Text {
    bytes: [0; ROOM],
    length: 0,
};

impl Text {
    const fn raw(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            self.bytes[self.length as usize] = *byte;
            (self.length, bytes) = (self.length + 1, rest);
        }
        self
    }

    /// Huffman-coded, after its length.
    const fn string(mut self, mut text: &[u8]) -> Self {
        let start = self.length;
        self = self.raw(&[0]);
        let (mut bits, mut count) = (0_u32, 0);
        while let [symbol, rest @ ..] = text {
            let (code, length) = code_of(*symbol).unwrap();
            (bits, count, text) = (bits << length | code, count + length, rest);
            while count >= 8 {
                count -= 8;
                self = self.raw(&[(bits >> count) as u8]);
            }
        }
        if count != 0 {
            self = self.raw(&[(bits << (8 - count)) as u8 | 0xff >> count]);
        }
        self.bytes[start as usize] = 0x80 | (self.length - start - 1);
        self
    }

    const fn field(self, name: &[u8], value: &[u8]) -> Self {
        self.raw(&[0]).string(name).string(value)
    }

    /// `:scheme`, `:path` and `:authority`.
    const fn target(self, path: &[u8]) -> Self {
        self.raw(b"\x86\x04").string(path).raw(b"\x01\x01x")
    }

    const fn grpc_content_type(self) -> Self {
        self.raw(b"\x0f\x10").string(b"application/grpc")
    }
}

const PATH: &[u8] = b"/throttle/refused";
const SHORT_PATH: &[u8] = b"/_/_";

const fn grpc_request(path: &[u8]) -> Text {
    let post = EMPTY.raw(b"\x83").target(path);
    post.grpc_content_type().field(b"te", b"trailers")
}

/// The answer to a `HEAD` has no body, which could not be taken back.
const fn plain_request(path: &[u8]) -> Text {
    EMPTY.raw(b"\x02\x04HEAD").target(path)
}

const fn grpc_answer(status: &[u8]) -> Text {
    let ok = EMPTY.raw(b"\x88").grpc_content_type();
    ok.field(b"grpc-status", status)
}

const fn plain_answer(status: &[u8]) -> Text {
    EMPTY.raw(b"\x08").string(status)
}

const MESSAGE: &[u8] = b"grpc-message";
const NO_TABLE: &[u8] = &[0, 1, 0, 0, 0, 0];

static TEXTS: [Text; 32] = {
    let used = [
        grpc_request(PATH),
        grpc_request(SHORT_PATH),
        plain_request(PATH),
        plain_request(SHORT_PATH),
        grpc_answer(b"14").field(MESSAGE, b"server busy"),
        grpc_answer(b"14"),
        grpc_answer(b"8").field(MESSAGE, b"over your quota"),
        grpc_answer(b"8"),
        grpc_answer(b"7").field(MESSAGE, b"blocked"),
        grpc_answer(b"7"),
        // With `retry-after: 1`.
        plain_answer(b"503").raw(b"\x0f\x26\x011"),
        plain_answer(b"503"),
        plain_answer(b"429"),
        plain_answer(b"429"),
        plain_answer(b"403"),
        plain_answer(b"403"),
        EMPTY.raw(NO_TABLE),
        EMPTY.raw(&[0; 4]),
        (EMPTY.raw(&[0, 0, 6, kind::SETTINGS, 0, 0, 0, 0, 0])).raw(NO_TABLE),
        EMPTY.raw(&[kind::HIDDEN]),
        EMPTY.raw(&[flag::END_HEADERS | flag::END_STREAM]),
    ];
    let mut all = [EMPTY; 32];
    all.split_at_mut(used.len()).0.copy_from_slice(&used);
    all
};

/// A byte of the fields that fill a block to its old length; they take `room` bytes in all.
#[inline(always)]
pub fn filler(at: u32, room: u32) -> u8 {
    /// `accept-encoding: gzip, deflate`, for what the literal field cannot fill.
    const ONE_BYTE_FIELD: u8 = 0x90;
    /// The literal is `x: xxx…`. Its value's length takes one byte, or else three.
    const NAME_BYTES: u32 = 3;
    const MOST_WITH_SHORT_LENGTH: u32 = NAME_BYTES + 1 + 126;
    const LEAST_WITH_LONG_LENGTH: u32 = NAME_BYTES + 3 + 127;

    let small_fields = match room {
        ..=NAME_BYTES => room,
        MOST_WITH_SHORT_LENGTH..LEAST_WITH_LONG_LENGTH => room - MOST_WITH_SHORT_LENGTH,
        _ => 0,
    };
    let Some(at) = at.checked_sub(small_fields) else {
        return ONE_BYTE_FIELD;
    };
    let room = room - small_fields;
    match (at, room.checked_sub(LEAST_WITH_LONG_LENGTH)) {
        (0 | 1, _) => at as u8,
        (NAME_BYTES, None) => room.wrapping_sub(NAME_BYTES + 1) as u8,
        (NAME_BYTES, Some(_)) => 0x7f,
        (4, Some(beyond)) => 0x80 | beyond as u8,
        (5, Some(beyond)) => (beyond >> 7) as u8,
        _ => b'x',
    }
}
