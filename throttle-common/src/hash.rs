//! A keyed hash, so that a sender cannot choose addresses that share a bucket.

use bytemuck::{Pod, Zeroable};

/// 2⁶⁴ over the golden ratio: an odd multiplier whose bits have no pattern.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A secret of random words, made once per set of maps.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Key(pub [u64; 4]);

impl Key {
    /// Hashes 128 bits; any part of the result may serve as an index.
    ///
    /// The first step is pair-multiply-shift, which is universal: no two inputs collide for more
    /// than a 2⁻³² part of all keys. The second is a bijection that spreads its high bits.
    #[inline(always)]
    pub fn hash(&self, a: u64, b: u64) -> u64 {
        let pair = |word: u64, low_key: u64, high_key: u64| {
            let low = low_key.wrapping_add(u64::from(word as u32));
            low.wrapping_mul(high_key.wrapping_add(word >> 32))
        };
        let sum = pair(a, self.0[0], self.0[1]).wrapping_add(pair(b, self.0[2], self.0[3]));
        let spread = (sum ^ (sum >> 32)).wrapping_mul(SPREAD);
        spread ^ (spread >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_in_any_part_of_the_input_fills_buckets_evenly() {
        let key = Key([1, 2, 3, 4].map(|n: u64| SPREAD.wrapping_mul(n).rotate_left(17) ^ SPREAD));
        for shift in [0, 16, 32, 48] {
            for in_first_word in [true, false] {
                let mut buckets = [0u32; 256];
                for count in 0..65_536u64 {
                    let (a, b) = if in_first_word {
                        (count << shift, 0)
                    } else {
                        (0, count << shift)
                    };
                    buckets[key.hash(a, b) as usize % 256] += 1;
                }
                // 256 are expected in each, with a standard deviation of 16.
                assert!(
                    buckets.iter().all(|count| (170..342).contains(count)),
                    "shift {shift}"
                );
            }
        }
    }
}
