//! The few facts about a frame that the gate acts on.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;
use crate::packet::tcp_flags::{ACK, FIN, RST, SYN};
use crate::packet::{self, Bytes, Fragment, Link, NotIp, Packet, Ports, Tcp, protocol};

const UDP_HEADER_BYTES: u32 = 8;
const ETHERNET_SOURCE_OFFSET: u32 = 6;
const IPV6_HOP_LIMIT_OFFSET: u32 = 7;

/// Bits of [`Arrival::traits`].
pub(super) mod traits {
    pub const IP: u8 = 1 << 0;
    /// With its ports in sight, as for UDP.
    pub const TCP: u8 = 1 << 1;
    pub const UDP: u8 = 1 << 2;
    /// Asks for a connection, or hides its flags and so might.
    pub const SYN: u8 = 1 << 3;
    pub const ACK: u8 = 1 << 4;
    /// Acknowledges, and does nothing else.
    pub const BARE_ACK: u8 = 1 << 5;
    pub const RESET: u8 = 1 << 6;
    pub const IPV4: u8 = 1 << 7;
}

/// Frames that are not charged to their source.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Control {
    None,
    Arp,
    Neighbour,
    Dhcp,
    TooBig,
    /// Neither IP nor ARP, as far as the gate can see.
    Foreign,
    Unreadable,
}

/// A packet that stands for several, by GRO or GSO.
#[derive(Clone, Copy, Default)]
pub struct Offload {
    pub frame_length: u32,
    /// The payload of each segment; zero for an ordinary packet.
    pub segment_size: u32,
}

impl Offload {
    /// The header of an aggregate over 64 KB cannot state its length.
    #[inline(always)]
    fn ip_length(self, packet: &Packet) -> u32 {
        if self.segment_size == 0 {
            packet.ip_length
        } else {
            self.frame_length.saturating_sub(packet.ip_offset)
        }
    }

    #[inline(always)]
    fn segments(self, payload: u32) -> u32 {
        match self.segment_size {
            0 => 1,
            size => payload.saturating_sub(1) / size + 1,
        }
    }
}

/// A frame on its way in.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Arrival {
    pub remote: Address,
    /// With `remote`, it identifies a connection.
    pub(super) endpoints: u64,
    pub(super) sequence: u32,
    pub(super) acknowledgment: u32,
    /// From the IP header on, with the headers of every segment.
    pub bytes: u32,
    pub segments: u32,
    /// The destination port.
    pub(super) port: u16,
    pub(super) traits: u8,
    pub(super) control: u8,
    padding: u32,
}

impl Arrival {
    #[inline(always)]
    pub fn read<B: Bytes + ?Sized>(bytes: &B, link: Link, offload: Offload) -> Self {
        let mut arrival = Self::blank();
        match packet::parse(bytes, link) {
            Ok(packet) => arrival.read_ip(bytes, &packet, offload),
            Err(NotIp::Arp) => {
                let [a, b, c] =
                    (bytes.read::<[u16; 3]>(ETHERNET_SOURCE_OFFSET)).unwrap_or_default();
                arrival.remote.words[0] = u64::from(a) << 32 | u64::from(b) << 16 | u64::from(c);
                arrival.control = Control::Arp as u8;
            }
            Err(NotIp::Unreadable) => arrival.control = Control::Unreadable as u8,
            // A driver may show only a part of a frame. If it does end there, the stack drops it.
            Err(NotIp::CutShort | NotIp::OtherProtocol) => arrival.control = Control::Foreign as u8,
        }
        arrival
    }

    /// What [`Self::read`] gives, at a fraction of the cost, for a frame of the usual shape whose
    /// headers all lie in `bytes`.
    #[inline(always)]
    pub fn read_plain<B: Bytes + ?Sized>(bytes: &B, offload: Offload) -> Option<Self> {
        let mut arrival = Self::blank();
        if let Some(packet) = packet::parse_plain_ipv4(bytes) {
            has_transport_header(bytes, &packet)?;
            arrival.read_ip(bytes, &packet, offload);
        } else {
            let packet = packet::parse_plain_ipv6(bytes)?;
            has_transport_header(bytes, &packet)?;
            arrival.read_ip(bytes, &packet, offload);
        }
        Some(arrival)
    }

    #[inline(always)]
    fn blank() -> Self {
        Self {
            segments: 1,
            ..Self::zeroed()
        }
    }

