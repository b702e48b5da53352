//! The counts of the sources that send the most.

use anyhow::Result;
use throttle_common::atomic::Word;
use throttle_common::gate::talkers::{ENTRIES, LANES, Talker, tag_mask};

use crate::kernel::{Kernel, SharedArray};

pub struct Talkers {
    tags: SharedArray<Word>,
    entries: SharedArray<Talker>,
}

impl Talkers {
    pub(super) fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            tags: kernel.shared_array("GATE_TAGS")?,
            entries: kernel.shared_array("GATE_TALKERS")?,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Talker> {
        self.taken().map(|index| &self.entries[index as usize])
    }

    /// Frees the entries that `is_stale` picks. One whose set changes meanwhile is left.
    pub fn forget(&self, is_stale: impl Fn(&Talker) -> bool) {
        for index in self.taken() {
            let word = self.tags_of(index);
            let tags = word.load();
            if is_stale(&self.entries[index as usize]) {
                word.compare_exchange(tags, tags & !tag_mask(index)).ok();
            }
        }
    }

    fn taken(&self) -> impl Iterator<Item = u32> {
        (0..ENTRIES).filter(|&index| self.tags_of(index).load() & tag_mask(index) != 0)
    }

    fn tags_of(&self, index: u32) -> &Word {
        &self.tags[(index / LANES) as usize]
    }
}
