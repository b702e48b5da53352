//! Entries that are wider than any list means them, or narrower.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::policy::{Error, doubt_host_bits};

/// The largest holders have two /8s side by side.
const WIDEST_IPV4: u8 = 6;
/// Multicast and reserved space, which lists of bogons give as one prefix.
const UNUSED_IPV4: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3);
/// A regional registry has a /12 or two. Lists of bogons hold wider prefixes, but between those.
const WIDEST_IPV6: u8 = 11;
const REGISTRIES_IPV6: [u16; 6] = [0x2001, 0x2400, 0x2600, 0x2800, 0x2a00, 0x2c00];

/// Refuses a prefix that has lost a digit, or that holds much of the internet.
pub(super) fn check(written: IpNet) -> Result<(), Error> {
    if let Some(doubt) = doubt_host_bits(written) {
        return Err(Error::new(doubt));
    }
    let is_vast = match written {
        IpNet::V4(prefix) => prefix.prefix_len() < WIDEST_IPV4 && !UNUSED_IPV4.contains(&prefix),
        IpNet::V6(prefix) => {
            let holds =
                |group: &u16| prefix.contains(&Ipv6Addr::from_bits(u128::from(*group) << 112));
            prefix.prefix_len() < WIDEST_IPV6 && REGISTRIES_IPV6.iter().any(holds)
        }
    };
    if is_vast {
        return Err(Error::new(format!(
            "`{written}` holds much of the internet; correct it, or move it into the config if it is meant"
        )));
    }
    Ok(())
}

/// What the bare numbers behind addresses are. Feeds put a count of reports there, but so many
/// addresses are odd that one line soon shows a count to be neither a length nor a size.
#[derive(Default)]
pub(super) enum Numbers {
    #[default]
    NoneYet,
    /// Each so far makes a network of its address. This is the first, and its line.
    Widths(u32, usize),
    Counts,
}

impl Numbers {
    pub fn note(&mut self, line: usize, address: IpAddr, number: u32) {
        let is_aligned = |length: u32| {
            let prefix = u8::try_from(length)
                .ok()
                .and_then(|it| IpNet::new(address, it).ok());
            prefix.is_some_and(|it| it.network() == address)
        };
        let bits = u32::from(IpNet::from(address).max_prefix_len());
        // Registries give a size as a power of two, or as so many /24s.
        let is_size = number >= 4 && number.is_power_of_two() && is_aligned(bits - number.ilog2())
            || number >= 256 && number.is_multiple_of(256) && is_aligned(bits - 8);
        match self {
            // As a size or as a length, it would be the address alone.
            _ if number == 1 || number == bits && !is_size => {}
            _ if !is_size && !is_aligned(number) => *self = Self::Counts,
            Self::NoneYet => *self = Self::Widths(number, line),
            _ => {}
        }
    }

    /// With its line, once the whole file is read.
    pub fn doubt(&self) -> Option<(usize, Error)> {
        let Self::Widths(number, line) = *self else {
            return None;
        };
        let message = format!(
            "`{number}` follows an address, and could be the length or size of a network; write that like 192.0.2.0/24, or remove the number"
        );
        Some((line, Error::new(message)))
    }
}
