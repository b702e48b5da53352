//! The TAP device to which the programs send the frames that they park.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};

/// The `virtio_net_hdr` before each frame. It carries the checksum and segmentation state, so a
/// frame comes back exactly as it left.
const OFFLOAD_HEADER_BYTES: usize = 10;

/// An aggregate of 64 KB with its headers. The kernel segments larger ones.
const LARGEST_FRAME_BYTES: usize = 65 * 1024;

/// One allocation holds hundreds of small frames, and is freed when the last of them has left.
const CHUNK_BYTES: usize = 4 * LARGEST_FRAME_BYTES;

/// Frames that may wait to be read: 80 ms of 50,000 requests a second.
const UNREAD_FRAMES: i32 = 4096;

nix::ioctl_readwrite_bad!(create_device, libc::TUNSETIFF, libc::ifreq);
nix::ioctl_write_int_bad!(set_offloads, libc::TUNSETOFFLOAD);
nix::ioctl_write_ptr_bad!(set_queue_length, libc::SIOCSIFTXQLEN, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_flags, libc::SIOCSIFFLAGS, libc::ifreq);

/// A frame as the TAP gives and takes it.
pub struct Frame(Bytes);

impl Frame {
    pub fn ethernet(&self) -> &[u8] {
        self.0.get(OFFLOAD_HEADER_BYTES..).unwrap_or_default()
    }
}

/// The device vanishes with this value, or with the process.
pub struct Tap {
    file: File,
    name: String,
    /// Frames are read into it and split off, so that none is copied.
    buffer: BytesMut,
}

impl Tap {
    pub fn create() -> Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")
            .context("cannot open /dev/net/tun")?;
        // Any socket will do for the calls on a device.
        let socket = UnixDatagram::unbound()?;
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (place, letter) in request.ifr_name.iter_mut().zip(b"throttle%d") {
            *place = *letter as libc::c_char;
        }
        let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
        // SAFETY: each call gets the member of `request` that it reads, and the kernel leaves a
        // terminated name in it.
        let name = unsafe {
            request.ifr_ifru.ifru_flags =
                (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
            create_device(file.as_raw_fd(), &raw mut request).context("TUNSETIFF")?;
            set_offloads(file.as_raw_fd(), offloads as _).context("TUNSETOFFLOAD")?;
            // C's `ifr_qlen` is another name for this member.
            request.ifr_ifru.ifru_ifindex = UNREAD_FRAMES;
            set_queue_length(socket.as_raw_fd(), &raw const request).context("SIOCSIFTXQLEN")?;
            request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_NOARP) as _;
            set_flags(socket.as_raw_fd(), &raw const request).context("SIOCSIFFLAGS")?;
            CStr::from_ptr(request.ifr_name.as_ptr())
        };
        Ok(Self {
            file,
            name: name.to_str()?.to_owned(),
            buffer: BytesMut::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The next frame, if one is waiting.
    pub fn receive(&mut self) -> io::Result<Option<Frame>> {
        if self.buffer.len() < LARGEST_FRAME_BYTES {
            self.buffer = BytesMut::zeroed(CHUNK_BYTES);
        }
        match self.file.read(&mut self.buffer) {
            Ok(length) => Ok(Some(Frame(self.buffer.split_to(length).freeze()))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn send(&self, frame: &Frame) -> io::Result<()> {
        (&self.file).write_all(&frame.0)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
