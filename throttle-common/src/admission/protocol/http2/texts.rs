//! The bytes that edits write. None of the header blocks touches a dynamic table.

use bytemuck::Zeroable;

use super::frame::kind;
use super::huffman::code_of;
use crate::admission::layout::records::Reason;
use crate::masked;

const ROOM: usize = 128;

/// Why a call is refused, as far as its client is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Cause {
    Busy = 0,
    Quota,
    Blocked,
}

impl Cause {
    #[inline(always)]
    pub fn of(reason: Reason) -> Self {
        match reason {
            Reason::OverQuota => Self::Quota,
            Reason::Blocked => Self::Blocked,
            _ => Self::Busy,
        }
    }
}

/// An index into [`TEXTS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct Name(u8);

impl Name {
    pub const NOTHING: Self = Self(0);
    /// What a refused call is turned into. Each is followed by a shorter form of itself.
    pub const LONG_GRPC_REQUEST: Self = Self(1);
    pub const GRPC_REQUEST: Self = Self(2);
    pub const GET_REQUEST: Self = Self(4);
    pub const HEAD_REQUEST: Self = Self(6);
    /// By [`Cause`], each followed by its message.
    const GRPC_ANSWERS: u8 = 8;
    const PLAIN_ANSWERS: u8 = 14;
    /// `:status 500`, for an answer that has room for no other.
    pub const SHORTEST_ANSWER: Self = Self(17);
    /// The starts of the fields that say when to come back.
    pub const RETRY_AFTER: Self = Self(18);
    pub const PUSHBACK: Self = Self(19);
    pub const RETRY_INFO: Self = Self(20);
    /// The setting `HEADER_TABLE_SIZE = 0`, its value alone, and a frame that holds it.
    pub const NO_TABLE: Self = Self(21);
    pub const NO_TABLE_VALUE: Self = Self(22);
    pub const NO_TABLE_FRAME: Self = Self(23);
    /// Of a frame's header: its type, and the low bytes of its length, which are the edit's number.
    pub const HIDDEN_KIND: Self = Self(24);
    pub const FRAME_LENGTH: Self = Self(25);
    /// The smallest entry of a dynamic table. It keeps the indexes of the others as they are.
    pub const PLACEHOLDER: Self = Self(26);
    /// A SETTINGS frame that gives the table back.
    pub const DEFAULT_TABLE_FRAME: Self = Self(27);

    /// What a refused client is told.
    #[inline(always)]
    pub fn answer(cause: Cause, is_grpc: bool) -> Self {
        Self(if is_grpc {
            Self::GRPC_ANSWERS + 2 * cause as u8
        } else {
            Self::PLAIN_ANSWERS + cause as u8
        })
    }

