//! Addresses, prefixes and ports.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::policy::Error;
use crate::policy::error::quoted;

/// An IPv4-mapped address comes back as IPv4.
pub fn address(text: &str) -> Result<IpAddr, Error> {
    bare(text)
        .map(|address| address.to_canonical())
        .ok_or_else(|| {
            let advice = "write one like 192.0.2.1 or 2001:db8::1";
            Error::new(format!("{} is not an address; {advice}", quoted(text)))
        })
}

/// A prefix with a length or a netmask, or a bare address. Host bits are cleared.
pub fn prefix(text: &str) -> Result<IpNet, Error> {
    prefix_with_host_bits(text).map(|prefix| prefix.trunc())
}

pub fn prefix_with_host_bits(text: &str) -> Result<IpNet, Error> {
    let wrong = |advice: &str| Error::new(format!("{} is not a prefix; {advice}", quoted(text)));
    let (address, length) = text
        .split_once('/')
        .map_or((text, None), |(a, l)| (a, Some(l.trim())));
    let address = bare(address)
        .ok_or_else(|| wrong("write one like 192.0.2.1, 192.0.2.0/24 or 2001:db8::/32"))?;
    let host = IpNet::from(address);
    let Some(length) = length else {
        return Ok(unmapped(host));
    };
    let from_netmask = || ipnet::ip_mask_to_prefix(length.parse().ok()?).ok();
    length
        .parse()
        .ok()
        .or_else(from_netmask)
        .and_then(|length| IpNet::new(address, length).ok())
        .map(unmapped)
        .ok_or_else(|| {
            wrong(&format!(
                "its length must be 0 to {}",
                host.max_prefix_len()
            ))
        })
}

pub fn port(text: &str) -> Result<u16, Error> {
    text.trim()
        .parse()
        .ok()
        .filter(|port| *port != 0)
        .ok_or_else(|| {
            Error::new(format!(
                "{} is not a port; use a number from 1 to 65535",
                quoted(text)
            ))
        })
}

fn bare(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let bracketed = text
        .strip_prefix('[')
        .and_then(|text| text.strip_suffix(']'));
    bracketed.unwrap_or(text).parse().ok()
}

/// Dual-stack servers log IPv4 clients as `::ffff:192.0.2.1`, and lists are made from logs.
fn unmapped(prefix: IpNet) -> IpNet {
    match (prefix, prefix.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) if mapped.prefix_len() >= 96 => {
            Ipv4Net::new_assert(address, mapped.prefix_len() - 96).into()
        }
        _ => prefix,
    }
}
