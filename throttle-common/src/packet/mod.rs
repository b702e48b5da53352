//! Finds the addresses and the transport header of a frame.

mod headers;

pub use bytemuck::Pod;

use self::headers::{Ipv4, Ipv6, Ipv6Extension};
pub use self::headers::{Ports, Tcp, protocol, tcp_flags};
use crate::address::Address;

const ETHER_TYPE_OFFSET: u32 = 12;
const ETHER_TYPE_IPV4: u16 = 0x0800_u16.to_be();
const ETHER_TYPE_IPV6: u16 = 0x86dd_u16.to_be();
const ETHER_TYPE_ARP: u16 = 0x0806_u16.to_be();
const ETHER_TYPE_VLAN: u16 = 0x8100_u16.to_be();
const ETHER_TYPE_SERVICE_VLAN: u16 = 0x88a8_u16.to_be();
const VLAN_TAG_BYTES: u32 = 4;

/// Two tags are the most that 802.1ad stacks.
const MAX_VLAN_TAGS: u32 = 2;

/// RFC 8200 orders at most six headers before the transport or ESP.
const MAX_IPV6_EXTENSIONS: u32 = 6;

/// What a device puts before the IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    /// Nothing, as on a tun device.
    Ip,
}

/// A frame, wherever it lies.
pub trait Bytes {
    /// The `T` at `offset`, or `None` if the frame ends before it does.
    fn read<T: Pod>(&self, offset: u32) -> Option<T>;
}

impl Bytes for [u8] {
    #[inline]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        let bytes = self.get(offset as usize..)?.get(..size_of::<T>())?;
        Some(bytemuck::pod_read_unaligned(bytes))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    Whole,
    First,
    /// Carries no transport header.
    Later,
}

/// The network layer of an IP packet. Offsets count from the start of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub ip_offset: u32,
    /// Past IPv4 options and IPv6 extension headers.
    pub transport_offset: u32,
    /// Of the IP packet with its header, as the header states it. An aggregate of over 64 KB
    /// states no payload.
    pub ip_length: u32,
    /// [`protocol::HIDDEN`] behind more extension headers than the parser walks.
    pub protocol: u8,
    pub fragment: Fragment,
    pub is_ipv6: bool,
}

impl Packet {
    /// Of the transport header and its payload, without the link's padding.
    #[inline(always)]
    pub fn transport_length(&self) -> u32 {
        (self.ip_offset + self.ip_length).saturating_sub(self.transport_offset)
    }
}

/// Why a frame has no [`Packet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotIp {
    Arp,
    /// What can be read of it ends before its IP header does.
    CutShort,
    /// Malformed, or under more VLAN tags than the parser walks.
    Unreadable,
    OtherProtocol,
}

#[inline(always)]
pub fn parse<B: Bytes + ?Sized>(bytes: &B, link: Link) -> Result<Packet, NotIp> {
    let (ether_type, ip_offset) = match link {
        Link::Ethernet => skip_ethernet(bytes)?,
        Link::Ip => match bytes.read::<u8>(0).ok_or(NotIp::CutShort)? >> 4 {
            4 => (ETHER_TYPE_IPV4, 0),
            6 => (ETHER_TYPE_IPV6, 0),
            _ => return Err(NotIp::OtherProtocol),
        },
    };
    match ether_type {
        ETHER_TYPE_IPV4 => parse_ipv4(bytes, ip_offset),
        ETHER_TYPE_IPV6 => parse_ipv6(bytes, ip_offset).ok_or(NotIp::CutShort),
        ETHER_TYPE_ARP => Err(NotIp::Arp),
        _ => Err(NotIp::OtherProtocol),
    }
}

/// What [`parse`] gives for a frame of the usual shape: TCP or UDP in whole IPv4, with no tag and
/// no option. Every offset is then a constant, which spares the programs most of their work.
#[inline(always)]
pub fn parse_plain_ipv4<B: Bytes + ?Sized>(bytes: &B) -> Option<Packet> {
    let packet = parse_ipv4(bytes, untagged(bytes, ETHER_TYPE_IPV4)?).ok()?;
    let transport_offset = packet.ip_offset + size_of::<Ipv4>() as u32;
    let is_plain = packet.transport_offset == transport_offset
        && packet.fragment == Fragment::Whole
        && has_ports(&packet);
    is_plain.then_some(Packet {
        transport_offset,
        fragment: Fragment::Whole,
        ..packet
    })
}

