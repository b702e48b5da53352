//! Headers as they lie on the wire. Fields are in network order; methods return host order.

use bytemuck::{Pod, Zeroable};

use super::Fragment;
use crate::address::Address;

/// IP protocol numbers.
pub mod protocol {
    pub const ICMP: u8 = 1;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;
    /// Reserved by IANA; here, a transport that the parser did not reach.
    pub const HIDDEN: u8 = 255;

    const IPV6_HOP_BY_HOP: u8 = 0;
    const IPV6_ROUTING: u8 = 43;
    pub(in crate::packet) const IPV6_FRAGMENT: u8 = 44;
    pub(super) const AUTHENTICATION: u8 = 51;
    const IPV6_DESTINATION: u8 = 60;

    #[inline(always)]
    pub(in crate::packet) fn is_ipv6_extension(number: u8) -> bool {
        // A set of bits, so that the verifier follows one branch and not five.
        const EXTENSIONS: u64 = 1 << IPV6_HOP_BY_HOP
            | 1 << IPV6_ROUTING
            | 1 << IPV6_FRAGMENT
            | 1 << AUTHENTICATION
            | 1 << IPV6_DESTINATION;
        number < 64 && EXTENSIONS >> number & 1 != 0
    }
}

pub mod tcp_flags {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const PSH: u8 = 0x08;
    pub const ACK: u8 = 0x10;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ipv4 {
    version_and_length: u8,
    service_type: u8,
    pub total_length: u16,
    identification: u16,
    flags_and_offset: u16,
    time_to_live: u8,
    pub protocol: u8,
    checksum: u16,
    pub source: u32,
    pub destination: u32,
}

impl Ipv4 {
    #[inline(always)]
    pub fn header_length(&self) -> u32 {
        u32::from(self.version_and_length & 0x0f) * 4
    }

    #[inline(always)]
    pub fn fragment(&self) -> Fragment {
        fragment(self.flags_and_offset, 0x1fff, 0x2000)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ipv6 {
    version_class_and_flow: u32,
    pub payload_length: u16,
    pub next_header: u8,
    hop_limit: u8,
    pub source: Address,
    pub destination: Address,
}

/// The start of any IPv6 extension header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ipv6Extension {
    pub next_header: u8,
    length: u8,
    /// Only in a fragment header.
    offset_and_flags: u16,
}

impl Ipv6Extension {
    #[inline(always)]
    pub fn length(self, kind: u8) -> u32 {
        match kind {
            protocol::IPV6_FRAGMENT => 8,
            protocol::AUTHENTICATION => (u32::from(self.length) + 2) * 4,
            _ => (u32::from(self.length) + 1) * 8,
        }
    }

    #[inline(always)]
    pub fn fragment(self) -> Fragment {
        fragment(self.offset_and_flags, 0xfff8, 0x0001)
    }
}

#[inline(always)]
fn fragment(field: u16, offset_mask: u16, more_mask: u16) -> Fragment {
    if field & offset_mask.to_be() != 0 {
        Fragment::Later
    } else if field & more_mask.to_be() != 0 {
        Fragment::First
    } else {
        Fragment::Whole
    }
}

/// The start of a TCP or UDP header.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ports {
    source: u16,
    destination: u16,
}

impl Ports {
    #[inline(always)]
    pub fn source(self) -> u16 {
        u16::from_be(self.source)
    }

    #[inline(always)]
    pub fn destination(self) -> u16 {
        u16::from_be(self.destination)
    }
}

/// A TCP header up to its window.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tcp {
    pub ports: Ports,
    sequence: u32,
    acknowledgment: u32,
    data_offset: u8,
    /// See [`tcp_flags`].
    pub flags: u8,
    window: u16,
}

impl Tcp {
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        u32::from_be(self.sequence)
    }

    #[inline(always)]
    pub fn acknowledgment(&self) -> u32 {
        u32::from_be(self.acknowledgment)
    }

    #[inline(always)]
    pub fn is_window_closed(&self) -> bool {
        self.window == 0
    }

    /// With options.
    #[inline(always)]
    pub fn header_length(&self) -> u32 {
        u32::from(self.data_offset >> 4) * 4
    }
}
