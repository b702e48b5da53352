//! The exact count of each source's open connections.

use crate::address::Address;
use crate::admission::kernel::Maps;

/// Marks an entry that is about to be removed, so that nobody counts in it.
const RETIRED: u64 = 1 << 63;
/// A removal on another CPU takes about as long as one try.
const TRIES: u32 = 4;

#[inline(always)]
pub fn peek(maps: &impl Maps, source: &Address) -> u64 {
    maps.connections(source)
        .map_or(0, |count| count.load() & !RETIRED)
}

/// Counts one more, and returns the new count; 0 if the table is full.
#[inline(never)]
pub fn take(maps: &impl Maps, source: &Address) -> u64 {
    for _ in 0..TRIES {
        let Some(count) = maps.connections(source) else {
            maps.insert_connections(source);
            continue;
        };
        let before = count.add(1);
        if before & RETIRED == 0 {
            return before + 1;
        }
    }
    0
}

#[inline(never)]
pub fn give_back(maps: &impl Maps, source: &Address) {
    if let Some(count) = maps.connections(source)
        && count.sub(1) == 1
        && count.compare_exchange(0, RETIRED).is_ok()
    {
        maps.remove_connections(source);
    }
}
