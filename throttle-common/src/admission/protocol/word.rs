//! Up to eight bytes of a stream, looked at all at once.

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES << 7;

/// The first byte is the lowest, and zeros follow the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    pub bits: u64,
    pub length: u32,
}

impl Word {
    pub const BYTES: u32 = 8;

    /// At most the first `length` bytes of `bits`.
    #[inline(always)]
    pub const fn new(bits: u64, length: u32) -> Self {
        match length {
            Self::BYTES.. => Self {
                bits,
                length: Self::BYTES,
            },
            _ => Self {
                bits: bits & !(u64::MAX << (8 * length)),
                length,
            },
        }
    }

    #[inline(always)]
    pub fn repeat(byte: u8) -> Self {
        Self::new(ONES * u64::from(byte), Self::BYTES)
    }

    /// `byte` is not zero.
    #[inline(always)]
    pub fn position(self, byte: u8) -> Option<u32> {
        let marks = self.marks(byte);
        (marks != 0).then(|| Self::first_marked(marks))
    }

    /// Has the high bit of each byte that is `byte`.
    #[inline(always)]
    pub fn marks(self, byte: u8) -> u64 {
        let differences = self.bits ^ Self::repeat(byte).bits;
        !(((differences & !HIGH_BITS) + !HIGH_BITS) | differences) & HIGH_BITS
    }

    /// The product moves the index of the lowest mark to the top.
    #[inline(always)]
    pub fn first_marked(marks: u64) -> u32 {
        let first = (marks & marks.wrapping_neg()) >> 7;
        (first.wrapping_mul(0x0001_0203_0405_0607) >> 56) as u32
    }

    #[inline(always)]
    pub fn to_ascii_lowercase(self) -> Self {
        let low_bits = self.bits & !HIGH_BITS;
        let at_least = |byte: u8| low_bits + ONES * u64::from(0x80 - byte);
        let capitals = at_least(b'A') & !at_least(b'Z' + 1) & !self.bits & HIGH_BITS;
        Self {
            bits: self.bits | capitals >> 2,
            ..self
        }
    }

    #[inline(always)]
    pub fn byte(self, index: u32) -> u8 {
        (self.bits >> (index % Self::BYTES * 8)) as u8
    }
}

#[inline(always)]
pub(super) fn hex_digit(byte: u8) -> Option<u8> {
    match byte | 0x20 {
        _ if byte.is_ascii_digit() => Some(byte - b'0'),
        letter @ b'a'..=b'f' => Some(letter - b'a' + 10),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_word_behaves_as_its_bytes(bytes: [u8; 8], length in 0..=8u32, sought in 1..=255u8) {
            let word = Word::new(u64::from_le_bytes(bytes), length);
            let bytes = &bytes[..length as usize];
            for &byte in bytes.iter().chain([&sought]).filter(|it| **it != 0) {
                let position = bytes.iter().position(|it| *it == byte);
                prop_assert_eq!(word.position(byte), position.map(|it| it as u32));
            }
            let lower = crate::padded::<8>(&bytes.to_ascii_lowercase());
            prop_assert_eq!(word.to_ascii_lowercase().bits.to_le_bytes(), lower);
        }
    }
}
