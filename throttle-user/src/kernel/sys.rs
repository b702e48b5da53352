//! The `bpf` system call, for the commands that aya does not offer.

use std::io;

pub(super) const MAP_LOOKUP_ELEM: u32 = 1;
pub(super) const MAP_UPDATE_ELEM: u32 = 2;
pub(super) const MAP_DELETE_ELEM: u32 = 3;
pub(super) const PROG_LOAD: u32 = 5;
pub(super) const OBJ_PIN: u32 = 6;
pub(super) const OBJ_GET: u32 = 7;
pub(super) const OBJ_GET_INFO_BY_FD: u32 = 15;
pub(super) const PROG_QUERY: u32 = 16;
pub(super) const MAP_LOOKUP_BATCH: u32 = 24;
pub(super) const MAP_UPDATE_BATCH: u32 = 26;
pub(super) const LINK_CREATE: u32 = 28;
pub(super) const LINK_UPDATE: u32 = 29;
pub(super) const LINK_DETACH: u32 = 34;

/// # Safety
///
/// `attr` must be a prefix of `command`'s member of `union bpf_attr`, with no padding, and each
/// address in it must be valid for what the command reads or writes there.
pub(super) unsafe fn bpf<A>(command: u32, attr: &mut A) -> io::Result<i32> {
    // SAFETY: the caller's promise; the kernel takes the fields after the prefix as zero.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<A>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
