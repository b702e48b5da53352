//! Network devices of the current namespace.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::net::if_::{if_indextoname, if_nameindex, if_nametoindex};

#[derive(Clone, Debug)]
pub(super) struct Device {
    pub name: String,
    pub index: u32,
    /// False for tun, WireGuard and the like, whose packets begin with the IP header.
    pub has_ethernet_header: bool,
}

impl Device {
    pub fn find(name: &str) -> io::Result<Self> {
        let index = if_nametoindex(name)?;
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *to = from as libc::c_char;
        }
        let socket = UnixDatagram::unbound()?;
        // SAFETY: this request reads a name from an `ifreq`, and writes `ifru_hwaddr` there.
        let hardware = unsafe {
            if libc::ioctl(
                socket.as_raw_fd(),
                libc::SIOCGIFHWADDR as _,
                &raw mut request,
            ) < 0
            {
                return Err(io::Error::last_os_error());
            }
            request.ifr_ifru.ifru_hwaddr.sa_family
        };
        Ok(Self {
            name: name.to_owned(),
            index,
            has_ethernet_header: matches!(hardware, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK),
        })
    }
}

pub(super) fn name_of(index: u32) -> Option<String> {
    if_indextoname(index).ok()?.into_string().ok()
}

/// The names of all devices, in the order of their indexes.
pub fn interface_names() -> io::Result<Vec<String>> {
    Ok(if_nameindex()?
        .iter()
        .map(|device| device.name().to_string_lossy().into_owned())
        .collect())
}
