//! The shape of a path: its first segments, with `*` for each that looks like an identifier.

use bytemuck::Zeroable;

use crate::admission::layout::classes::SHAPE_BYTES;
use crate::masked;

/// Enough for `/api/v1/users/*/orders`.
const MAX_SEGMENTS: u8 = 5;
/// `v10`, `s3` and `oauth2` are names.
const DIGITS_OF_IDENTIFIER: u8 = 3;
/// FNV-1a's.
const PRIME: u64 = 0x0100_0000_01b3;

/// The last four bytes of the names of a page's assets, but for `.js`.
#[rustfmt::skip]
const ASSET_ENDINGS: [[u8; 4]; 18] = [
    *b".css", *b".mjs", *b".map", *b"wasm", *b".png", *b".jpg", *b"jpeg", *b".gif", *b"webp", *b"avif", *b".svg",
    *b".ico", *b"woff", *b"off2", *b".ttf", *b".otf", *b".mp4", *b"webm",
];
const LOWER_CASE: u8 = 0x20;

/// A start of the shape.
#[derive(Clone, Copy, Default, Zeroable)]
#[repr(C)]
struct Prefix {
    hash: u64,
    length: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Shape {
    text: [u64; SHAPE_BYTES / 8],
    whole: Prefix,
    before_segment: Prefix,
    /// The first segment, if there are more.
    family: Prefix,
    /// The last bytes of the segment in hand, once it has had a dot.
    ending: u32,
    segments: u8,
    digits: u8,
}

impl Shape {
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.whole.hash
    }

    /// The same for all shapes under one first segment, and for all that have only one.
    #[inline(always)]
    pub fn family_hash(&self) -> u64 {
        self.family.hash
    }

    /// Up to the first zero.
    #[inline(always)]
    pub fn text(&mut self) -> &[u64; SHAPE_BYTES / 8] {
        self.put(0);
        &self.text
    }

    /// Becomes the shape of its whole family, such as `/users/**`.
    #[inline(always)]
    pub fn widen(&mut self) {
        self.end_family_with(*b"/**");
        self.family = self.whole;
    }

    /// A site has more assets than there are classes, and most are asked for too seldom to be judged by themselves.
    /// So those under one first segment are one class, such as `/static/*.*`.
    #[inline(always)]
    pub fn merge_assets(&mut self) {
        let is_script = self.ending << 8 == u32::from_be_bytes(*b".js\0");
        if is_script || ASSET_ENDINGS.map(u32::from_be_bytes).contains(&self.ending) {
            self.end_family_with(*b"/*.*");
        }
    }

    #[inline(always)]
    fn end_family_with<const N: usize>(&mut self, text: [u8; N]) {
        self.whole = self.family;
        for byte in text {
            self.append(byte);
        }
    }

    #[inline(always)]
    pub(super) fn begin(&mut self) {
        (self.whole, self.family, self.segments) = (Prefix::default(), Prefix::default(), 0);
        self.ending = 0;
        self.begin_segment();
    }

    #[inline(always)]
    pub(super) fn push(&mut self, byte: u8) {
        if byte == b'.' || self.ending != 0 {
            self.ending = self.ending << 8 | u32::from(byte | LOWER_CASE);
        }
        if self.segments >= MAX_SEGMENTS {
            return;
        }
        let is_first = self.whole.length == self.before_segment.length;
        if byte >= 0x80 || byte == b'@' || (is_first && byte.is_ascii_digit()) {
            self.digits = DIGITS_OF_IDENTIFIER;
        } else if byte.is_ascii_digit() && self.digits < DIGITS_OF_IDENTIFIER {
            self.digits += 1;
        }
        self.append(byte);
    }

    /// At a slash.
    #[inline(always)]
    pub(super) fn next_segment(&mut self) {
        self.ending = 0;
        self.end_segment();
        if self.segments == 1 {
            self.family = self.whole;
        }
        if self.segments < MAX_SEGMENTS {
            self.begin_segment();
        }
    }

    #[inline(always)]
    pub(super) fn end_segment(&mut self) {
        if self.segments >= MAX_SEGMENTS {
            return;
        }
        if self.digits >= DIGITS_OF_IDENTIFIER {
            self.whole = self.before_segment;
            self.append(b'*');
        }
        self.segments += 1;
    }

    #[inline(always)]
    fn begin_segment(&mut self) {
        self.append(b'/');
        (self.before_segment, self.digits) = (self.whole, 0);
    }

    #[inline(always)]
    fn append(&mut self, byte: u8) {
        self.put(byte);
        self.whole.hash = (self.whole.hash ^ u64::from(byte)).wrapping_mul(PRIME);
        self.whole.length = self.whole.length.wrapping_add(1);
    }

    #[inline(always)]
    fn put(&mut self, byte: u8) {
        if self.whole.length < SHAPE_BYTES as u32 {
            let text: &mut [u8; SHAPE_BYTES] = bytemuck::cast_mut(&mut self.text);
            text[masked(self.whole.length, SHAPE_BYTES)] = byte;
        }
    }
}
