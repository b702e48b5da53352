//! An array map, read and written in place.

use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::slice;

use anyhow::{Result, ensure};
use aya::maps::{MapData, MapType};
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};

/// A `BPF_F_MMAPABLE` array as a slice.
///
/// `T` must be made of integers and `Word`s alone, and whatever the programs write must be a
/// `Word`.
pub struct SharedArray<T> {
    memory: MmapRaw,
    element: PhantomData<T>,
}

impl<T: Zeroable> SharedArray<T> {
    pub(super) fn new(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(info.map_type()? == MapType::Array, "it is not an array");
        let size = size_of::<T>();
        ensure!(
            info.value_size() as usize == size,
            "its values have {} bytes, not {size}",
            info.value_size()
        );
        // The kernel spaces elements by multiples of 8 bytes.
        ensure!(
            size.is_multiple_of(8),
            "the size of its values is not a multiple of 8"
        );
        let memory = MmapOptions::new()
            .len(size * info.max_entries() as usize)
            .map_raw(map.fd().as_fd().as_raw_fd())?;
        Ok(Self {
            memory,
            element: PhantomData,
        })
    }

    /// Overwrites an element that only the daemon writes. A program may see it half written, so
    /// use it on the spare generation of a table.
    pub fn set(&mut self, index: usize, value: T) {
        assert!(index < self.len(), "index {index} is outside the map");
        // SAFETY: in bounds by the assertion, aligned since the mapping starts on a page, and
        // `&mut self` rules out references through this mapping.
        unsafe {
            self.memory
                .as_mut_ptr()
                .cast::<T>()
                .add(index)
                .write_volatile(value);
        }
    }
}

impl<T> Deref for SharedArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `new` checked the element size, the mapping starts on a page and lives as long
        // as `self`, and every bit pattern is a valid `T`.
        unsafe {
            slice::from_raw_parts(
                self.memory.as_ptr().cast(),
                self.memory.len() / size_of::<T>(),
            )
        }
    }
}
