//! The ranges of the list files, each version in a map of its own size.

use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Array, ArrayOfMaps, IterableMap, MapData};
use throttle_common::gate::ranges::{FILE_SLOTS, FileIndex};
use throttle_common::gate::{Rules, feature};

use crate::kernel::{Kernel, SharedArray};
use crate::policy::tables::gate::Ranges;
use crate::policy::{ListFiles, Lists, Spared};

const BPF_F_MMAPABLE: u32 = 1 << 10;
/// Lets it differ in length from the map that the programs were verified with.
const BPF_F_INNER_MAP: u32 = 1 << 12;

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    /// Filled by an earlier daemon.
    Adopted,
    Filled {
        files: Arc<ListFiles>,
        spared: Vec<Spared>,
        allow_wins: bool,
        index: FileIndex,
    },
}

pub(super) struct Files {
    maps: ArrayOfMaps<MapData, Array<MapData, u64>>,
    slots: [Slot; FILE_SLOTS as usize],
}

impl Files {
    pub fn open(kernel: &Kernel, in_force: &Rules) -> Result<Self> {
        let mut slots = <[Slot; FILE_SLOTS as usize]>::default();
        if in_force.has(feature::LIST_FILES) {
            slots[in_force.files.slot as usize] = Slot::Adopted;
        }
        let maps = kernel.map("GATE_FILES")?.try_into()?;
        Ok(Self { maps, slots })
    }

    /// Loads the files beside the slot in force, unless that holds them.
    pub fn stage(&mut self, lists: &Lists, in_force: u64) -> Result<FileIndex> {
        if let Slot::Filled {
            files,
            spared,
            allow_wins,
            index,
        } = &self.slots[in_force as usize]
            && Arc::ptr_eq(files, &lists.files)
            && *spared == lists.spared
            && *allow_wins == lists.allow_wins
        {
            return Ok(*index);
        }
        let slot = (in_force + 1) % u64::from(FILE_SLOTS);
        if *lists.files == ListFiles::default() {
            return Ok(FileIndex {
                slot,
                ..FileIndex::default()
            });
        }
        let Ranges { words, index } = Ranges::flatten(lists);
        let index = FileIndex { slot, ..index };
        self.fill(slot, &words)?;
        self.slots[slot as usize] = Slot::Filled {
            files: Arc::clone(&lists.files),
            spared: lists.spared.clone(),
            allow_wins: lists.allow_wins,
            index,
        };
        Ok(index)
    }

    pub fn release_all_but(&mut self, in_force: u64) -> Result<()> {
        let spare = (in_force + 1) % u64::from(FILE_SLOTS);
        match std::mem::take(&mut self.slots[spare as usize]) {
            Slot::Empty => Ok(()),
            Slot::Adopted | Slot::Filled { .. } => self.fill(spare, &[0]),
        }
    }

    fn fill(&mut self, slot: u64, words: &[u64]) -> Result<()> {
        let map = Array::create(words.len() as u32, BPF_F_MMAPABLE | BPF_F_INNER_MAP)?;
        let mut memory = SharedArray::new(map.map())?;
        for (index, word) in words.iter().enumerate() {
            memory.set(index, *word);
        }
        Ok(self.maps.set(slot as u32, &map, 0)?)
    }
}
