//! A kernel link between a program and a hook of a device or a cgroup.
//!
//! aya's links fall back to netlink in silence, do not say whether their device is gone, and
//! cannot be detached at once while pinned. The life cycle needs all three.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::sys::{self, bpf};

const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
/// With no other program named, this puts ours first.
const BPF_F_BEFORE: u32 = 1 << 3;

/// Values of `enum bpf_attach_type`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Point {
    Xdp = 37,
    TcxIngress = 46,
    TcxEgress = 47,
    UnixConnect = 49,
}

#[repr(C)]
struct ObjectAttr {
    path: u64,
    fd: u32,
    flags: u32,
}

#[repr(C)]
struct InfoAttr {
    fd: u32,
    length: u32,
    info: u64,
}

#[repr(C)]
#[derive(Default)]
struct QueryAttr {
    ifindex: u32,
    point: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    /// The kernel writes a revision here, however short the attribute is said to be.
    rest: [u32; 9],
}

/// The programs on a TCX hook, in order. A kernel without TCX fails with `InvalidInput`.
pub(super) fn programs_at(ifindex: u32, point: Point) -> io::Result<Vec<u32>> {
    // The most that a hook takes.
    let mut ids = vec![0u32; 64];
    let mut attr = QueryAttr {
        ifindex,
        point: point as u32,
        ids: ids.as_mut_ptr() as u64,
        count: ids.len() as u32,
        ..QueryAttr::default()
    };
    // SAFETY: the whole of `query`; the kernel writes at most `count` ids.
    unsafe { bpf(sys::PROG_QUERY, &mut attr) }?;
    ids.truncate(attr.count as usize);
    Ok(ids)
}

pub(super) struct Link(OwnedFd);

impl Link {
    /// `target` is the index of a device, or the descriptor of a cgroup.
    pub fn create(program: BorrowedFd, target: u32, point: Point) -> io::Result<Self> {
        let flags = match point {
            Point::Xdp => XDP_FLAGS_DRV_MODE,
            Point::TcxIngress | Point::TcxEgress => BPF_F_BEFORE,
            Point::UnixConnect => 0,
        };
        let mut attr = [program.as_raw_fd() as u32, target, point as u32, flags];
        // SAFETY: the first four fields of `link_create`; the result is a new descriptor.
        Ok(Self(unsafe {
            OwnedFd::from_raw_fd(bpf(sys::LINK_CREATE, &mut attr)?)
        }))
    }

    pub fn from_pin(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut attr = ObjectAttr {
            path: path.as_ptr() as u64,
            fd: 0,
            flags: 0,
        };
        // SAFETY: the path outlives the call; the result is a new descriptor.
        Ok(Self(unsafe {
            OwnedFd::from_raw_fd(bpf(sys::OBJ_GET, &mut attr)?)
        }))
    }

    pub fn pin(&self, path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut attr = ObjectAttr {
            path: path.as_ptr() as u64,
            fd: self.fd(),
            flags: 0,
        };
        // SAFETY: the path outlives the call.
        unsafe { bpf(sys::OBJ_PIN, &mut attr) }.map(drop)
    }

    /// Swaps the program between two packets.
    pub fn update(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the first two fields of `link_update`.
        unsafe {
            bpf(
                sys::LINK_UPDATE,
                &mut [self.fd(), program.as_raw_fd() as u32],
            )
        }
        .map(drop)
    }

    pub fn detach(&self) -> io::Result<()> {
        // SAFETY: the one field of `link_detach`.
        unsafe { bpf(sys::LINK_DETACH, &mut self.fd()) }.map(drop)
    }

    /// False once the device is gone, even if another has taken its index.
    pub fn is_live(&self) -> bool {
        // In `bpf_link_info`, XDP and TCX both put the device's index at byte 16.
        let mut info = [0u32; 5];
        let mut attr = InfoAttr {
            fd: self.fd(),
            length: size_of_val(&info) as u32,
            info: info.as_mut_ptr() as u64,
        };
        // SAFETY: the kernel writes at most `length` bytes.
        unsafe { bpf(sys::OBJ_GET_INFO_BY_FD, &mut attr) }.is_ok() && info[4] != 0
    }

    fn fd(&self) -> u32 {
        self.0.as_raw_fd() as u32
    }
}