    /// Whether `remote` and `bytes` mean anything.
    pub fn is_ip(&self) -> bool {
        self.has(traits::IP)
    }

    #[inline(always)]
    pub(super) fn has(&self, any_trait: u8) -> bool {
        self.traits & any_trait != 0
    }

    /// `step(self.remote)`, compiled apart for IPv4, where most of an address is constant.
    #[inline(always)]
    pub(super) fn with_remote<T>(&self, step: impl Fn(Address) -> T) -> T {
        if self.has(traits::IPV4) {
            step(Address::from_ipv4_word(self.remote.ipv4_word()))
        } else {
            step(self.remote)
        }
    }

    #[inline(always)]
    fn read_ip<B: Bytes + ?Sized>(&mut self, bytes: &B, packet: &Packet, offload: Offload) {
        self.remote = packet.source;
        self.traits = traits::IP | if packet.is_ipv6 { 0 } else { traits::IPV4 };
        self.bytes = offload.ip_length(packet);
        if packet.fragment == Fragment::Later {
            return;
        }
        let mut headers = packet.transport_offset - packet.ip_offset;
        match packet.protocol {
            protocol::TCP => headers += self.read_tcp(bytes, packet, headers),
            protocol::UDP => {
                headers += UDP_HEADER_BYTES;
                self.read_udp(bytes, packet);
            }
            protocol::ICMP | protocol::ICMPV6 => self.control = icmp_control(bytes, packet) as u8,
            protocol::HIDDEN => self.traits |= traits::SYN,
            _ => {}
        }
        self.segments = offload.segments(self.bytes.saturating_sub(headers));
        self.bytes += (self.segments - 1) * headers;
    }

    /// Returns the length of the TCP header.
    #[inline(always)]
    fn read_tcp<B: Bytes + ?Sized>(&mut self, bytes: &B, packet: &Packet, ip_headers: u32) -> u32 {
        // The link's padding must not pass for the flags of a header that was split.
        let whole = packet.fragment == Fragment::Whole
            || packet.transport_length() as usize >= size_of::<Tcp>();
        let Some(tcp) = bytes.read::<Tcp>(packet.transport_offset).filter(|_| whole) else {
            self.traits |= traits::SYN;
            return 0;
        };
        self.port = tcp.ports.destination();
        self.endpoints = endpoints(packet.destination, self.port, tcp.ports.source());
        self.sequence = tcp.sequence();
        self.acknowledgment = tcp.acknowledgment();
        let is_empty = self.bytes <= ip_headers + tcp.header_length();
        self.traits |= traits::TCP
            | match tcp.flags & (SYN | ACK | FIN | RST) {
                ACK if is_empty => traits::ACK | traits::BARE_ACK,
                flags if flags & (ACK | RST) == ACK | RST => traits::ACK | traits::RESET,
                flags if flags & ACK != 0 => traits::ACK,
                flags if flags & SYN != 0 => traits::SYN,
                _ => 0,
            };
        tcp.header_length()
    }

    #[inline(always)]
    fn read_udp<B: Bytes + ?Sized>(&mut self, bytes: &B, packet: &Packet) {
        let Some(ports) = bytes.read::<Ports>(packet.transport_offset) else {
            return;
        };
        self.port = ports.destination();
        self.traits |= traits::UDP;
        // Server and client have neighbouring ports.
        let first_dhcp_port = if packet.is_ipv6 { 546 } else { 67 };
        let is_dhcp = |port: u16| port.wrapping_sub(first_dhcp_port) < 2;
        if is_dhcp(self.port) && is_dhcp(ports.source()) {
            self.control = Control::Dhcp as u8;
        }
    }
}

#[inline(always)]
fn has_transport_header<B: Bytes + ?Sized>(bytes: &B, packet: &Packet) -> Option<()> {
    match packet.protocol {
        protocol::TCP => bytes.read::<Tcp>(packet.transport_offset).map(drop),
        _ => bytes.read::<Ports>(packet.transport_offset).map(drop),
    }
}

