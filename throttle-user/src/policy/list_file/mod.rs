//! Block and allow lists in the forms in which they are published.

mod contents;
mod feeds;
mod line;
mod table;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::draft::ListFile;
use super::limits::MAX_FILE_PREFIXES;
use super::read::Mistake;
use super::{Error, ListFiles, Verdict};

/// The prefixes of some files, and what tells whether those have changed since.
#[derive(Clone, Default)]
pub(super) struct Loaded {
    pub prefixes: Arc<ListFiles>,
    pub warnings: Vec<String>,
    versions: Vec<Version>,
}

#[derive(Clone, PartialEq, Eq)]
struct Version {
    path: PathBuf,
    verdict: Verdict,
    inode: u64,
    size: u64,
    /// Unlike the time of modification, no download tool can set this back.
    changed_at: (i64, i64),
}

impl Loaded {
    /// Reads `files`, unless they are what `self` was read from.
    pub fn refresh(&self, files: &[ListFile]) -> Result<Self, Mistake> {
        let blame = |file: &ListFile, error| Mistake {
            at: file.named_at,
            error,
        };
        let versions = files
            .iter()
            .map(|file| version(file).map_err(|error| blame(file, error)))
            .collect::<Result<Vec<_>, _>>()?;
        if versions == self.versions {
            return Ok(self.clone());
        }
        let (mut lists, mut warnings) = (ListFiles::default(), Vec::new());
        for file in files {
            let list = if file.verdict == Verdict::Block {
                &mut lists.block
            } else {
                &mut lists.allow
            };
            contents::read(&file.path, list, &mut warnings).map_err(|error| blame(file, error))?;
            list.sort_unstable();
            list.dedup();
            if lists.block.len() + lists.allow.len() > MAX_FILE_PREFIXES {
                return Err(blame(file, too_many().within(file.path.display())));
            }
        }
        lists
            .block
            .retain(|prefix| lists.allow.binary_search(prefix).is_err());
        lists.block.shrink_to_fit();
        lists.allow.shrink_to_fit();
        let prefixes = if lists == *self.prefixes {
            self.prefixes.clone()
        } else {
            lists.into()
        };
        Ok(Self {
            prefixes,
            warnings,
            versions,
        })
    }
}

fn version(file: &ListFile) -> Result<Version, Error> {
    match file.path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(Version {
            path: file.path.clone(),
            verdict: file.verdict,
            inode: metadata.ino(),
            size: metadata.size(),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
        }),
        // Opening a pipe would hold up a reload for as long as nothing writes to it.
        Ok(_) => Err(Error::new("it is not a regular file")),
        Err(error) => Err(Error::new(format!("cannot read it: {error}"))),
    }
    .map_err(|error| error.within(file.path.display()))
}

fn too_many() -> Error {
    Error::new(format!(
        "the list files hold too many prefixes; the most is {MAX_FILE_PREFIXES}"
    ))
}
