//! Room for what each stage gives. It lies in a per-CPU map, since a program has 512 bytes of stack.

use bytemuck::Zeroable;

use crate::address::Address;
use crate::admission::act::patch::Patch;
use crate::admission::act::{Action, Draft};
use crate::admission::flow::Flow;
use crate::admission::judge::Request;
use crate::admission::layout::settings::Settings;
use crate::admission::protocol::Scan;
use crate::admission::protocol::http2::{Cursor, Handle};
use crate::admission::segment::Segment;
use crate::admission::tcp::stream::Fresh;

/// Only the hook sees all of it. A stage is given its inputs to read, and its own part to fill.
#[derive(Zeroable)]
#[repr(C)]
pub struct Scratch {
    pub(super) segment: Segment,
    pub(super) fresh: Fresh,
    pub(super) scan: Scan,
    pub(super) request: Request,
    pub(super) draft: Draft,
    pub(super) cursor: Cursor,
    pub(super) handle: Handle,
    pub(super) patch: Patch,
    /// Of an HTTP/2 segment: what is to become of it, and whether its channel is this CPU's.
    pub(super) frames_action: Action,
    pub(super) has_lock: bool,
    /// The segment is a request that is timed in place of others.
    pub(super) is_sampled: bool,
    pub(super) new_flow: Flow,
    pub(super) trace: Trace,
}

/// What each stage made of the packet.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Trace {
    /// The sum of the [`Event`](crate::admission::protocol::Event)s of all its batches.
    pub events: u32,
    pub is_judged: bool,
    pub action: Action,
    pub new_bytes: u32,
    // The rest is filled in only for a client that is traced.
    pub is_from_client: bool,
    pub rank: u8,
    pub client_port: u16,
    pub tenant: u16,
    pub class: u16,
    pub in_flight: u16,
}

impl Scratch {
    /// Of the latest packet, if it was the traced client's: on the wire, or a request through a proxy.
    #[inline(always)]
    pub fn trace_for(&mut self, settings: &Settings) -> Option<&Trace> {
        let words = [settings.traced[0].load(), settings.traced[1].load()];
        let (traced, request, trace) = (Address { words }, &self.request, &mut self.trace);
        let is_traced =
            self.segment.key.client == traced || (trace.is_judged && request.client == traced);
        if traced == Address::default() || !is_traced {
            return None;
        }
        (trace.client_port, trace.is_from_client) =
            (self.segment.key.client_port, self.segment.is_from_client());
        (trace.tenant, trace.class) = (request.tenant, request.learned);
        (trace.rank, trace.in_flight) = (request.rank, request.in_flight);
        Some(trace)
    }
}
