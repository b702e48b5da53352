//! One representation for IPv4 and IPv6 addresses.

use core::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

/// An IPv4 prefix of length `n` is a prefix of length `n + IPV4_PREFIX_OFFSET` of an [`Address`].
pub const IPV4_PREFIX_OFFSET: u32 = 96;

/// The third quarter of `::ffff:0:0/96`, as it lies in the second word.
const IPV4_MARK: u64 = u64::from_ne_bytes([0, 0, 0xff, 0xff, 0, 0, 0, 0]);
/// The first half of `64:ff9b::/96`, under which NAT64 presents IPv4 addresses (RFC 6052).
const NAT64_PREFIX: u64 = 0x0064_ff9b_0000_0000_u64.to_be();
const IPV4_MARK_MASK: u64 = u64::from_ne_bytes([0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]);

/// Sixteen bytes in network order; IPv4 is mapped into `::ffff:0:0/96`.
#[derive(Clone, Copy, Default, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// The bytes as they lie in memory: good for hashing and masking, not for ordering.
    pub words: [u64; 2],
}

impl Address {
    /// From the four bytes of an IPv4 header, loaded as they lie in memory.
    #[inline(always)]
    pub const fn from_ipv4_word(word: u32) -> Self {
        let low = (u32::from_be(word) as u64).to_be();
        Self {
            words: [0, IPV4_MARK | low],
        }
    }

    /// The last four bytes as they lie in memory: the inverse of [`Address::from_ipv4_word`].
    #[inline(always)]
    pub const fn ipv4_word(self) -> u32 {
        (u64::from_be(self.words[1]) as u32).to_be()
    }

    #[inline(always)]
    pub const fn is_ipv4(self) -> bool {
        self.words[0] == 0 && self.words[1] & IPV4_MARK_MASK == IPV4_MARK
    }

    #[inline(always)]
    pub const fn is_nat64(self) -> bool {
        self.words[0] == NAT64_PREFIX && self.words[1] & IPV4_MARK_MASK == 0
    }

    /// The IPv4 address that an address of `64:ff9b::/96` embeds; any other address as it is.
    /// Call it before masking, or all clients of a translator become one source.
    #[inline(always)]
    #[must_use]
    pub const fn without_nat64(self) -> Self {
        if self.is_nat64() {
            Self::from_ipv4_word(self.ipv4_word())
        } else {
            self
        }
    }

    /// The mask that keeps the first `bits` of all 128.
    #[inline(always)]
    pub const fn mask(bits: u32) -> Self {
        const fn leading_ones(bits: u32) -> u64 {
            if bits >= 64 {
                u64::MAX
            } else {
                (!(u64::MAX >> bits)).to_be()
            }
        }
        Self {
            words: [leading_ones(bits), leading_ones(bits.saturating_sub(64))],
        }
    }

    /// Applies a mask made by [`Address::mask`].
    #[inline(always)]
    #[must_use]
    pub const fn and(self, mask: Self) -> Self {
        Self {
            words: [self.words[0] & mask.words[0], self.words[1] & mask.words[1]],
        }
    }

    /// Keeps the first `bits` of all 128; see [`IPV4_PREFIX_OFFSET`].
    #[inline(always)]
    #[must_use]
    pub const fn masked(self, bits: u32) -> Self {
        self.and(Self::mask(bits))
    }

    #[inline(always)]
    pub fn octets(self) -> [u8; 16] {
        bytemuck::cast(self.words)
    }
}

// By hand, since the derived comparison of arrays calls `memcmp`, a byte loop in eBPF.
impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.words[0] ^ other.words[0]) | (self.words[1] ^ other.words[1]) == 0
    }
}

impl core::hash::Hash for Address {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let mapped = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self {
            words: bytemuck::cast(mapped.octets()),
        }
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from(address.octets()).to_canonical()
    }
}

impl core::fmt::Debug for Address {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        IpAddr::from(*self).fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_ipv4_header_word_is_the_mapped_address(octets: [u8; 4]) {
            let word = u32::from_ne_bytes(octets);
            let address = Address::from_ipv4_word(word);
            prop_assert!(address.is_ipv4());
            prop_assert_eq!(address.ipv4_word(), word);
            prop_assert_eq!(IpAddr::from(address), IpAddr::from(octets));
        }

        #[test]
        fn only_the_nat64_prefix_embeds_an_ipv4_address(ipv4: u32, flipped in 32..128u32) {
            let address = |bits: u128| Address::from(IpAddr::V6(bits.into()));
            let translated = 0x0064_ff9b << 96 | u128::from(ipv4);
            prop_assert_eq!(address(translated).without_nat64(), IpAddr::V4(ipv4.into()).into());
            let other = address(translated ^ 1 << flipped);
            prop_assert_eq!(other.without_nat64(), other);
        }

        #[test]
        fn masking_keeps_exactly_the_leading_bits(bits: u128, kept in 0..=128u32) {
            let masked = Address::from(IpAddr::V6(bits.into())).masked(kept);
            let expected = bits & u128::MAX.checked_shl(128 - kept).unwrap_or(0);
            prop_assert_eq!(u128::from_be_bytes(masked.octets()), expected);
        }
    }
}
