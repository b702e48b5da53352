//! Network devices of the current namespace.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{io, ptr};

use nix::errno::Errno;
use nix::net::if_::{if_indextoname, if_nameindex, if_nametoindex};

const ETHTOOL_GDRVINFO: u32 = 3;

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
        // SAFETY: this request follows no pointer, and writes `ifru_hwaddr`.
        let hardware = unsafe {
            ioctl(name, libc::SIOCGIFHWADDR, ptr::null_mut())?
                .ifr_ifru
                .ifru_hwaddr
                .sa_family
        };
        Ok(Self {
            name: name.to_owned(),
            index,
            has_ethernet_header: matches!(hardware, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK),
        })
    }

    /// The name that `ethtool -i` shows.
    pub fn driver(&self) -> Option<String> {
        // `struct ethtool_drvinfo` begins with the command, then the name.
        let mut info = [0u8; 196];
        info[..4].copy_from_slice(&ETHTOOL_GDRVINFO.to_ne_bytes());
        // SAFETY: this command writes one such structure.
        unsafe { ioctl(&self.name, libc::SIOCETHTOOL, info.as_mut_ptr()) }.ok()?;
        let name = CStr::from_bytes_until_nul(&info[4..]).ok()?;
        Some(name.to_string_lossy().into_owned())
    }
}

/// # Safety
///
/// `data` must be valid for whatever `request` reads or writes through `ifru_data`.
unsafe fn ioctl(device: &str, request: libc::c_ulong, data: *mut u8) -> io::Result<libc::ifreq> {
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut argument: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in argument.ifr_name.iter_mut().zip(device.bytes()) {
        *to = from as libc::c_char;
    }
    argument.ifr_ifru.ifru_data = data.cast();
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the argument is a whole `ifreq`, and the caller vouches for `data`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut argument) })?;
    Ok(argument)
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