#[inline(always)]
fn icmp_control<B: Bytes + ?Sized>(bytes: &B, packet: &Packet) -> Control {
    const FRAGMENTATION_NEEDED: [u8; 2] = [3, 4];
    const PACKET_TOO_BIG: u8 = 2;
    const LISTENER_QUERY: u8 = 130;
    const ROUTER_SOLICITATION: u8 = 133;
    const REDIRECT: u8 = 137;

    let Some([kind, code]) = bytes.read::<[u8; 2]>(packet.transport_offset) else {
        return Control::None;
    };
    if packet.protocol == protocol::ICMP {
        let too_big = kind == FRAGMENTATION_NEEDED[0] && code == FRAGMENTATION_NEEDED[1];
        return if too_big {
            Control::TooBig
        } else {
            Control::None
        };
    }
    if !packet.is_ipv6 {
        return Control::None;
    }
    // No router forwards a packet with the highest hop limit, or from a link-local address.
    let hop_limit = bytes.read::<u8>(packet.ip_offset + IPV6_HOP_LIMIT_OFFSET);
    let is_link_local = u64::from_be(packet.source.words[0]) >> 54 == 0xfe80 >> 6;
    match kind {
        PACKET_TOO_BIG => Control::TooBig,
        ROUTER_SOLICITATION..=REDIRECT if hop_limit == Some(u8::MAX) => Control::Neighbour,
        // A switch that gets no answer stops sending this host its neighbours' solicitations.
        LISTENER_QUERY if is_link_local => Control::Neighbour,
        _ => Control::None,
    }
}

/// A TCP segment on its way out.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Departure {
    pub(super) remote: Address,
    pub(super) endpoints: u64,
    /// The acknowledgment that covers this segment.
    pub(super) end: u32,
    pub(super) acknowledgment: u32,
    /// How many segments with a payload it stands for.
    pub(super) data_segments: u32,
    pub(super) flags: u32,
}

/// What [`Departure::read_plain`] finds.
pub enum Plain {
    Segment(Departure),
    Datagram,
    /// It takes [`Departure::read`].
    Unusual,
}

impl Departure {
    #[inline(always)]
    pub fn read<B: Bytes + ?Sized>(bytes: &B, link: Link, offload: Offload) -> Option<Self> {
        Self::of(bytes, &packet::parse(bytes, link).ok()?, offload)
    }

    /// What [`Self::read`] gives, at a fraction of the cost, for a frame of the usual shape whose
    /// headers all lie in `bytes`.
    #[inline(always)]
    pub fn read_plain<B: Bytes + ?Sized>(bytes: &B, offload: Offload) -> Plain {
        match packet::parse_plain_ipv4(bytes) {
            Some(packet) => Self::of_plain(bytes, &packet, offload),
            None => match packet::parse_plain_ipv6(bytes) {
                Some(packet) => Self::of_plain(bytes, &packet, offload),
                None => Plain::Unusual,
            },
        }
    }

    #[inline(always)]
    fn of_plain<B: Bytes + ?Sized>(bytes: &B, packet: &Packet, offload: Offload) -> Plain {
        if packet.protocol == protocol::UDP {
            return Plain::Datagram;
        }
        Self::of(bytes, packet, offload).map_or(Plain::Unusual, Plain::Segment)
    }

    #[inline(always)]
    fn of<B: Bytes + ?Sized>(bytes: &B, packet: &Packet, offload: Offload) -> Option<Self> {
        if packet.protocol != protocol::TCP || packet.fragment != Fragment::Whole {
            return None;
        }
        let tcp = bytes.read::<Tcp>(packet.transport_offset)?;
        let headers = packet.transport_offset - packet.ip_offset + tcp.header_length();
        let payload = offload.ip_length(packet).saturating_sub(headers);
        let length = payload + u32::from(tcp.flags & (SYN | FIN) != 0);
        Some(Self {
            remote: packet.destination,
            endpoints: endpoints(packet.source, tcp.ports.source(), tcp.ports.destination()),
            end: tcp.sequence().wrapping_add(length),
            acknowledgment: tcp.acknowledgment(),
            data_segments: offload.segments(payload).min(payload),
            flags: tcp.flags.into(),
        })
    }

    #[inline(always)]
    pub(super) fn has(&self, any_flag: u8) -> bool {
        self.flags & u32::from(any_flag) != 0
    }
}

/// The last four bytes are enough to tell this host's own addresses apart.
#[inline(always)]
fn endpoints(local: Address, local_port: u16, remote_port: u16) -> u64 {
    u64::from(local.ipv4_word()) << 32 | u64::from(local_port) << 16 | u64::from(remote_port)
}
