//! Keeps the run-time changes on disk, at a cost that does not grow with their number.
//!
//! `changes.json` holds them all. While there are many, a save only appends what differs to
//! `changes.journal`, and the file is written anew once the changes pause. Meanwhile
//! `changes.journal.end` says how far the journal goes, so that a loss of whole lines shows too.

use std::cmp::Reverse;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Changes, Displacement, Numbered, differences};
use crate::api::RecordedChange;
use crate::store::versioned;

const FILE_NAME: &str = "changes.json";
const FORMAT_VERSION: u32 = 1;
const JOURNAL_NAME: &str = "changes.journal";
const END_NAME: &str = "changes.journal.end";
/// Fewer changes take no longer to write than the disk takes to sync them.
const LEAST_JOURNALED: usize = 128;
/// Bounds the time to replay, and leaves each edit a thousandth of the cost of a whole file.
const MOST_EDITS: usize = 1024;
/// Longer than the gaps in a burst of blocks from a script.
const PAUSE: Duration = Duration::from_secs(5);

/// One line of the journal.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    follows: Position,
    last_id: u64,
    list: Splice<RecordedChange>,
    displacements: Splice<Arc<Displacement>>,
}

/// The last id, and how many displacements and changes there are. It never recurs: whatever takes
/// no new id lowers the second or the third. So no edit is applied to a file that has it already.
type Position = (u64, usize, usize);

fn is_before(a: Position, b: Position) -> bool {
    let age =
        |(last_id, displacements, changes): Position| (last_id, Reverse((displacements, changes)));
    age(a) < age(b)
}

#[derive(Serialize, Deserialize)]
struct Splice<T> {
    removed: Vec<u64>,
    added: Vec<T>,
}

/// The one writer of a state directory's changes.
pub struct Writer {
    state_dir: PathBuf,
    /// What is on disk. None before the first save, and after a failure.
    saved: Option<Arc<Changes>>,
    /// With the file that says where it ends.
    journal: Option<[File; 2]>,
    edits: usize,
    last_edit: Instant,
}

impl Changes {
    /// With a warning if the latest are lost.
    pub fn load(state_dir: &Path) -> Result<(Self, Option<String>)> {
        let Some(mut changes) =
            versioned::read::<Self>(&state_dir.join(FILE_NAME), FORMAT_VERSION)?
        else {
            return Ok((Self::default(), None));
        };
        let path = state_dir.join(JOURNAL_NAME);
        let (journal, mut is_cut) = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => (Vec::new(), false),
            read => {
                let journal = read.with_context(|| format!("cannot read {}", path.display()))?;
                let is_cut = !journal.ends_with(b"\n");
                (journal, is_cut)
            }
        };
        let lines = journal.split_inclusive(|byte| *byte == b'\n');
        for line in lines.filter(|line| line.ends_with(b"\n")) {
            let edit: Edit = serde_json::from_slice(line).with_context(|| {
                format!(
                    "{} is damaged; move it away to start without the latest changes",
                    path.display()
                )
            })?;
            if edit.follows != changes.position() {
                is_cut = is_before(changes.position(), edit.follows);
                break;
            }
            changes.last_id = edit.last_id;
            edit.list.apply(&mut changes.list);
            edit.displacements.apply(&mut changes.displacements);
        }
        let end = fs::read(state_dir.join(END_NAME)).unwrap_or_default();
        is_cut |= serde_json::from_slice(&end).is_ok_and(|end| is_before(changes.position(), end));
        let warning = is_cut.then(|| {
            format!(
                "{} was cut short, so what was changed or undone after change {} may be lost; \
                 check `throttle changes`",
                path.display(),
                changes.last_id
            )
        });
        Ok((changes, warning))
    }

    fn position(&self) -> Position {
        (self.last_id, self.displacements.len(), self.list.len())
    }
}

impl<T: Numbered + Clone> Splice<T> {
    fn between(old: &[T], new: &[T]) -> Self {
        let (removed, added) = differences(old, new);
        Self {
            removed: removed.into_iter().map(T::id).collect(),
            added: added.into_iter().cloned().collect(),
        }
    }

    fn apply(self, items: &mut Vec<T>) {
        items.retain(|item| self.removed.binary_search(&item.id()).is_err());
        items.extend(self.added);
        items.sort_by_key(T::id);
    }
}

