//! A disk that can be filled.

use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

/// A file system of one megabyte.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn at(path: &Path) -> Self {
        fs::create_dir(path).unwrap();
        let (kind, options) = (Some("tmpfs"), Some("size=1m,mode=700"));
        mount(kind, path, kind, MsFlags::empty(), options).unwrap();
        Self(path.to_owned())
    }

    pub fn fill(&self) {
        fs::write(self.0.join("filler"), vec![1; 2 << 20]).unwrap_err();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }

    pub fn make_read_only(&self) {
        let (flags, none) = (MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>);
        mount(none, &self.0, none, flags, none).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}
