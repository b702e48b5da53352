//! Compares sequence numbers, which wrap.

/// How far an acknowledgment may lag an earlier one, when packets are reordered.
pub const REORDERING_BYTES: u32 = 1 << 16;
/// The most that is in flight: 10 Gbit/s over 50 ms.
pub const WINDOW_BYTES: u32 = 1 << 26;

#[inline(always)]
pub fn is_after(number: u32, other: u32) -> bool {
    number.wrapping_sub(other) as i32 > 0
}

/// Whether `number` lies from `low` to `high`, both included.
#[inline(always)]
pub fn is_within(number: u32, low: u32, high: u32) -> bool {
    number.wrapping_sub(low) <= high.wrapping_sub(low)
}

/// Whether two sequence numbers could be in one window.
#[inline(always)]
pub fn is_near(number: u32, other: u32) -> bool {
    number.wrapping_sub(other).wrapping_add(WINDOW_BYTES) <= 2 * WINDOW_BYTES
}
