//! The state of one TCP connection.

use bytemuck::{Pod, Zeroable};

use crate::address::Address;

/// The capacity of the hash maps `FLOWS` and `CONNECTIONS`. Entries are allocated as needed.
pub const MAX_FLOWS: usize = 1 << 18;

/// The key of `FLOWS`. The daemon ends a flow by running the program `reap` on a frame of
/// [`REAP_KEY_OFFSET`] bytes and then this key.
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

/// Past an Ethernet header, which a test run needs and which may be all zeros.
pub const REAP_KEY_OFFSET: u32 = 14;

/// The size of a value of `FLOWS`. The daemon reads only the [`FlowHead`] at its start.
pub const FLOW_BYTES: usize = 320;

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
    pub parked_pool: u16,
    pub parked_rank: u8,
    /// 1 once the connection is refused, or the server has closed its half.
    pub is_ending: u8,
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
