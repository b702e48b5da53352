//! Random values that are made with a set of maps, and last as long as it does.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use aya::maps::{Array, Map, MapData};

const PIN: &str = "IDENTITY";

/// The instance id, then the secret.
#[derive(Clone, Copy)]
pub(super) struct Identity([u64; 9]);

impl Identity {
    pub fn random() -> Result<Self> {
        let mut words = [0; 9];
        // In a static binary the `getrandom` crate waits on /dev/random, for ever on some VMs.
        File::open("/dev/urandom")?.read_exact(bytemuck::cast_slice_mut(&mut words))?;
        Ok(Self(words))
    }

    pub fn from_pin(maps_dir: &Path) -> Result<Self> {
        let map = Map::Array(MapData::from_pin(maps_dir.join(PIN))?);
        Ok(Self(Array::try_from(map)?.get(&0, 0)?))
    }

    pub fn pin(&self, maps_dir: &Path) -> Result<()> {
        let mut map = Array::<MapData, [u64; 9]>::create(1, 0)?;
        map.set(0, self.0, 0)?;
        Ok(map.pin(maps_dir.join(PIN))?)
    }

    pub fn instance(&self) -> u64 {
        self.0[0]
    }

    pub fn secret(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0[1..])
    }
}
