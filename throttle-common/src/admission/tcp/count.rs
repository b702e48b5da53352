//! A count of those who use an entry of a hash map, of whom the last removes it.
//!
//! The kernel gives a removed entry's memory to the next insertion at once, while another CPU may
//! have just looked it up. So the count shares its word with a tag of the key, and rises only by a
//! compare-and-swap that finds both the tag and a count above zero.

use crate::admission::layout::flow::COUNT_MASK;
use crate::atomic::Word;
use crate::hash::SPREAD;

/// A try fails only if another CPU has changed the count meanwhile.
const TRIES: u32 = 4;

/// The word of a new entry, with a count of 1. `digest` stands for its key.
#[inline(always)]
pub fn first(digest: u64) -> u64 {
    digest.wrapping_mul(SPREAD) & !COUNT_MASK | 1
}

#[inline(always)]
pub fn value(word: &Word) -> u64 {
    word.load() & COUNT_MASK
}

/// The new count; `None` if the entry is gone, or is another key's.
#[inline(always)]
pub fn raise(word: &Word, digest: u64) -> Option<u64> {
    let mut old = word.load();
    for _ in 0..TRIES {
        if old.wrapping_sub(first(digest)) >= COUNT_MASK - 1 {
            return None;
        }
        match word.compare_exchange(old, old + 1) {
            Ok(_) => return Some((old + 1) & COUNT_MASK),
            Err(found) => old = found,
        }
    }
    None
}

/// True if the caller was the last, and is to remove the entry.
#[inline(always)]
pub fn lower(word: &Word) -> bool {
    word.sub(1) & COUNT_MASK == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_is_gone_or_reused_cannot_be_taken() {
        let word = Word::new(first(7));
        assert_eq!(raise(&word, 7), Some(2));
        assert_eq!([lower(&word), lower(&word)], [false, true]);
        assert_eq!(raise(&word, 7), None);

        word.store(first(8));
        assert_eq!((raise(&word, 7), value(&word)), (None, 1));
    }
}
