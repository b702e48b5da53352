//! Entries of lists that reach further than they seem to.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::first_few;
use crate::policy::Policy;

/// Lists of reserved space go as far as 224.0.0.0/3. Nothing that is published is wider.
const WIDEST_USUAL_IPV4: u8 = 3;
const GLOBAL_IPV6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);

pub(super) fn warnings(policy: &Policy) -> Vec<String> {
    let lists = &policy.lists;
    let blocked_proxies = policy.all_proxies().filter_map(|proxy| {
        let block = lists.block_of(*proxy)?;
        Some(format!(
            "the proxy {proxy} is inside the block of {block}, and so is every client behind it; add the proxy to `allow`"
        ))
    });
    let faults = lists.file_faults.iter().map(|it| it.message.clone());
    faults.chain(first_few(blocked_proxies)).collect()
}

/// What looks like a slip in a prefix, given with the host bits that it was written with.
pub(in crate::policy) fn doubt_prefix(written: IpNet) -> Option<String> {
    let is_vast = match written {
        IpNet::V4(prefix) => prefix.prefix_len() < WIDEST_USUAL_IPV4,
        IpNet::V6(prefix) => prefix.contains(&GLOBAL_IPV6),
    };
    doubt_host_bits(written).or_else(|| {
        let part = match written.prefix_len() {
            1 if written.addr().is_ipv4() => "half",
            2 if written.addr().is_ipv4() => "a quarter",
            _ => "all",
        };
        is_vast.then(|| {
            format!("`{written}` holds {part} of the internet; correct its length, or remove it")
        })
    })
}

/// `192.0.2.7/24` is how an address is given with its network, but `192.0.2.7/2` has lost a digit.
pub fn doubt_host_bits(written: IpNet) -> Option<String> {
    let (bits_used, one_group) = match written.addr() {
        IpAddr::V4(address) => (u32::BITS - address.to_bits().trailing_zeros(), 8),
        IpAddr::V6(_) if written.prefix_len() >= 64 => return None,
        IpAddr::V6(address) => (u128::BITS - address.to_bits().trailing_zeros(), 16),
    };
    (bits_used > u32::from(written.prefix_len()) + one_group).then(|| {
        let whole = written.trunc();
        format!("`{written}` means all of {whole}; correct its length, or write {whole}")
    })
}
