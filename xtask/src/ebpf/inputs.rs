//! The hash of everything that the object is built from.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::RUSTFLAGS;
use crate::toolchain;

const SOURCES: [&str; 5] = [
    "throttle-common/Cargo.toml",
    "throttle-common/src",
    "throttle-ebpf/Cargo.lock",
    "throttle-ebpf/Cargo.toml",
    "throttle-ebpf/src",
];

/// One line of hexadecimal.
pub fn hash(root: &Path) -> Result<String> {
    let mut files = Vec::new();
    for source in SOURCES {
        list_files(root.join(source), &mut files)?;
    }
    files.sort();

    let mut hasher = Sha256::new();
    hasher.update([toolchain::RUST, toolchain::BPF_LINKER, RUSTFLAGS].join("\0"));
    for file in files {
        let text = fs::read(&file)?;
        hasher.update(format!(
            "\0{}\0{}\0",
            file.strip_prefix(root)?.display(),
            text.len()
        ));
        hasher.update(text);
    }
    let mut line = String::new();
    for byte in hasher.finalize() {
        write!(line, "{byte:02x}")?;
    }
    Ok(line + "\n")
}

fn list_files(path: PathBuf, files: &mut Vec<PathBuf>) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            list_files(entry?.path(), files)?;
        }
    } else if path
        .extension()
        .is_some_and(|end| end == "rs" || end == "toml" || end == "lock")
    {
        files.push(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ebpf::INPUTS_HASH;
    use crate::process::root;

    #[test]
    fn the_committed_object_was_built_from_these_sources() {
        assert_eq!(
            fs::read_to_string(root().join(INPUTS_HASH)).unwrap(),
            hash(&root()).unwrap(),
            "the eBPF object is stale: run `cargo xtask build-ebpf` and commit the result"
        );
    }
}
