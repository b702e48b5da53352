//! Block and allow lists in the forms in which they are published.
//!
//! Others write these files, so a fault in one never fails a merge, and never lifts a block.

mod contents;
mod feeds;
mod last_good;
mod line;
mod meaning;
mod name;
mod packed;
mod table;
mod width;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use self::contents::{Contents, Fault};
pub use self::last_good::LastGood;
use super::draft::ListFile;
use super::error::Mistake;
use super::limits::MAX_FILE_PREFIXES;
use super::{Error, ListFault, ListFiles, Verdict};
use crate::text::printable;

/// Some files as they were last read, and the prefixes that are in force for them.
#[derive(Clone, Default)]
pub(super) struct Loaded {
    pub prefixes: Arc<ListFiles>,
    sources: Arc<[Source]>,
}

#[derive(Clone)]
struct Source {
    file: ListFile,
    /// None if it could not be read, so that the next reload tries again.
    stamp: Option<Stamp>,
    contents: Contents,
    in_force: Option<LastGood>,
    /// Why `in_force` is not `contents`.
    fault: Option<Fault>,
}

/// Tells whether a file has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    /// Unlike the time of modification, no download tool can set this back.
    changed_at: (i64, i64),
}

impl Loaded {
    /// Reads those of `files` that have changed.
    pub fn refresh(&self, files: &[ListFile]) -> Self {
        let sources: Vec<_> = (files.iter())
            .map(|file| Source::read(file, self.source(file)))
            .collect();
        let is_same = |(new, old): (&Source, &Source)| {
            new.file == old.file && new.stamp.is_some() && new.stamp == old.stamp
        };
        if sources.len() == self.sources.len() && sources.iter().zip(&*self.sources).all(is_same) {
            return self.clone();
        }
        self.settle(&sources)
    }

    /// As if the `stored` versions had been in force when the files were read.
    pub fn over(&self, stored: impl Fn(&Path, Verdict) -> Option<LastGood>) -> Self {
        let restored = self.sources.iter().map(|source| Source {
            in_force: stored(&source.file.path, source.file.verdict),
            ..source.clone()
        });
        self.settle(&restored.collect::<Vec<_>>())
    }

    pub fn last_good(&self) -> impl Iterator<Item = (&Path, Verdict, Option<&LastGood>)> {
        (self.sources.iter()).map(|it| (&*it.file.path, it.file.verdict, it.in_force.as_ref()))
    }

    pub fn faults(&self) -> Vec<ListFault> {
        self.sources.iter().filter_map(Source::report).collect()
    }

    /// Of the files that `known` does not have.
    pub fn first_mistake(&self, known: &Self) -> Option<Mistake> {
        let mut new = (self.sources.iter()).filter(|it| known.source(&it.file).is_none());
        new.find_map(|source| {
            let fault = source.fault.as_ref().filter(|it| !it.is_empty)?;
            Some(Mistake {
                at: source.file.named_at,
                error: source.placed(fault),
            })
        })
    }

    fn source(&self, file: &ListFile) -> Option<&Source> {
        (self.sources.iter())
            .find(|it| it.file.path == file.path && it.file.verdict == file.verdict)
    }

    /// Puts the contents of each source in force, as far as they are sound and fit.
    fn settle(&self, earlier: &[Source]) -> Self {
        let mut sources = earlier.to_vec();
        for source in &mut sources {
            (source.in_force, source.fault) =
                LastGood::after(source.in_force.as_ref(), &source.contents);
        }
        let lists = loop {
            if let Some(lists) = union(&sources) {
                break lists;
            }
            // The file that grew most is held back. Only stored versions can be too many by themselves.
            let (source, earlier) = (sources.iter_mut().zip(earlier))
                .max_by_key(|(new, old)| (new.count().saturating_sub(old.count()), new.count()))
                .expect("too many prefixes come from some file");
            let has_grown = source.count() > earlier.count();
            source.in_force = earlier.in_force.clone().filter(|_| has_grown);
            source.fault = Some(Fault::too_many());
        };
        let is_same = lists == *self.prefixes;
        Self {
            prefixes: if is_same {
                self.prefixes.clone()
            } else {
                lists.into()
            },
            sources: sources.into(),
        }
    }
}

/// `None` if they are too many.
fn union(sources: &[Source]) -> Option<ListFiles> {
    let mut lists = ListFiles::default();
    for source in sources {
        let list = match source.file.verdict {
            Verdict::Block => &mut lists.block,
            Verdict::Allow | Verdict::Unlisted => &mut lists.allow,
        };
        list.extend(source.in_force.iter().flat_map(|it| it.prefixes.iter()));
        // This sort merges runs that are in order already.
        list.sort();
        list.dedup();
        if lists.block.len() + lists.allow.len() > MAX_FILE_PREFIXES {
            return None;
        }
    }
    (lists.block).retain(|prefix| lists.allow.binary_search(prefix).is_err());
    lists.block.shrink_to_fit();
    lists.allow.shrink_to_fit();
    Some(lists)
}

impl Source {
    /// With what was in force before, until [`Loaded::settle`].
    fn read(file: &ListFile, earlier: Option<&Self>) -> Self {
        let read = Stamp::of(&file.path)
            .map_err(Fault::from)
            .and_then(|stamp| {
                let contents = match earlier.filter(|it| it.stamp == Some(stamp)) {
                    Some(unchanged) => unchanged.contents.clone(),
                    None => contents::read(&file.path, file.verdict)?,
                };
                Ok((Some(stamp), contents))
            });
        let (stamp, contents) = read.unwrap_or_else(|fault| {
            let fault = Some(fault);
            (
                None,
                Contents {
                    fault,
                    ..Contents::default()
                },
            )
        });
        Self {
            file: file.clone(),
            stamp,
            contents,
            in_force: earlier.and_then(|it| it.in_force.clone()),
            fault: None,
        }
    }

    fn count(&self) -> usize {
        self.in_force.as_ref().map_or(0, |it| it.prefixes.count())
    }

    fn placed(&self, fault: &Fault) -> Error {
        let (name, cause) = (self.file.path.display(), fault.cause.clone());
        match fault.place {
            Some((line, column)) => cause.within(format!("{name}:{line}:{column}")),
            None => cause.within(name),
        }
    }

    fn report(&self) -> Option<ListFault> {
        let fault = self.fault.as_ref()?;
        let instead = match &self.in_force {
            Some(it) if it.was_sound => format!(
                "Its last good version stays in force (prefixes: {})",
                self.count()
            ),
            Some(_) => format!("Its good lines are in force (prefixes: {})", self.count()),
            None => "Nothing of it is in force".to_owned(),
        };
        Some(ListFault {
            file: printable(&self.file.path.display().to_string()).into_owned(),
            line: fault.place.map(|(line, _)| line),
            message: format!("{}. {instead}", self.placed(fault)),
        })
    }
}

impl Stamp {
    fn of(path: &Path) -> Result<Self, Error> {
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Self {
                inode: metadata.ino(),
                size: metadata.size(),
                changed_at: (metadata.ctime(), metadata.ctime_nsec()),
            }),
            // Opening a pipe would hold up a reload for as long as nothing writes to it.
            Ok(_) => Err(Error::new("it is not a regular file")),
            Err(error) => Err(Error::new(format!("cannot read it: {error}"))),
        }
    }
}
