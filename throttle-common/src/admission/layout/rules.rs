//! The tables that a policy compiles to.
//!
//! Each has two halves, 0 and 1. The daemon fills the spare half and then publishes it through
//! [`Settings::generation`](super::settings::Settings::generation).

use bytemuck::{Pod, Zeroable};

use crate::{address::Address, gcra::Rate};

/// Service and pool ids are below these.
pub const MAX_SERVICES: usize = 256;
pub const MAX_POOLS: usize = 256;
/// Tenant ids are below this. Tenant 0 is everyone else; its rules are [`TenantRules::NOBODY`].
pub const MAX_TENANTS: usize = 16_384;
/// A class is a service id, or a route's id of at least [`MAX_SERVICES`], and is below this.
pub const MAX_CLASSES: usize = 8_192;
/// The capacities, for both halves together, of `ROUTES`, `ORIGINS` and `CREDENTIALS`.
pub const ROUTE_ENTRIES: usize = 4 * MAX_CLASSES;
pub const ORIGIN_ENTRIES: usize = 1 << 20;
pub const CREDENTIAL_ENTRIES: usize = 1 << 18;

pub const MAX_PATH_BYTES: usize = 96;
pub const MAX_HEADER_NAME_BYTES: usize = 64;

/// Priorities, best first. A request's is its class's, moved by as many steps as its tenant's is
/// from normal.
pub mod priority {
    pub const CRITICAL: u8 = 0;
    pub const HIGH: u8 = 1;
    pub const NORMAL: u8 = 2;
    pub const LOW: u8 = 3;
}

/// Which requests keep their slots until their responses end, however long that takes.
pub mod strictness {
    pub const NEVER: u8 = 0;
    /// Those of a tenant with a quota of concurrency.
    pub const UNDER_QUOTA: u8 = 1;
    pub const ALWAYS: u8 = 2;
}

/// Whose connections a full pool still accepts, so that it turns away only their requests.
pub mod spared_syns {
    pub const NOBODY: u8 = 0;
    pub const PROXIES: u8 = 1;
    pub const EVERYONE: u8 = 2;
}

/// The bits of [`Ports`], and the values of [`ServiceKey::kind`].
pub mod port_kind {
    pub const INBOUND_TCP: u8 = 1;
    pub const OUTBOUND_TCP: u8 = 2;
    pub const INBOUND_UDP: u8 = 4;
    pub const OUTBOUND_UDP: u8 = 8;
}

/// The array `SERVICE_PORTS`, indexed by half: the kinds of service on each port. It spares other
/// traffic every hash lookup.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ports(pub [u8; 1 << 16]);

impl Ports {
    /// Linux 6.1 forgets that a byte swap leaves 16 bits, so the index needs a mask.
    #[inline(always)]
    pub fn of(&self, port: u16) -> u8 {
        self.0[crate::masked(port.into(), self.0.len())]
    }
}

/// The key of the hash map `SERVICE_IDS`, whose value is a `u32` service id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ServiceKey {
    /// The server's; all zeros for any.
    pub address: Address,
    pub half: u32,
    pub port: u16,
    /// One of [`port_kind`].
    pub kind: u16,
}

/// How one class of request is treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ClassRules {
    /// Charged to quotas, fair shares and meters; at least 1. A request holds one slot at any cost.
    pub cost: u32,
    pub class: u16,
    /// One of [`priority`].
    pub priority: u8,
    /// Refused from this level up; 0 is never.
    pub off_at_level: u8,
    /// 1 if never refused, timed or charged.
    pub exempt: u8,
    /// One of [`strictness`].
    pub strictness: u8,
    /// Of the route's path, so that the longer of two matches wins; 0 for a service.
    pub path_bytes: u16,
}

/// The array `SERVICE_RULES`, indexed by `half * MAX_SERVICES + id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct ServiceRules {
    /// In lower case and padded with zeros; all zeros for none. For `host`, values are read as
    /// host names.
    pub tenant_header: [u8; MAX_HEADER_NAME_BYTES],
    /// For a request that matches no route.
    pub unrouted: ClassRules,
    /// For a request whose path cannot be read: the worst of the service's classes in each
    /// respect, so that hiding a path gains nothing.
    pub unreadable: ClassRules,
    pub pool: u16,
    /// The number of a [`Declared`](crate::admission::protocol::Declared).
    pub protocol: u8,
    /// 1 if `ROUTES` has any for it.
    pub has_routes: u8,
    /// 1 if proxies name their clients in `Forwarded`, and not in `X-Forwarded-For`.
    pub uses_forwarded: u8,
    /// 1 if a refusal lets pages of any origin read it.
    pub cors: u8,
    /// 1 if `tenant_header` is `host`.
    pub tenant_header_is_host: u8,
    /// One of [`spared_syns`].
    pub spares_syns: u8,
    /// 1 if `auto` times TLS even where the client offers no HTTP.
    pub is_probably_web: u64,
    /// Of `tenant_header` in HPACK's static table; 0 if it is not there.
    pub tenant_header_index: u64,
}

