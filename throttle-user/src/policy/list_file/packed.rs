//! Prefixes in a few bytes each, since a million are kept in memory and on disk.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

/// Added to the length of an IPv6 prefix.
const IPV6_MARK: u8 = 64;

/// Sorted, with none twice. Each is its length, and then the bytes of its address that count.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Packed {
    bytes: Arc<[u8]>,
    count: usize,
}

impl Packed {
    pub fn new(mut prefixes: Vec<IpNet>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup();
        let mut bytes = Vec::new();
        for prefix in &prefixes {
            let length = prefix.prefix_len();
            let used = usize::from(length.div_ceil(8));
            match prefix.addr() {
                IpAddr::V4(it) => bytes.extend([length].iter().chain(&it.octets()[..used])),
                IpAddr::V6(it) => {
                    bytes.extend([IPV6_MARK + length].iter().chain(&it.octets()[..used]));
                }
            }
        }
        Self {
            bytes: bytes.into(),
            count: prefixes.len(),
        }
    }

    /// `None` unless they are whole prefixes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut rest, mut count) = (bytes, 0);
        while !rest.is_empty() {
            take_prefix(&mut rest)?;
            count += 1;
        }
        Some(Self {
            bytes: bytes.into(),
            count,
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = IpNet> {
        let mut rest = &*self.bytes;
        std::iter::from_fn(move || take_prefix(&mut rest))
    }

    /// Those that `other` lacks.
    pub fn without(&self, other: &Self) -> impl Iterator<Item = IpNet> {
        let mut others = other.iter().peekable();
        self.iter().filter(move |prefix| {
            while others.next_if(|it| it < prefix).is_some() {}
            others.peek() != Some(prefix)
        })
    }
}

fn take_prefix(bytes: &mut &[u8]) -> Option<IpNet> {
    let first = *bytes.split_off_first()?;
    let length = first.checked_sub(IPV6_MARK).unwrap_or(first);
    let used = bytes.split_off(..usize::from(length.div_ceil(8)))?;
    let mut octets = [0; 16];
    octets.get_mut(..used.len())?.copy_from_slice(used);
    let address = match first {
        ..IPV6_MARK => IpAddr::from(*octets.first_chunk::<4>()?),
        _ => IpAddr::from(octets),
    };
    IpNet::new(address, length).ok()
}
