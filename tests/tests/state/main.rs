//! What the daemon stores: it outlasts upgrades, crashes, full disks and files that go missing.

mod blocks;
mod directories;
mod loss;
mod released;
mod usage;
mod vanished;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use throttle::api::Client;
use throttle_tests::{Host, stderr};

fn client(host: &Host) -> Client {
    Client::new(&host.run_dir()).unwrap()
}

fn is_blocked(host: &Host, address: &str) -> bool {
    host.throttle(&["explain", address]).contains("Blocked")
}

#[track_caller]
fn failure(output: &Output) -> String {
    assert!(!output.status.success(), "it succeeded");
    stderr(output)
}

/// A file system of one megabyte.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(path: &Path) -> Self {
        fs::create_dir(path).unwrap();
        let (kind, options) = (Some("tmpfs"), Some("size=1m,mode=700"));
        mount(kind, path, kind, MsFlags::empty(), options).unwrap();
        Self(path.to_owned())
    }

    fn fill(&self) {
        fs::write(self.0.join("filler"), vec![1; 2 << 20]).unwrap_err();
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }

    fn make_read_only(&self) {
        let (flags, none) = (MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>);
        mount(none, &self.0, none, flags, none).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}
