//! Block and allow lists in the forms in which they are published.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::document::read_text;
use super::draft::ListFile;
use super::error::quoted;
use super::limits::{MAX_FILE_PREFIXES, MAX_LIST_FILE_BYTES};
use super::read::Mistake;
use super::{Error, ListFiles, Verdict, parse};

/// Published lists overlap, so repeats may take the count this far before they are removed.
const MAX_WITH_REPEATS: usize = 4 * MAX_FILE_PREFIXES;

/// The prefixes of some files, and what tells whether those have changed since.
#[derive(Clone, Default)]
pub(super) struct Loaded {
    pub prefixes: Arc<ListFiles>,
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
        let mut lists = ListFiles::default();
        for file in files {
            let list = if file.verdict == Verdict::Block {
                &mut lists.block
            } else {
                &mut lists.allow
            };
            read(&file.path, list).map_err(|error| blame(file, error))?;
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
        Ok(Self { prefixes, versions })
    }

    pub fn empty_files(&self) -> Vec<PathBuf> {
        let empty = self.versions.iter().filter(|it| it.size == 0);
        empty.map(|it| it.path.clone()).collect()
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

fn read(path: &Path, list: &mut Vec<IpNet>) -> Result<(), Error> {
    let bytes =
        read_text(path, MAX_LIST_FILE_BYTES).map_err(|error| error.within(path.display()))?;
    // Comments come in any encoding, and prefixes are ASCII in all of them.
    let text = String::from_utf8_lossy(&bytes);
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let entry = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        read_entry(entry, list).map_err(|error| {
            let column = line.chars().count() - entry.chars().count() + 1;
            error.within(format!("{}:{number}:{column}", path.display()))
        })?;
    }
    Ok(())
}

/// A prefix, an address or a range, and then perhaps a comment or further columns.
fn read_entry(line: &str, list: &mut Vec<IpNet>) -> Result<(), Error> {
    if line.starts_with(';') || line.starts_with("//") {
        return Ok(());
    }
    let uncommented = line.split('#').next().unwrap_or_default();
    let mut fields = uncommented
        .split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '\''))
        .filter(|field| !field.is_empty())
        .peekable();
    let Some(first) = fields.next() else {
        return Ok(());
    };
    if fields.next_if_eq(&"-").is_some()
        && fields.peek().is_some_and(|end| parse::address(end).is_ok())
    {
        list.extend(range(first, fields.next().unwrap_or_default())?);
    } else if let Some((start, end)) = first
        .split_once('-')
        .filter(|(start, _)| parse::address(start).is_ok())
    {
        list.extend(range(start, end)?);
    } else {
        let advice = |error| Error::new(format!("{error}, or put # before the line"));
        list.push(parse::prefix(first).map_err(advice)?);
    }
    // It could be a second entry, a netmask or the end of a range.
    let looks_like_more = |field: &&str| {
        field.starts_with(['/', '-']) && !matches!(*field, "//" | "-" | "--")
            || field.contains(['.', ':']) && parse::prefix(field).is_ok()
    };
    if let Some(more) = fields.next().filter(looks_like_more) {
        let advice = "write one entry on each line, like 192.0.2.0/24 or 192.0.2.1-192.0.2.9";
        return Err(Error::new(format!(
            "{} follows an address; {advice}",
            quoted(more)
        )));
    }
    if list.len() > MAX_WITH_REPEATS {
        Err(too_many())
    } else {
        Ok(())
    }
}

fn range(start: &str, end: &str) -> Result<IpSubnets, Error> {
    match (parse::address(start)?, parse::address(end)?) {
        (IpAddr::V4(start), IpAddr::V4(end)) if start <= end => {
            Ok(Ipv4Subnets::new(start, end, 0).into())
        }
        (IpAddr::V6(start), IpAddr::V6(end)) if start <= end => {
            Ok(Ipv6Subnets::new(start, end, 0).into())
        }
        (start, end) => Err(Error::new(format!(
            "`{start}-{end}` is not a range; put the lower address first"
        ))),
    }
}

fn too_many() -> Error {
    Error::new(format!(
        "the list files hold too many prefixes; the most is {MAX_FILE_PREFIXES}"
    ))
}
