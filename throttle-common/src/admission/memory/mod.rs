//! What admission needs from the kernel. The programs implement it with maps and helpers, and
//! [`in_memory`] on the host, for tests and fuzzing.
//!
//! A lookup in an array cannot fail, but the verifier wants the case handled: the logic gives up
//! with `?`, and the packet passes.

#[cfg(not(target_arch = "bpf"))]
pub mod in_memory;

pub use bytemuck::Pod;

use super::flow::{Bypass, Flow, HalfOpen, Stream};
use super::layout::flow::FlowKey;
use super::layout::reads::Read;
use super::layout::records::{Meter, MeterKey, Refused, Sample, Service};
use super::layout::remotes::Remote;
use super::layout::rules::{
    ClassRules, CredentialKey, Origin, OriginKey, Ports, ServiceKey, ServiceRules, TenantRules,
};
use super::layout::settings::{Editing, HostRules, Settings};
use super::protocol::http2::Channel;
use super::protocol::{RouteQuery, Window};
use super::slots::{self, LeaseClock, Ledger, Ticket};
use crate::{address::Address, atomic::Word, packet::Bytes};

/// The lengths of the arrays `BYPASSES`, `HALF_OPEN`, `NEW_SOCKETS` and `STREAMS`.
pub const BYPASS_CELLS: usize = 1 << 10;
pub const HALF_OPEN_CELLS: usize = 1 << 18;
pub const NEW_SOCKET_CELLS: usize = 1 << 16;
pub const MAX_STREAMS: usize = 1 << 16;

pub trait Maps: Ledger {
    fn settings(&self) -> Option<&Settings>;
    fn host_rules(&self, half: u32) -> Option<&HostRules>;
    fn ports(&self, half: u32) -> Option<&Ports>;
    fn service_id(&self, key: &ServiceKey) -> Option<&u32>;
    /// `None` for [`NO_SERVICE`](super::layout::records::NO_SERVICE).
    fn service_rules(&self, half: u32, id: u16) -> Option<&ServiceRules>;
    fn tenant_rules(&self, half: u32, id: u16) -> Option<&TenantRules>;
    fn route(&self, query: &RouteQuery) -> Option<&ClassRules>;
    fn origin(&self, key: OriginKey) -> Option<&Origin>;
    fn credential(&self, key: &CredentialKey) -> Option<&u32>;

    fn share(&self, index: u32) -> Option<&Word>;
    fn service(&self, id: u16) -> Option<&Service>;
    fn refused(&self, index: u32) -> Option<&Refused>;
    fn remote(&self, index: u32) -> Option<&Remote>;
    /// Makes the entry if there is none.
    fn meter(&self, key: MeterKey) -> Option<&Meter>;
    fn emit(&self, sample: &Sample);

    /// The cookie of the socket that sent a SYN-ACK, until its handshake ends.
    fn new_socket(&self, index: u32) -> Option<&Word>;
    fn socket_read(&self, index: u32) -> Option<&Read>;
    /// By a slot's index: that of its request's [`Read`].
    fn slot_read(&self, index: u32) -> Option<&Word>;

    fn bypass(&self, index: u32) -> Option<&Bypass>;
    fn half_open(&self, index: u32) -> Option<&HalfOpen>;
    #[expect(clippy::mut_from_ref, reason = "the entry lives in a map")]
    fn stream(&self, index: u32) -> Option<&mut Stream>;
    /// The two directions of a connection may run at once; [`Flow`] says which writes what. A removed
    /// entry's memory may be another key's at once.
    #[expect(
        clippy::mut_from_ref,
        reason = "the entry lives in a map, not in `self`"
    )]
    fn flow(&self, key: &FlowKey) -> Option<&mut Flow>;
    /// False if the key is taken or the table is full.
    fn insert_flow(&self, key: &FlowKey, flow: &Flow) -> bool;
    fn remove_flow(&self, key: &FlowKey);

    /// By the id of a flow that the caller holds.
    #[expect(clippy::mut_from_ref, reason = "the entry lives in a map")]
    fn channel(&self, id: u64) -> Option<&mut Channel>;
    /// Makes the entry, all zeros, if there is none.
    #[expect(clippy::mut_from_ref, reason = "the entry lives in a map")]
    fn make_channel(&self, id: u64) -> Option<&mut Channel>;
    fn remove_channel(&self, id: u64);
    fn editing(&self) -> Option<&Editing>;

    /// By the gate's lists.
    fn is_blocked(&self, address: &Address) -> bool;
    fn counts_connections(&self) -> bool;
    /// The source that a connection counts against, and its limit (0 is none).
    fn connection_budget(&self, address: Address, port: u16) -> Option<(Address, u32)>;
    fn connections(&self, source: &Address) -> Option<&Word>;
    /// False if the key is taken or the table is full.
    fn insert_connections(&self, source: &Address, word: u64) -> bool;
    fn remove_connections(&self, source: &Address);
}

/// The packet in hand.
pub trait Frame: Bytes {
    /// The start of the frame, which can be read at constant offsets with no helper.
    fn headers(&self) -> impl Bytes;
    fn length(&self) -> u32;
    fn ifindex(&self) -> u32;
    /// False for a frame that this host has received, and sends on.
    fn is_from_socket(&self) -> bool;
    /// The cookie of the socket that sends it; 0 if it has none.
    fn socket(&self) -> u64;
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()>;
    fn store(&self, offset: u32, length: u32, window: &Window) -> Option<()>;
    fn write<T: Pod>(&self, offset: u32, value: &T) -> Option<()>;
    fn resize(&self, length: u32) -> Option<()>;
    fn grow_head(&self, length: u32) -> Option<()>;
    /// Adds to the TCP checksum at `offset`, which the device may be left to finish.
    fn add_to_checksum(&self, offset: u32, sum: u32, is_pseudo_header: bool) -> Option<()>;
    fn send_copy(&self, ifindex: u32, way: Way);
    /// Takes effect if the verdict is [`Verdict::Redirect`].
    fn redirect(&self, ifindex: u32, way: Way);
}

pub trait Kernel: Maps + Frame {
    fn now_ns(&self) -> u64;
    /// It lags by up to a timer tick, and is several times cheaper to read.
    fn coarse_now_ns(&self) -> u64;
    fn random(&self) -> u64;
    fn route_to_server(&self, key: &FlowKey) -> Route;
    /// Whether the server's end of the connection is an open socket of this host.
    fn has_socket(&self, key: &FlowKey) -> bool;
    /// Takes steps until one returns false, and at most `limit`.
    fn repeat(&self, limit: u32, steps: &mut impl Steps);

    /// [`slots::take`], which the programs export so that the verifier walks it once.
    fn take_slot(&self, claim: Ticket, clock: LeaseClock) -> Ticket
    where
        Self: Sized,
    {
        slots::take(self, claim, clock, self.random())
    }
}

pub trait Steps {
    fn step(&mut self) -> bool;
}

/// Where this host sends a packet that comes in by the present interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Here,
    Elsewhere,
    /// Forwarding is off.
    NotRouting,
}

/// Through an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop,
    Redirect,
}
