//! What the daemon sees of a TCP connection.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;

/// The capacity of the hash maps `FLOWS` and `CONNECTIONS`. Entries are allocated as needed.
pub const MAX_FLOWS: usize = 1 << 18;

/// The bits of a value of `CONNECTIONS` that hold its count. The rest are a tag of its key.
pub const COUNT_MASK: u64 = (1 << 24) - 1;

/// The key of `FLOWS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct FlowKey {
    pub client: Address,
    pub server: Address,
    pub client_port: u16,
    pub server_port: u16,
    /// 1 if this host is the client.
    pub is_outbound: u32,
}

/// The daemon ends a flow by running the program `reap` on a frame that holds this.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ReapOrder {
    /// In place of the Ethernet header that a test run needs.
    pub zeros: u64,
    pub more_zeros: u64,
    pub key: FlowKey,
    /// 1 to end the flow only if this host had its socket, and has it no more.
    pub spares_socket: u64,
}

/// The start of a value of `FLOWS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct FlowHead {
    pub last_seen_ns: u64,
    /// While a request is parked, the time at which it is to be refused; otherwise 0.
    ///
    /// A frame written back to the TAP is admitted if its rank has room. If not, it is refused once
    /// this time has passed or the queue is over its length, and is otherwise parked again. It is
    /// discarded if the client has gone.
    pub parked_until_ns: u64,
    /// Of the parked request.
    pub parked_ifindex: u32,
    pub parked_pool: u8,
    pub parked_rank: u8,
    /// 1 once the connection is refused, or the server has closed its half.
    pub is_ending: u8,
    /// 1 if this host has had the server's socket since the client last sent. When that gives up,
    /// no packet says so. A connection that is forwarded by DNAT never has one.
    pub had_socket: u8,
}

impl FlowHead {
    /// Whether the daemon should reap it.
    pub fn is_stale(&self, now_ns: u64, connection_timeout_ns: u64) -> bool {
        /// Outlasts a client's first five retransmissions.
        const ENDING_TIMEOUT_NS: u64 = 30_000_000_000;
        let timeout_ns = match self.is_ending {
            0 => connection_timeout_ns,
            _ => connection_timeout_ns.min(ENDING_TIMEOUT_NS),
        };
        now_ns.saturating_sub(self.last_seen_ns) > timeout_ns
    }
}
