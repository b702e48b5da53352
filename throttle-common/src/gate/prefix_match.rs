//! The prefix that an address lies in, wherever it was found.

/// What a prefix says, and above that its rank: its length plus one. Zero is no prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Match(pub u32);

impl Match {
    /// `bits` are of all 128.
    #[inline(always)]
    pub fn new(value: u16, bits: u32) -> Self {
        Self((bits + 1) << 16 | u32::from(value))
    }

    /// Makes it outrank every prefix, however long.
    #[inline(always)]
    #[must_use]
    pub fn overriding(self) -> Self {
        Self(self.0 | 1 << 24)
    }

    pub fn is_overriding(self) -> bool {
        self == self.overriding()
    }

    /// Itself, unless `other` outranks it.
    #[inline(always)]
    #[must_use]
    pub fn unless_outranked(self, other: Self) -> Self {
        if other.0 >> 16 > self.0 >> 16 {
            other
        } else {
            self
        }
    }

    #[inline(always)]
    pub(super) fn value(self) -> u16 {
        self.0 as u16
    }
}
