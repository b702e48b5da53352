//! The last good version of each list file, a file each in the state directory's `lists`.
//!
//! Each is a line with the format, a line that says whose copy it is, the version, and a CRC-32.

use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::versioned;
use crate::policy::{LastGood, Layers, Verdict};

const FORMAT: u32 = 1;
const DIR_NAME: &str = "lists";

/// `layers` over the stored versions. One that cannot be read must not stop a start.
pub fn restore(layers: Layers, state_dir: &Path) -> Layers {
    let stored = |list: &Path, verdict| {
        let read = Slot::of(list, verdict, state_dir).read();
        read.inspect_err(|error| log::warn!("{error:#}")).ok()?
    };
    // The list files have no part in whether the layers are valid.
    layers.with_last_good(stored).unwrap_or(layers)
}

/// Stores the versions in force, and forgets the files that the config no longer names.
pub fn save(layers: &Layers, state_dir: &Path) -> Result<()> {
    let (mut named, mut saved) = (Vec::new(), Ok(()));
    for (list, verdict, version) in layers.last_good() {
        let slot = Slot::of(list, verdict, state_dir);
        if let Some(version) = version {
            let written = slot.write(version);
            saved =
                saved.and(written.with_context(|| format!("cannot write {}", slot.path.display())));
        }
        named.push(slot.path);
    }
    let present = fs::read_dir(state_dir.join(DIR_NAME)).into_iter().flatten();
    for path in present.flatten().map(|it| it.path()) {
        if path.extension().is_some_and(|it| it == "list") && !named.contains(&path) {
            fs::remove_file(path).ok();
        }
    }
    saved
}

/// Where one list's version is stored.
struct Slot {
    path: PathBuf,
    head: Vec<u8>,
}

impl Slot {
    fn of(list: &Path, verdict: Verdict, state_dir: &Path) -> Self {
        let list = path::absolute(list).unwrap_or_else(|_| list.to_owned());
        let owner = [
            format!("{verdict} ").as_bytes(),
            list.as_os_str().as_bytes(),
        ]
        .concat();
        Self {
            path: (state_dir.join(DIR_NAME)).join(format!("{:08x}.list", crc(&owner))),
            head: [
                format!("throttle list {FORMAT}\n").as_bytes(),
                &owner,
                b"\n",
            ]
            .concat(),
        }
    }

    fn read(&self) -> Result<Option<LastGood>> {
        let name = self.path.display();
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {name}"))?,
        };
        (bytes.split_last_chunk())
            .filter(|(body, sum)| crc(body).to_be_bytes() == **sum)
            .and_then(|(body, _)| LastGood::from_bytes(body.strip_prefix(&*self.head)?))
            .map(Some)
            .with_context(|| {
                format!("{name} is passed over: it is damaged, or not of format {FORMAT}")
            })
    }

    fn write(&self, version: &LastGood) -> io::Result<()> {
        let mut bytes = [&*self.head, &version.to_bytes()].concat();
        bytes.extend(crc(&bytes).to_be_bytes());
        if fs::read(&self.path).is_ok_and(|stored| stored == bytes) {
            return Ok(());
        }
        fs::create_dir_all(self.path.with_file_name(""))?;
        versioned::replace(&self.path, &bytes)
    }
}

fn crc(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
