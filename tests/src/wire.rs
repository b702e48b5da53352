//! Sending and seeing raw frames.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socket, sockopt};

use crate::Host;

/// A packet socket on one device.
pub struct Wire(File);

impl Wire {
    /// Sends frames out of `device`, and sees none.
    pub fn sender(host: &Host, device: &str) -> Self {
        Self::open(host, device, 0)
    }

    /// Also sees every frame that enters or leaves by `device`, other than its own.
    pub fn tap(host: &Host, device: &str) -> Self {
        Self::open(host, device, libc::ETH_P_ALL as u16)
    }

    /// Keeps so many bytes of frames until they are read, whatever the host's limit.
    #[must_use]
    pub fn keeping(self, bytes: usize) -> Self {
        setsockopt(&self.0, sockopt::RcvBufForce, &bytes).unwrap();
        self
    }

    fn open(host: &Host, device: &str, protocol: u16) -> Self {
        host.enter(|| {
            let socket = socket(
                AddressFamily::Packet,
                SockType::Raw,
                SockFlag::SOCK_CLOEXEC,
                None,
            )
            .unwrap();
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: protocol.to_be(),
                sll_ifindex: if_nametoindex(device).unwrap() as i32,
                sll_hatype: 0,
                sll_pkttype: 0,
                sll_halen: 0,
                sll_addr: [0; 8],
            };
            // SAFETY: the address is valid for the length given.
            let bound = unsafe {
                libc::bind(
                    socket.as_raw_fd(),
                    (&raw const address).cast(),
                    size_of_val(&address) as u32,
                )
            };
            assert_eq!(bound, 0, "cannot bind to {device}");
            Self(socket.into())
        })
    }

    /// Returns false if the frame was dropped on its way out, as when the peer's ring is full.
    pub fn send(&self, frame: &[u8]) -> bool {
        match (&self.0).write(frame) {
            Ok(_) => true,
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => false,
            Err(error) => panic!("cannot send a frame: {error}"),
        }
    }

    pub fn receive(&self, timeout: Duration) -> Option<Vec<u8>> {
        let mut waiting = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        (poll(&mut waiting, PollTimeout::try_from(timeout).unwrap()).unwrap() > 0).then(|| {
            let mut frame = vec![0; 1 << 17];
            let length = (&self.0).read(&mut frame).unwrap();
            frame[..length].to_vec()
        })
    }
}
