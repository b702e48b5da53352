//! The embedded object: creating its maps, or finding them pinned.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader};

use super::identity::Identity;
use super::{pins, support};

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/throttle.o");

/// Names the layout of the maps. aya would reuse a pin of any shape, so pins are looked up only
/// under this name.
pub(super) fn layout() -> &'static str {
    &include_str!("../../bpf/inputs.sha256")[..16]
}

/// Creates every map that is not pinned in `maps_dir`. No program is verified yet.
pub(super) fn load(maps_dir: Option<&Path>, is_tracing: bool) -> Result<Ebpf> {
    support::require_one_packet_at_a_time()?;
    let pinned = maps_dir.map(pins::entries).transpose()?.unwrap_or_default();
    let mut loader = EbpfLoader::new();
    // No program needs the kernel's own types to be relocated.
    loader.btf(None);
    // The verifier skips log lines that are off, which are most of its work otherwise.
    let log_level = u8::from(is_tracing) * aya_log::Level::Info as u8;
    loader.override_global(aya_log::LEVEL, &log_level, true);
    for (name, path) in &pinned {
        loader.map_pin_path(name, path.as_path());
    }
    (loader.load(OBJECT).map_err(support::explain)).context("cannot create the maps")
}

/// Pins under a temporary name and then renames, so that a crash leaves a whole set or none.
pub(super) fn pin_maps(ebpf: &Ebpf, identity: &Identity, maps_dir: &Path) -> Result<()> {
    let unfinished = maps_dir.with_file_name("unfinished");
    if unfinished.exists() {
        fs::remove_dir_all(&unfinished)?;
    }
    fs::create_dir_all(&unfinished)?;
    // Constants and the log belong to one load of the programs.
    for (name, map) in ebpf
        .maps()
        .filter(|(name, _)| !name.starts_with('.') && *name != "AYA_LOGS")
    {
        map.pin(unfinished.join(name))?;
    }
    identity.pin(&unfinished)?;
    Ok(fs::rename(unfinished, maps_dir)?)
}
