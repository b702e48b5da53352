//! Lets the programs finish their edits of HTTP/2 connections before they stop seeing them.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use aya::maps::MapData;
use throttle_common::admission::layout::settings;

use crate::kernel::{Kernel, SharedArray, monotonic_ns};

const MAP: &str = "EDITING";
/// An edited segment that is lost comes again within this time, twice over.
const QUIET: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(3);
/// It ends by itself, in case whoever asked for it dies.
const PAUSE: Duration = Duration::from_secs(10);
/// Longer than a program runs.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Editing(SharedArray<settings::Editing>);

impl Editing {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        kernel.shared_array(MAP).map(Self)
    }

    /// Of any version's maps; `None` if that version made no edits.
    pub fn pinned_in(maps_dir: &Path) -> Option<Self> {
        let map = MapData::from_pin(maps_dir.join(MAP)).ok()?;
        SharedArray::new(&map).map(Self).ok()
    }

    /// Has no more calls diverted, and waits until the edits for those that were are over.
    pub fn pause(&self) {
        let (editing, began_ns) = (&self.0[0], monotonic_ns());
        (editing.paused_until_ns).store(began_ns + PAUSE.as_nanos() as u64);
        let since = |time_ns: u64| Duration::from_nanos(monotonic_ns().saturating_sub(time_ns));
        sleep(POLL_INTERVAL);
        while since(editing.latest_ns.load()) < QUIET && since(began_ns) < MAX_WAIT {
            sleep(POLL_INTERVAL);
        }
    }

    pub fn resume(&self) {
        self.0[0].paused_until_ns.store(0);
    }
}
