//! Ties a connection to its service and its client's origin, under the policy in force.

use super::turn;
use crate::address::Address;
use crate::admission::kernel::{Kernel, Maps};
use crate::admission::layout::flow::{Flow, Mode};
use crate::admission::layout::records::NO_SERVICE;
use crate::admission::layout::rules::{Origin, OriginKey, ServiceKey, protocol};
use crate::admission::work::Work;

/// The service that names the server's address, else the one that names none.
#[inline(never)]
pub fn service(maps: &impl Maps, work: &Work) -> u16 {
    let segment = &work.segment;
    if !segment.is_on_service_port {
        return NO_SERVICE;
    }
    let mut key = ServiceKey {
        address: segment.key.server,
        half: work.half(),
        port: segment.key.server_port,
        kind: segment.kind.into(),
    };
    if let Some(id) = maps.service_id(&key) {
        return *id as u16;
    }
    key.address = Address::default();
    maps.service_id(&key).map_or(NO_SERVICE, |id| *id as u16)
}

#[inline(always)]
pub fn origin(maps: &impl Maps, half: u32, address: &Address) -> Origin {
    let address = address.octets();
    let origin = maps.origin(OriginKey { half, address });
    origin.copied().unwrap_or_default()
}

/// Binds a flow that has just been made.
#[inline(always)]
pub fn begin(maps: &impl Maps, work: &mut Work) {
    let service = service(maps, work);
    let (half, flow) = (work.half(), &mut work.new_flow);
    (flow.generation, flow.service) = (work.generation, service);
    if let Some(rules) = maps.service_rules(half, service) {
        (flow.protocol, flow.mode) = (rules.protocol, mode_of(rules.protocol));
        flow.origin = origin(maps, half, &work.segment.key.client);
        flow.turn.tenant = flow.origin.tenant;
    }
}

/// After a reload. A connection whose service is the same keeps its place in the stream.
#[inline(never)]
pub fn renew(kernel: &impl Kernel, work: &Work, flow: &mut Flow) {
    let service = service(kernel, work);
    let protocol = (kernel.service_rules(work.half(), service)).map_or(0, |rules| rules.protocol);
    flow.generation = work.generation;
    let origin = origin(kernel, work.half(), &work.segment.key.client);
    if flow.turn.tenant == flow.origin.tenant {
        flow.turn.tenant = origin.tenant;
    }
    (flow.origin, flow.service) = (origin, service);
    if protocol != flow.protocol {
        turn::free_slot(kernel, flow);
        (flow.protocol, flow.mode) = (protocol, mode_of(protocol));
        flow.client.reader.join_late();
        flow.server.reader.join_late();
    }
}

#[inline(always)]
fn mode_of(protocol: u8) -> Mode {
    match protocol {
        protocol::HTTP | protocol::TLS | protocol::TCP => Mode::Timed,
        _ => Mode::Untimed,
    }
}
