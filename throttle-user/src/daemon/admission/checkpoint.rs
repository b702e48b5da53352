//! What the next daemon needs to carry on with the pinned maps. It lies beside them, in the run
//! directory, and goes when they do.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pool::PoolState;
use crate::control::sharing::Levels;
use crate::store::{ids, versioned};

const LEARNED_FILE: &str = "learned.json";
const FORMAT: u32 = 2;

/// Kept by name, so it also serves after an upgrade that makes new maps.
#[derive(Default, Serialize, Deserialize)]
pub struct Learned {
    pub levels: Levels,
    pub pools: HashMap<Arc<str>, PoolState>,
}

pub struct Checkpoint {
    run_dir: PathBuf,
    /// Writing is a thread's job, so that no disk can delay a tick.
    writer: Option<(SyncSender<Learned>, JoinHandle<()>)>,
}

impl Checkpoint {
    pub fn open(run_dir: &Path) -> io::Result<Self> {
        let (sender, to_write) = mpsc::sync_channel(1);
        let path = run_dir.join(LEARNED_FILE);
        let thread = thread::Builder::new()
            .name("checkpoint".into())
            .spawn(move || {
                let mut was_failing = false;
                for learned in to_write {
                    let written = versioned::write(&path, FORMAT, &learned);
                    if let (Err(error), false) = (&written, was_failing) {
                        log::warn!("a restart would lose the learned limits: {error:#}");
                    }
                    was_failing = written.is_err();
                }
            })?;
        Ok(Self {
            run_dir: run_dir.to_owned(),
            writer: Some((sender, thread)),
        })
    }

    pub fn learned(&self) -> Learned {
        self.read(LEARNED_FILE)
    }

    /// Does nothing while an earlier write is still waiting.
    pub fn save_learned_soon(&self, learned: Learned) {
        if let Some((sender, _)) = &self.writer {
            sender.try_send(learned).ok();
        }
    }

    /// Waits for the write, which is the last.
    pub fn save_learned(&mut self, learned: Learned) {
        if let Some((sender, thread)) = self.writer.take() {
            sender.send(learned).ok();
            drop(sender);
            thread.join().ok();
        }
    }

    /// All of it can be made anew, so a file that cannot be read does not stop protection.
    fn read<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let content = versioned::read(&self.run_dir.join(name), FORMAT);
        let content = content.inspect_err(|error| {
            log::warn!("starting without {name}: {}", error.root_cause());
        });
        content.ok().flatten().unwrap_or_default()
    }
}

/// Removes the files, once the maps have gone.
pub fn forget(run_dir: &Path) {
    for name in [ids::FILE_NAME, LEARNED_FILE] {
        let path = run_dir.join(name);
        fs::remove_file(path.with_added_extension("new")).ok();
        fs::remove_file(path).ok();
    }
}
