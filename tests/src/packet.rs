//! Building packets, with correct lengths and checksums.

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;

pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const FRAGMENT_HEADER: u8 = 44;
const AUTHENTICATION_HEADER: u8 = 51;
const ICMPV6: u8 = 58;

/// A packet in the making. Its frames go from the testbed's client to its server.
#[derive(Clone, Debug)]
#[must_use]
pub struct Packet {
    source: IpAddr,
    destination: IpAddr,
    protocol: u8,
    /// The transport header, without its lengths and checksum.
    header: Vec<u8>,
    payload: Vec<u8>,
    vlan_tags: Vec<[u16; 2]>,
    ipv4_options: Vec<u8>,
    /// The type and length of each IPv6 extension header.
    extensions: Vec<(u8, usize)>,
    /// The offset in bytes, and whether more fragments follow.
    fragment: Option<(u16, bool)>,
}

impl Packet {
    /// A packet with no transport header, such as a later fragment.
    pub fn raw(source: IpAddr, destination: IpAddr, protocol: u8) -> Self {
        Self {
            source,
            destination,
            protocol,
            header: Vec::new(),
            payload: Vec::new(),
            vlan_tags: Vec::new(),
            ipv4_options: Vec::new(),
            extensions: Vec::new(),
            fragment: None,
        }
    }

    /// A segment with the ACK flag.
    pub fn tcp(source: impl Into<SocketAddr>, destination: impl Into<SocketAddr>) -> Self {
        Self::with_ports(source.into(), destination.into(), TCP, 20)
            .flags(ACK)
            .window(u16::MAX)
    }

    pub fn udp(source: impl Into<SocketAddr>, destination: impl Into<SocketAddr>) -> Self {
        Self::with_ports(source.into(), destination.into(), UDP, 8)
    }

    /// ICMP for the addresses' version of IP.
    pub fn icmp(source: IpAddr, destination: IpAddr, kind: u8, code: u8) -> Self {
        let protocol = if source.is_ipv4() { ICMP } else { ICMPV6 };
        Self {
            header: vec![kind, code, 0, 0, 0, 0, 0, 0],
            ..Self::raw(source, destination, protocol)
        }
    }

    fn with_ports(
        source: SocketAddr,
        destination: SocketAddr,
        protocol: u8,
        length: usize,
    ) -> Self {
        Self {
            header: vec![0; length],
            ..Self::raw(source.ip(), destination.ip(), protocol)
        }
        .set(0, &source.port().to_be_bytes())
        .set(2, &destination.port().to_be_bytes())
    }

