//! The state of one TCP connection, with a part for each stage.

use bytemuck::{Pod, Zeroable};

use super::layout::budgets::ClientKeys;
use super::layout::flow::FlowHead;
use super::layout::records::Refusal;
use super::layout::rules::{ClassRules, Origin};
use super::protocol::{Conversation, Side};
use crate::{address::Address, atomic::Word};

/// The size of a value of `FLOWS`. The daemon reads only the [`FlowHead`] at its start.
pub const FLOW_BYTES: usize = size_of::<Flow>();

/// The value of `FLOWS`.
///
/// Ingress and egress may run at once. Each writes its own [`Half`] and reader, and they write the
/// [`InFlight`] in turns. Whatever must happen exactly once is a [`Word`]; any other race costs one
/// sample.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub head: FlowHead,
    /// The programs that hold the entry, and the table itself until `is_removed`.
    pub(super) holders: Word,
    pub(super) is_removed: Word,
    pub(super) tcp: Connection,
    pub(super) binding: Binding,
    pub(super) conversation: Conversation,
    /// The request of stream 0.
    pub(super) request: InFlight,
    pub(super) account: Account,
    pub(super) holding: Holding,
    pub(super) tombstone: Tombstone,
}

#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Connection {
    /// Tells it from every other, and from a later one on the same ports.
    pub id: u64,
    /// The cookie of the server's socket; 0 if none is known on this host.
    pub socket: u64,
    pub client: Half,
    pub server: Half,
    /// 1 while it counts against `counted_source`.
    pub is_counted: Word,
    pub counted_source: Address,
    /// Of this host's latest segment.
    pub way_back: Link,
    /// The client's key and the server's, in network order, if it is Multipath TCP.
    pub multipath_keys: [u64; 2],
    /// This host's first sequence number after its SYN.
    pub first_sequence: u32,
    /// The server's, or its first after an upgrade to HTTP/2.
    pub server_start: u32,
    /// Of the server's latest segment; 0 if it had none.
    pub server_timestamp: u32,
}

impl Connection {
    #[inline(always)]
    pub fn half(&mut self, side: Side) -> &mut Half {
        match side {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }

    #[inline(always)]
    pub fn is_multipath(&self) -> bool {
        self.multipath_keys[0] != 0
    }
}

/// What one end has sent.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Half {
    /// The sequence number of the first byte not yet read, and of the first not yet metered.
    pub next: u32,
    pub metered: u32,
    /// The most that the other end has acknowledged.
    pub acknowledged: u32,
    /// The sequence number of its FIN, which may have come out of order.
    pub fin: u32,
    pub has_sent_fin: bool,
    pub has_closed: bool,
}

/// Where a frame crosses an interface.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Link {
    /// Destination and source; all zeros on a device without Ethernet.
    pub macs: [[u16; 3]; 2],
    pub ifindex: u32,
}

/// An entry of the array `HALF_OPEN`: a handshake that has not ended.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct HalfOpen {
    /// A [`Proof`](super::tcp::handshake::Proof).
    pub(super) proof: Word,
    pub(super) way_back: [Word; 2],
}

/// An entry of the array `BYPASSES`, one cache line long.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Bypass {
    /// How far the server has sent, and how far it has acknowledged. All of that is metered.
    pub(super) numbers: Word,
    /// The ports with the policy's generation, and then the addresses.
    pub(super) ends: [Word; 5],
    pub(super) service: Word,
    /// The [`Connection::id`] of its flow.
    pub(super) owner: Word,
}

/// Whose connection it is, under the policy of `generation`.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Binding {
    /// The remote end, or the address in its PROXY header.
    pub client: Address,
    pub origin: Origin,
    pub generation: u32,
    pub service: u16,
    /// The remote end is a listed proxy.
    pub is_proxied: bool,
}

/// Whom the connection's use is booked to.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Account {
    /// Of the latest request.
    pub class: ClassRules,
    pub billed: u32,
    pub responses: u32,
    pub tenant: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Phase {
    /// There is no request.
    Done = 0,
    Arriving,
    Waiting,
    /// The response has begun.
    Responding,
    /// The network has yet to take what the server has written.
    Draining,
    /// The client reads more slowly than the server writes.
    ReadSlowly,
}

/// One request, from its admission to the end of its response.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub struct InFlight {
    /// A [`Ticket`](super::slots::Ticket).
    pub(super) ticket: Word,
    /// When its latest byte came.
    pub(super) asked_ns: u64,
    /// When the server read it. A time before `asked_ns` is an earlier request's.
    pub(super) read_ns: u64,
    /// 0 until the response begins.
    pub(super) first_byte_ns: u64,
    /// When the server was last seen to work on it; 0 if it was not.
    pub(super) worked_ns: u64,
    pub(super) client: ClientKeys,
    pub(super) class: u16,
    pub(super) tenant: u16,
    pub(super) pool: u16,
    /// Its pool's count once it had entered.
    pub(super) concurrency: u16,
    pub(super) phase: Phase,
    pub(super) outcome: u8,
    /// Of its sample, so far.
    pub(super) flags: u8,
    /// How many more turns take no slot, since the client has spoken out of turn.
    pub(super) free_turns: u8,
    pub(super) takes_slot: bool,
    pub(super) is_strict: bool,
    pub(super) is_abandoned: bool,
    /// Whether its wait will say something about the server.
    pub(super) gives_sample: bool,
}

/// An entry of the array `STREAMS`: a request of a connection that has several at once.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub struct Stream {
    /// From the connection's id and the stream's; 0 while it is free.
    pub(super) owner: Word,
    pub(super) request: InFlight,
}

/// The connection's next request, if it has been turned away for now.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Holding {
    /// When it was first deferred or parked; 0 if it was not.
    pub since_ns: u64,
    pub parking: Parking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Parking {
    Allowed = 0,
    /// The next copy of the parked segment is the daemon's.
    Released,
    /// The client has closed, so nobody may be waiting.
    Abandoned,
}

/// What is left of a refused connection.
#[derive(Debug, Zeroable)]
#[repr(C)]
pub(super) struct Tombstone {
    pub since_ns: u64,
    pub refusal: Refusal,
    /// The client's highest sequence end.
    pub highest: u32,
    /// Past the reply and its FIN.
    pub reply_end: u32,
    /// Where the reply goes in a Multipath connection's own numbering, if `is_mapped`.
    pub data_sequence: u32,
    pub is_mapped: bool,
    pub is_set: bool,
}
