//! What admission needs from the kernel. The programs implement it with maps and helpers.
//!
//! A lookup in an array cannot fail, but the verifier wants the case handled: the logic gives up
//! with `?`, and the packet passes.

pub use bytemuck::Pod;

use super::layout::flow::{Flow, FlowKey};
use super::layout::records::{Meter, MeterKey, Refused, Sample, Service};
use super::layout::rules::{
    ClassRules, CredentialKey, Origin, OriginKey, Ports, ServiceKey, ServiceRules, TenantRules,
};
use super::layout::settings::{HostRules, Settings};
use super::scan::{RouteQuery, Window};
use super::slots::Ledger;
use crate::{address::Address, atomic::Word, packet::Bytes};

/// The length of the array `HALF_OPEN`, of [`Word`].
pub const HALF_OPEN_CELLS: usize = 1 << 18;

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
    /// Makes the entry if there is none.
    fn meter(&self, key: MeterKey) -> Option<&Meter>;
    fn emit(&self, sample: &Sample);

    fn half_open(&self, index: u32) -> Option<&Word>;
    /// The two directions of a connection may run at once; [`Flow`] says which writes what.
    #[expect(
        clippy::mut_from_ref,
        reason = "the entry lives in a map, not in `self`"
    )]
    fn flow(&self, key: &FlowKey) -> Option<&mut Flow>;
    /// False if the key is taken or the table is full.
    fn insert_flow(&self, key: &FlowKey, flow: &Flow) -> bool;
    fn remove_flow(&self, key: &FlowKey);

    fn counts_connections(&self) -> bool;
    /// The source that a connection counts against, and its limit (0 is none).
    fn connection_budget(&self, address: Address, port: u16) -> Option<(Address, u32)>;
    fn connections(&self, source: &Address) -> Option<&Word>;
    /// Makes an entry of 0, if there is none and the table has room.
    fn insert_connections(&self, source: &Address);
    fn remove_connections(&self, source: &Address);
}

/// The packet in hand.
pub trait Frame: Bytes {
    fn length(&self) -> u32;
    fn ifindex(&self) -> u32;
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()>;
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
    fn random(&self) -> u64;
    /// Takes steps until one returns false, and at most `limit`.
    fn repeat(&self, limit: u32, steps: &mut impl Steps);
}

pub trait Steps {
    fn step(&mut self) -> bool;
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