    /// A request's shorter form, or an answer's message.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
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
/// grpc-go repeats an unknown service's name, which makes room in its answer for a `RetryInfo`.
/// Huffman's code saves nothing on these letters.
const LONG_PATH: &[u8] =
    b"/throttle/refused/XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX/_";

const fn grpc_request(path: &[u8]) -> Text {
    let post = EMPTY.raw(b"\x83").target(path);
    post.grpc_content_type().field(b"te", b"trailers")
}

/// A `GET` is safe even where a handler takes any path. Only the client's own `HEAD` stays one, since
/// servers do not expect it.
const GET: Text = EMPTY.raw(b"\x82");
const HEAD: Text = EMPTY.raw(b"\x02\x04HEAD");

const fn grpc_answer(status: &[u8]) -> Text {
    let ok = EMPTY.raw(b"\x88").grpc_content_type();
    ok.field(b"grpc-status", status)
}

const fn grpc_message(message: &[u8]) -> Text {
    EMPTY.field(b"grpc-message", message)
}

const fn plain_answer(status: &[u8]) -> Text {
    EMPTY.raw(b"\x08\x03").raw(status)
}

/// A `google.rpc.Status` of `RESOURCE_EXHAUSTED` with a `RetryInfo`, as far as whole groups of base64
/// go. [`retry_info_end`] gives the rest.
const fn retry_info() -> Text {
    const STATUS: &[u8] = b"\x08\x08\x1a\x1f\x0a\x15/google.rpc.RetryInfo\x12\x06\x0a";
    let length = STATUS.len() as u32 / 3 * 4 + RETRY_INFO_END_BYTES;
    let name = EMPTY.raw(&[0]).string(b"grpc-status-details-bin");
    let (mut text, mut rest) = (name.raw(&[length as u8]), STATUS);
    while let [first, second, third, more @ ..] = rest {
        let (bits, mut shift) = (u32::from_be_bytes([0, *first, *second, *third]), 24);
        while shift != 0 {
            shift -= 6;
            text = text.raw(&[BASE64[(bits >> shift) as usize % 64]]);
        }
        rest = more;
    }
    assert!(rest.is_empty());
    text
}

pub const RETRY_INFO_END_BYTES: u32 = 7;
static BASE64: [u8; 64] = *b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// A letter of the `Duration` that ends a [`Name::RETRY_INFO`]. Its seconds always take three bytes.
#[inline(always)]
pub fn retry_info_end(at: u32, seconds: u32) -> u8 {
    const EMPTY_DURATION: u64 = 0x04_08_80_80_00;
    let digits = (seconds & 0x7f) << 16 | (seconds >> 7 & 0x7f) << 8 | seconds >> 14;
    let bits = (EMPTY_DURATION | u64::from(digits)) << 2;
    let shift = (RETRY_INFO_END_BYTES - 1).wrapping_sub(at).wrapping_mul(6);
    BASE64[masked(bits.wrapping_shr(shift) as u32, BASE64.len())]
}

/// Of a number below 100,000.
#[inline(always)]
pub fn digits_of(number: u32) -> u32 {
    // Without branches, each of which the verifier would follow to the end.
    let reaches = |power: u32| core::hint::black_box((power - 1).wrapping_sub(number)) >> 31;
    1 + reaches(10) + reaches(100) + reaches(1000) + reaches(10_000)
}

/// The digit that has `after` others behind it.
#[inline(always)]
pub fn digit(number: u32, after: u32) -> u8 {
    static POWERS: [u32; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
    let power = POWERS[masked(after, POWERS.len())];
    b'0' + (number.checked_div(power).unwrap_or(0) % 10) as u8
}

const NO_TABLE: &[u8] = &[0, 1, 0, 0, 0, 0];
const DEFAULT_TABLE: &[u8] = &[0, 1, 0, 0, 0x10, 0];
const ONE_SETTING: Text = EMPTY.raw(&[0, 0, 6, kind::SETTINGS, 0, 0, 0, 0, 0]);

static TEXTS: [Text; 32] = {
    let used = [
        EMPTY,
        grpc_request(LONG_PATH),
        grpc_request(PATH),
        grpc_request(SHORT_PATH),
        GET.target(PATH),
        GET.target(SHORT_PATH),
        HEAD.target(PATH),
        HEAD.target(SHORT_PATH),
        grpc_answer(b"14"),
        grpc_message(b"server busy"),
        grpc_answer(b"8"),
        grpc_message(b"over your quota"),
        grpc_answer(b"7"),
        grpc_message(b"blocked"),
        plain_answer(b"503"),
        plain_answer(b"429"),
        plain_answer(b"403"),
        EMPTY.raw(b"\x8e"),
        EMPTY.raw(b"\x0f\x26"),
        EMPTY.raw(&[0]).string(b"grpc-retry-pushback-ms"),
        retry_info(),
        EMPTY.raw(NO_TABLE),
        EMPTY.raw(&[0; 4]),
        ONE_SETTING.raw(NO_TABLE),
        EMPTY.raw(&[kind::HIDDEN]),
        EMPTY.raw(&[0; 2]),
        EMPTY.raw(b"\x40\x01x\x00"),
        ONE_SETTING.raw(DEFAULT_TABLE),
    ];
    let mut all = [EMPTY; 32];
    all.split_at_mut(used.len()).0.copy_from_slice(&used);
    all
};

/// A byte of the fields that fill a block to its old length; they take `room` bytes in all.
#[inline(always)]
pub fn filler(at: u32, room: u32) -> u8 {
    /// Servers limit the size of one field: nginx to 8 KB.
    const FIELD_BYTES: u32 = 4 << 10;
    /// An empty `accept-charset`, for what the literal field cannot fill.
    const ONE_BYTE_FIELD: u8 = 0x8f;
    /// The literal is `x: xxx…`. Its value's length takes one byte, or else three.
    const NAME_BYTES: u32 = 3;
    const MOST_WITH_SHORT_LENGTH: u32 = NAME_BYTES + 1 + 126;
    const LEAST_WITH_LONG_LENGTH: u32 = NAME_BYTES + 3 + 127;

    let room = room.wrapping_sub(at - at % FIELD_BYTES).min(FIELD_BYTES);
    let at = at % FIELD_BYTES;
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
