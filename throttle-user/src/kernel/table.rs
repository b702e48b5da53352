//! A map that is reached through system calls, one entry or one batch at a time.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, ensure};
use aya::maps::{MapData, MapType};
use bytemuck::Pod;

use super::sys::{self, bpf};

/// Entries per call when reading: enough to make the calls' cost vanish, small enough to hold
/// no lock of the packet path for long.
const BATCH: usize = 1024;

#[repr(C)]
struct ElementAttr {
    map_fd: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
#[derive(Default)]
struct BatchAttr {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
}

/// A hash map, prefix trie or array. Read a `Word` in a value as a `u64`.
pub struct Table<K, V> {
    map: MapData,
    entry: PhantomData<(K, V)>,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub(super) fn new(map: MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(
            matches!(
                info.map_type()?,
                MapType::Hash | MapType::LruHash | MapType::LpmTrie | MapType::Array
            ),
            "it does not hold one value for each key"
        );
        let found = (info.key_size() as usize, info.value_size() as usize);
        let wanted = (size_of::<K>(), size_of::<V>());
        ensure!(
            found == wanted,
            "its keys and values have {found:?} bytes, not {wanted:?}"
        );
        Ok(Self {
            map,
            entry: PhantomData,
        })
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        Ok(self
            .on_element(sys::MAP_LOOKUP_ELEM, key, Some(&mut value))?
            .then_some(value))
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.on_element(sys::MAP_UPDATE_ELEM, key, Some(&mut { *value }))
            .map(drop)
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &K) -> io::Result<bool> {
        self.on_element(sys::MAP_DELETE_ELEM, key, None)
    }

    /// Inserts `keys[i]` with `values[i]`, in one call. A failure leaves the earlier ones in.
    pub fn insert_all(&self, keys: &[K], values: &[V]) -> io::Result<()> {
        assert_eq!(keys.len(), values.len());
        let mut attr = BatchAttr {
            keys: keys.as_ptr() as u64,
            values: values.as_ptr() as u64,
            count: keys.len() as u32,
            map_fd: self.fd(),
            ..BatchAttr::default()
        };
        // SAFETY: both slices hold `count` elements of the sizes that `new` checked.
        unsafe { bpf(sys::MAP_UPDATE_BATCH, &mut attr) }.map(drop)
    }

    /// Visits every entry, in constant memory. Entries that change meanwhile may be missed.
    pub fn for_each(&self, mut visit: impl FnMut(K, V)) -> io::Result<()> {
        let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![V::zeroed(); BATCH]);
        // The position is a bucket's number in a hash map, and a key elsewhere.
        let mut position = vec![0u8; size_of::<K>().max(size_of::<u32>())];
        let mut attr = BatchAttr {
            out_batch: position.as_mut_ptr() as u64,
            map_fd: self.fd(),
            ..BatchAttr::default()
        };
        loop {
            attr.keys = keys.as_mut_ptr() as u64;
            attr.values = values.as_mut_ptr() as u64;
            attr.count = BATCH as u32;
            // SAFETY: the vectors hold `count` elements of the sizes that `new` checked, and
            // `position` has room for either kind of position.
            let more = found(unsafe { bpf(sys::MAP_LOOKUP_BATCH, &mut attr) })?;
            for (key, value) in keys.iter().zip(&values).take(attr.count as usize) {
                visit(*key, *value);
            }
            if !more {
                return Ok(());
            }
            attr.in_batch = attr.out_batch;
        }
    }

    pub fn entries(&self) -> io::Result<Vec<(K, V)>> {
        let mut entries = Vec::new();
        self.for_each(|key, value| entries.push((key, value)))?;
        Ok(entries)
    }

    fn on_element(&self, command: u32, key: &K, value: Option<&mut V>) -> io::Result<bool> {
        let mut attr = ElementAttr {
            map_fd: self.fd(),
            padding: 0,
            key: &raw const *key as u64,
            value: value.map_or(0, |value| &raw mut *value as u64),
        };
        // SAFETY: key and value have the sizes that `new` checked.
        found(unsafe { bpf(command, &mut attr) })
    }

    fn fd(&self) -> u32 {
        self.map.fd().as_fd().as_raw_fd() as u32
    }
}

fn found(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        other => other.map(|_| true),
    }
}