impl ServiceRules {
    /// Whether a request's path or fields can change how it is judged.
    #[inline(always)]
    pub fn reads_heads(&self) -> bool {
        self.has_routes != 0 || self.tenant_header[0] != 0
    }
}

/// With the longest head, and the headers of IPv6 and Multipath TCP, this much HTML still fits the
/// 1,280 bytes that any IPv6 path carries. A reply has to be one segment: the kernel keeps no timer,
/// so only a request that stays unacknowledged makes it send again.
pub const MAX_HTML_BYTES: usize = 850;
pub const PAGE_BYTES: usize = 992;

/// The end of a refusal for browsers: the fields that describe the HTML, and then that.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Page {
    /// Padded with zeros.
    pub bytes: [u64; PAGE_BYTES / 8],
    pub length: u32,
    /// Of its 16-bit words, for the checksum.
    pub sum: u32,
}

impl Page {
    pub fn new(text: &[u8]) -> Self {
        let mut page = Self::zeroed();
        bytemuck::bytes_of_mut(&mut page.bytes)[..text.len()].copy_from_slice(text);
        let words: &[u16] = bytemuck::cast_slice(&page.bytes);
        page.sum = words.iter().copied().map(u32::from).sum();
        page.length = text.len() as u32;
        page
    }
}

impl Default for Page {
    fn default() -> Self {
        Self::zeroed()
    }
}

/// The data of a key in the trie `ROUTES`, whose value is [`ClassRules`].
///
/// A request's path is matched with escapes decoded, repeated slashes folded, parameters left out
/// and a zero at its end; a route's must be in that form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct RouteKey {
    pub half: u16,
    pub service: u16,
    /// From [`method_id`]; 0 for any.
    pub method: u32,
    pub path: [u8; MAX_PATH_BYTES],
}

impl RouteKey {
    /// The trie's prefix length for a path of `path_bytes`.
    #[inline(always)]
    pub const fn prefix_bits(path_bytes: u32) -> u32 {
        (8 + path_bytes) * 8
    }
}

/// Adds one letter to a method's id.
#[inline(always)]
pub const fn method_step(id: u32, letter: u8) -> u32 {
    id.wrapping_mul(97).wrapping_add(letter as u32)
}

/// Of a method in upper case.
pub const fn method_id(method: &[u8]) -> u32 {
    match method {
        [] => 0,
        [start @ .., last] => method_step(method_id(start), *last),
    }
}

/// The data of a key in the trie `ORIGINS`, whose value is an [`Origin`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct OriginKey {
    pub half: u32,
    pub address: [u8; 16],
}

impl OriginKey {
    /// The trie's prefix length for the first `address_bits` of all 128.
    #[inline(always)]
    pub const fn prefix_bits(address_bits: u32) -> u32 {
        32 + address_bits
    }
}

/// All that is known of a prefix: only the longest match is read, so it repeats what wider ones say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    pub tenant: u16,
    /// One of [`proxy`].
    pub proxy: u16,
}

/// Values of [`Origin::proxy`].
pub mod proxy {
    pub const NONE: u16 = 0;
    /// Believed when it names its client in a PROXY header or in an HTTP header.
    pub const SETS_HEADERS: u16 = 1;
    /// Believed only for a PROXY header: the HTTP headers are its client's own.
    pub const PASSES_HEADERS: u16 = 2;
}

/// The key of the hash map `CREDENTIALS`, whose value is a `u32` tenant id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct CredentialKey {
    /// From [`credential::digest`](super::credential::digest).
    pub digest: u64,
    pub half: u64,
}

/// The array `TENANT_RULES`, indexed by `half * MAX_TENANTS + id`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TenantRules {
    /// In units of cost.
    pub requests: Rate,
    /// Payload in both directions, paid after the fact: a tenant in debt is refused.
    pub bytes: Rate,
    /// 0 is unlimited.
    pub concurrency: u32,
    /// In thousandths.
    pub weight_milli: u32,
    /// The part of a pool's capacity, in millionths, that the tenant gets at the best rank.
    pub reserved_ppm: u32,
    /// One of [`priority`].
    pub priority: u32,
}

impl TenantRules {
    pub const NOBODY: Self = Self {
        requests: Rate::UNLIMITED,
        bytes: Rate::UNLIMITED,
        concurrency: 0,
        weight_milli: 1000,
        reserved_ppm: 0,
        priority: priority::NORMAL as u32,
    };
}
