//! JSON files that carry their format's version and are replaced whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    content: T,
}

/// The content of `path`, or `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Option<T>> {
    let name = path.display();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {name}"))?,
    };
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let damaged = || format!("{name} is damaged; repair it, or move it away to start without it");
    let found = serde_json::from_slice::<Envelope<IgnoredAny>>(json)
        .with_context(damaged)?
        .version;
    ensure!(
        found == version,
        "{name} has format {found}, and this throttle reads format {version}; \
         run the version that wrote it, or move it away to start without it"
    );
    let envelope: Envelope<T> = serde_json::from_slice(json).with_context(damaged)?;
    Ok(Some(envelope.content))
}

/// Replaces `path`. Once this returns, the content survives a loss of power.
pub fn write(path: &Path, version: u32, content: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec_pretty(&Envelope { version, content })?;
    replace(path, &json).with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A fixed name, so that crashes cannot pile up drafts.
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o640)
        .open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_written_is_read_back() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("list.json");
        assert_eq!(read::<Vec<u8>>(&path, 1)?, None);
        write(&path, 1, &[1, 2])?;
        assert_eq!(read(&path, 1)?, Some(vec![1, 2]));
        Ok(())
    }

    #[test]
    fn another_format_is_named_rather_than_misread() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("list.json");
        write(&path, 2, &"another shape")?;
        let error = read::<Vec<u8>>(&path, 1).unwrap_err().to_string();
        assert!(error.contains("has format 2"), "{error}");
        Ok(())
    }

    #[test]
    fn a_file_saved_by_a_windows_editor_is_read() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("list.json");
        fs::write(&path, "\u{feff}{\"version\": 1,\r\n\"content\": [7]}\r\n")?;
        assert_eq!(read(&path, 1)?, Some(vec![7]));
        Ok(())
    }
}
