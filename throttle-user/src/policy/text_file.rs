//! Reads the files that a policy is made of, within a limit on their size.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use super::Error;

pub(super) const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8";

/// Up to `most_bytes` of a file that is neither binary nor UTF-16.
pub(super) fn read_text(path: &Path, most_bytes: usize) -> Result<Vec<u8>, Error> {
    let unreadable = |error| Error::new(format!("cannot read it: {error}"));
    let file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    if file.metadata().map_err(unreadable)?.len() > most_bytes as u64 {
        return Err(too_large(most_bytes));
    }
    // A pipe or a device has no length to go by.
    file.take(most_bytes as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() > most_bytes {
        Err(too_large(most_bytes))
    } else if bytes.contains(&0) {
        Err(Error::new(NOT_UTF8))
    } else {
        Ok(bytes)
    }
}

pub(super) fn too_large(most_bytes: usize) -> Error {
    Error::new(format!(
        "it is too large; the most is {} MiB",
        most_bytes >> 20
    ))
}