    fn set(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.header[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn seq(self, number: u32) -> Self {
        self.set(4, &number.to_be_bytes())
    }

    pub fn ack(self, number: u32) -> Self {
        self.set(8, &number.to_be_bytes())
    }

    pub fn flags(self, flags: u8) -> Self {
        self.set(13, &[flags])
    }

    pub fn window(self, window: u16) -> Self {
        self.set(14, &window.to_be_bytes())
    }

    pub fn tcp_options(mut self, options: &[u8]) -> Self {
        self.header.extend(padded(options));
        self
    }

    pub fn payload(mut self, payload: impl AsRef<[u8]>) -> Self {
        self.payload = payload.as_ref().to_vec();
        self
    }

    /// Adds a tag, inside those added before.
    pub fn vlan(mut self, ether_type: u16, id: u16) -> Self {
        self.vlan_tags.push([ether_type, id]);
        self
    }

    pub fn ipv4_options(mut self, options: &[u8]) -> Self {
        self.ipv4_options = padded(options);
        self
    }

    /// Adds an IPv6 extension header of `length` bytes, a multiple of 8, filled with zeroes.
    pub fn extension(mut self, kind: u8, length: usize) -> Self {
        self.extensions.push((kind, length));
        self
    }

    pub fn fragment(mut self, offset_bytes: u16, more: bool) -> Self {
        self.fragment = Some((offset_bytes, more));
        self
    }

    /// The bytes from the Ethernet header on.
    pub fn frame(&self) -> Vec<u8> {
        let ether_type = if self.source.is_ipv4() {
            0x0800
        } else {
            0x86dd
        };
        let words = self.vlan_tags.iter().flatten().copied().chain([ether_type]);
        let link: Vec<u8> = words.flat_map(u16::to_be_bytes).collect();
        [&SERVER_MAC[..], &CLIENT_MAC, &link, &self.ip()].concat()
    }

    /// The bytes from the IP header on.
    pub fn ip(&self) -> Vec<u8> {
        let addresses = match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => [from.octets(), to.octets()].concat(),
            (IpAddr::V6(from), IpAddr::V6(to)) => [from.octets(), to.octets()].concat(),
            _ => panic!(
                "a packet cannot go from {} to {}",
                self.source, self.destination
            ),
        };
        let transport = self.transport(&addresses);
        if self.source.is_ipv4() {
            self.ipv4(&addresses, &transport)
        } else {
            self.ipv6(&addresses, &transport)
        }
    }

    fn transport(&self, addresses: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.header[..], &self.payload].concat();
        if self.header.is_empty() {
            return bytes;
        }
        let length = (bytes.len() as u16).to_be_bytes();
        let mut pseudo_header = [addresses, &[0, self.protocol], &length].concat();
        let checksum_at = match self.protocol {
            TCP => {
                bytes[12] = ((self.header.len() / 4) as u8) << 4;
                16
            }
            UDP => {
                bytes[4..6].copy_from_slice(&length);
                6
            }
            _ => 2,
        };
        if self.protocol == ICMP {
            pseudo_header.clear();
        }
        let sum = Sum16BitWords::new()
            .add_slice(&pseudo_header)
            .add_slice(&bytes);
        bytes[checksum_at..checksum_at + 2]
            .copy_from_slice(&sum.to_ones_complement_with_no_zero().to_ne_bytes());
        bytes
    }

    fn ipv4(&self, addresses: &[u8], transport: &[u8]) -> Vec<u8> {
        let header_length = 20 + self.ipv4_options.len();
        let fragment = self
            .fragment
            .map_or(0, |(offset, more)| (offset / 8) | (u16::from(more) << 13));
        let mut header = [
            &[0x40 | (header_length / 4) as u8, 0][..],
            &((header_length + transport.len()) as u16).to_be_bytes(),
            &[0, 1],
            &fragment.to_be_bytes(),
            &[64, self.protocol, 0, 0],
            addresses,
            &self.ipv4_options,
        ]
        .concat();
        let sum = Sum16BitWords::new().add_slice(&header).ones_complement();
        header[10..12].copy_from_slice(&sum.to_ne_bytes());
        [&header, transport].concat()
    }

    fn ipv6(&self, addresses: &[u8], transport: &[u8]) -> Vec<u8> {
        // Each header names the one after it, so build from the inside out.
        let (mut next, mut body) = (self.protocol, transport.to_vec());
        if let Some((offset, more)) = self.fragment {
            body = [
                &[next, 0][..],
                &(offset | u16::from(more)).to_be_bytes(),
                &[0, 0, 0, 1],
                &body,
            ]
            .concat();
            next = FRAGMENT_HEADER;
        }
        for &(kind, length) in self.extensions.iter().rev() {
            let units = if kind == AUTHENTICATION_HEADER {
                length / 4 - 2
            } else {
                length / 8 - 1
            };
            body = [&[next, units as u8][..], &vec![0; length - 2], &body].concat();
            next = kind;
        }
        // Neighbour discovery is valid only with the highest hop limit.
        [
            &[0x60, 0, 0, 0][..],
            &(body.len() as u16).to_be_bytes(),
            &[next, 255],
            addresses,
            &body,
        ]
        .concat()
    }
}

fn padded(options: &[u8]) -> Vec<u8> {
    let mut bytes = options.to_vec();
    bytes.resize(options.len().next_multiple_of(4), 0);
    bytes
}