/// The same for IPv6 with no extension header.
#[inline(always)]
pub fn parse_plain_ipv6<B: Bytes + ?Sized>(bytes: &B) -> Option<Packet> {
    parse_fixed_ipv6(bytes, untagged(bytes, ETHER_TYPE_IPV6)?).filter(has_ports)
}

/// The offset of the payload, if it has this type.
#[inline(always)]
fn untagged<B: Bytes + ?Sized>(bytes: &B, ether_type: u16) -> Option<u32> {
    (bytes.read::<u16>(ETHER_TYPE_OFFSET)? == ether_type).then_some(ETHER_TYPE_OFFSET + 2)
}

#[inline(always)]
fn has_ports(packet: &Packet) -> bool {
    packet.protocol == protocol::TCP || packet.protocol == protocol::UDP
}

/// The innermost type, in network order, and the offset of its payload.
#[inline(always)]
fn skip_ethernet<B: Bytes + ?Sized>(bytes: &B) -> Result<(u16, u32), NotIp> {
    let mut offset = ETHER_TYPE_OFFSET;
    for _ in 0..=MAX_VLAN_TAGS {
        let ether_type = bytes.read::<u16>(offset).ok_or(NotIp::CutShort)?;
        if ether_type != ETHER_TYPE_VLAN && ether_type != ETHER_TYPE_SERVICE_VLAN {
            return Ok((ether_type, offset + 2));
        }
        offset += VLAN_TAG_BYTES;
    }
    Err(NotIp::Unreadable)
}

#[inline(always)]
fn parse_ipv4<B: Bytes + ?Sized>(bytes: &B, ip_offset: u32) -> Result<Packet, NotIp> {
    let header = bytes.read::<Ipv4>(ip_offset).ok_or(NotIp::CutShort)?;
    // Or its own fields would be read as ports.
    if header.header_length() < size_of::<Ipv4>() as u32 {
        return Err(NotIp::Unreadable);
    }
    Ok(Packet {
        source: Address::from_ipv4_word(header.source),
        destination: Address::from_ipv4_word(header.destination),
        ip_offset,
        transport_offset: ip_offset + header.header_length(),
        ip_length: u16::from_be(header.total_length).into(),
        protocol: header.protocol,
        fragment: header.fragment(),
        is_ipv6: false,
    })
}

#[inline(always)]
fn parse_fixed_ipv6<B: Bytes + ?Sized>(bytes: &B, ip_offset: u32) -> Option<Packet> {
    const HEADER_BYTES: u32 = size_of::<Ipv6>() as u32;
    let header = bytes.read::<Ipv6>(ip_offset)?;
    Some(Packet {
        source: header.source,
        destination: header.destination,
        ip_offset,
        transport_offset: ip_offset + HEADER_BYTES,
        ip_length: HEADER_BYTES + u32::from(u16::from_be(header.payload_length)),
        protocol: header.next_header,
        fragment: Fragment::Whole,
        is_ipv6: true,
    })
}

#[inline(always)]
fn parse_ipv6<B: Bytes + ?Sized>(bytes: &B, ip_offset: u32) -> Option<Packet> {
    let mut packet = parse_fixed_ipv6(bytes, ip_offset)?;
    for _ in 0..MAX_IPV6_EXTENSIONS {
        if !protocol::is_ipv6_extension(packet.protocol) {
            return Some(packet);
        }
        let Some(extension) = bytes.read::<Ipv6Extension>(packet.transport_offset) else {
            break;
        };
        let kind = packet.protocol;
        packet.protocol = extension.next_header;
        packet.transport_offset += extension.length(kind);
        if kind == protocol::IPV6_FRAGMENT {
            match extension.fragment() {
                Fragment::Whole => {}
                Fragment::First => packet.fragment = Fragment::First,
                Fragment::Later => {
                    return Some(Packet {
                        fragment: Fragment::Later,
                        ..packet
                    });
                }
            }
        }
    }
    if protocol::is_ipv6_extension(packet.protocol) {
        packet.protocol = protocol::HIDDEN;
    }
    Some(packet)
}