impl Writer {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            saved: None,
            journal: None,
            edits: [JOURNAL_NAME, END_NAME]
                .iter()
                .any(|it| state_dir.join(it).exists())
                .into(),
            last_edit: Instant::now(),
        }
    }

    /// Once this returns, `changes` survive a loss of power.
    pub fn save(&mut self, changes: &Arc<Changes>) -> Result<()> {
        let may_append = changes.list.len() >= LEAST_JOURNALED && self.edits < MOST_EDITS;
        match self.saved.take() {
            Some(saved) if may_append && self.append(&saved, changes).is_ok() => {
                self.saved = Some(Arc::clone(changes));
                Ok(())
            }
            _ => self.save_whole(changes),
        }
    }

    /// Leaves them all in `changes.json`, which is all that older versions read.
    pub fn save_whole(&mut self, changes: &Arc<Changes>) -> Result<()> {
        (self.saved, self.journal) = (None, None);
        versioned::write(&self.state_dir.join(FILE_NAME), FORMAT_VERSION, changes)?;
        // One that stays behind follows another position, and so is ignored.
        for name in [END_NAME, JOURNAL_NAME] {
            fs::remove_file(self.state_dir.join(name)).ok();
        }
        (self.saved, self.edits) = (Some(Arc::clone(changes)), 0);
        Ok(())
    }

    pub fn has_journal(&self) -> bool {
        self.edits > 0
    }

    /// Whether it is time to fold the journal into the file.
    pub fn has_idle_journal(&self) -> bool {
        self.has_journal() && self.last_edit.elapsed() >= PAUSE
    }

    fn append(&mut self, old: &Changes, new: &Changes) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Edit {
            follows: old.position(),
            last_id: new.last_id,
            list: Splice::between(&old.list, &new.list),
            displacements: Splice::between(&old.displacements, &new.displacements),
        })?;
        line.push(b'\n');
        (self.edits, self.last_edit) = (self.edits + 1, Instant::now());
        let [journal, end] = if let Some(files) = &mut self.journal {
            files
        } else {
            let mut options = OpenOptions::new();
            options.write(true).create(true).truncate(true).mode(0o640);
            let open = |name| options.open(self.state_dir.join(name));
            let files = [open(JOURNAL_NAME)?, open(END_NAME)?];
            File::open(&self.state_dir)?.sync_all()?;
            self.journal.insert(files)
        };
        journal.write_all(&line)?;
        journal.sync_data()?;
        // Padded to cover the last one. It needs no sync: one that lags raises no false alarm.
        let position = format!("{:64}", serde_json::to_string(&new.position())?);
        end.write_all_at(position.as_bytes(), 0)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};
    use std::time::SystemTime;

    use jiff::Timestamp;

    use super::*;
    use crate::policy::Change;

    fn step(changes: &mut Changes, random: &mut fastrand::Rng) {
        let prefix = IpAddr::from(Ipv4Addr::from(random.u32(..400))).into();
        match (random.u8(..8), changes.latest()) {
            (0, Some(id)) => drop(changes.undo(id, SystemTime::UNIX_EPOCH)),
            (1, _) => drop(changes.unblock(prefix, Timestamp::UNIX_EPOCH, |_| Ok(random.bool()))),
            _ => drop(changes.add(
                Change::Block {
                    prefix,
                    expires: None,
                },
                Timestamp::UNIX_EPOCH,
            )),
        }
    }

    #[test]
    fn a_crash_at_any_point_leaves_exactly_what_was_saved() -> Result<()> {
        let (dir, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(15));
        let (mut changes, mut writer) = (Changes::default(), Writer::new(dir.path()));
        while changes.list.len() < 2 * LEAST_JOURNALED {
            step(&mut changes, &mut random);
        }
        let path = dir.path().join(JOURNAL_NAME);
        let mut longest = 0;
        for _ in 0..150 {
            step(&mut changes, &mut random);
            writer.save(&Arc::new(changes.clone()))?;
            longest = longest.max(writer.edits);
            let mut is_cut = false;
            match (random.u8(..30), fs::read(&path)) {
                // In the middle of the next line.
                (0, Ok(journal)) => {
                    fs::write(&path, [&journal, &journal[..20]].concat())?;
                    is_cut = true;
                    writer = Writer::new(dir.path());
                }
                // Between writing the file and removing the journal.
                (1, Ok(journal)) => {
                    writer.save_whole(&Arc::new(changes.clone()))?;
                    fs::write(&path, journal)?;
                    writer = Writer::new(dir.path());
                }
                _ => {}
            }
            let (loaded, warning) = Changes::load(dir.path())?;
            assert_eq!((&loaded, warning.is_some()), (&changes, is_cut));
        }
        assert!(longest > 10);
        Ok(())
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_or_lacks_a_line_or_is_gone_gives_a_warning() -> Result<()> {
        let (dir, mut random) = (tempfile::tempdir()?, fastrand::Rng::with_seed(15));
        let (mut changes, mut writer) = (Changes::default(), Writer::new(dir.path()));
        while changes.list.len() < 2 * LEAST_JOURNALED {
            step(&mut changes, &mut random);
        }
        for id in [3, 2, 1].map(|back| changes.list[changes.list.len() - back].id) {
            writer.save(&Arc::new(changes.clone()))?;
            changes.undo(id, SystemTime::UNIX_EPOCH)?;
        }
        let path = dir.path().join(JOURNAL_NAME);
        let warns = || Changes::load(dir.path()).unwrap().1.is_some();
        assert!(!warns());
        let whole = fs::read(&path)?;
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length])?;
            assert!(warns(), "{length}");
        }
        fs::remove_file(&path)?;
        assert!(warns());
        fs::remove_file(dir.path().join(END_NAME))?;
        fs::write(
            &path,
            whole
                .split_inclusive(|it| *it == b'\n')
                .next_back()
                .unwrap(),
        )?;
        assert!(warns());
        Ok(())
    }
}
