//! The state of one TCP connection.

use bytemuck::{Pod, Zeroable};

use super::records::Refusal;
use super::rules::{ClassRules, Origin};
use crate::admission::scan::{Identity, Reader};
use crate::{address::Address, atomic::Word};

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
pub const FLOW_BYTES: usize = size_of::<Flow>();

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

/// The value of `FLOWS`.
///
/// Ingress and egress may run at once. Each writes its own [`Half`], and they write the [`Turn`] in
/// turns. Whatever must happen exactly once is a [`Word`]; any other race costs one sample.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub head: FlowHead,
    pub(crate) client: Half,
    pub(crate) server: Half,
    pub(crate) turn: Turn,
    pub(crate) identity: Identity,
    pub(crate) tombstone: Tombstone,
    /// 1 while the connection counts against `counted_source`.
    pub(crate) is_counted: Word,
    pub(crate) counted_source: Address,
    /// When the next request was first deferred or parked; 0 if it was not.
    pub(crate) held_since_ns: u64,
    /// This host's first sequence number after its SYN.
    pub(crate) first_sequence: u32,
    /// Of the policy that gave `service`, `protocol` and `origin`.
    pub(crate) generation: u32,
    pub(crate) origin: Origin,
    pub(crate) service: u16,
    pub(crate) protocol: u8,
    pub(crate) mode: Mode,
    pub(crate) parking: Parking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(crate) enum Mode {
    /// Only its bytes and its end are of interest.
    Untimed = 0,
    Timed,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(crate) enum Parking {
    Allowed = 0,
    /// The next copy of the parked segment is the daemon's.
    Released,
    /// The client has closed, so nobody may be waiting.
    Abandoned,
}

/// What one end has sent.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(crate) struct Half {
    pub reader: Reader,
    /// The sequence number of the first byte not yet read.
    pub next: u32,
    /// The most that the other end has acknowledged.
    pub acknowledged: u32,
    pub has_closed: bool,
    /// Its first payload is still to come.
    pub is_silent: bool,
}

/// The latest request.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(crate) struct Turn {
    /// A [`Ticket`](super::slots::Ticket).
    pub ticket: Word,
    /// When its latest byte came.
    pub asked_ns: u64,
    /// When a TLS record came that was the reply unless another follows; 0 if none did.
    pub perhaps_answered_ns: u64,
    pub class: ClassRules,
    pub tenant: u16,
    pub pool: u16,
    pub in_flight: u16,
    /// It is unanswered.
    pub is_open: bool,
    pub is_complete: bool,
    /// Whether the wait for the reply will say something about the server.
    pub gives_sample: bool,
}

/// What is left of a refused connection.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(crate) struct Tombstone {
    pub since_ns: u64,
    pub refusal: Refusal,
    /// The client's highest sequence end.
    pub highest: u32,
    /// Past the reply and its FIN.
    pub reply_end: u32,
}

impl Flow {
    /// HTTP requests whose response has not begun.
    #[inline(always)]
    pub(crate) fn unanswered(&self) -> u32 {
        let difference = (self.client.reader.count).wrapping_sub(self.server.reader.count);
        (difference as i32).max(0) as u32
    }
}
