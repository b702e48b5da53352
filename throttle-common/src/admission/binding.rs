//! Ties traffic to its service and to its client's origin, under the policy in force.

use super::flow::Flow;
use super::layout::records::NO_SERVICE;
use super::layout::rules::{Origin, OriginKey, ServiceKey, ServiceRules, proxy};
use super::memory::{Kernel, Maps, Route};
use super::protocol::Declared;
use super::segment::{Moment, Segment};
use crate::address::Address;

/// The service that names the server's address, else the one that names none.
#[inline(never)]
pub fn service(maps: &impl Maps, segment: &Segment) -> u16 {
    if !segment.is_on_service_port {
        return NO_SERVICE;
    }
    let mut key = key_of(segment);
    if let Some(id) = maps.service_id(&key) {
        return *id as u16;
    }
    key.address = Address::default();
    maps.service_id(&key).map_or(NO_SERVICE, |id| *id as u16)
}

/// Whether this host only forwards the packet, and no service names its server's address. With
/// DNAT that address is the host's own.
#[inline(never)]
pub fn is_in_transit(kernel: &impl Kernel, segment: &Segment) -> bool {
    let is_own = segment.is_local && kernel.is_from_socket();
    if is_own || segment.key.is_outbound != 0 || !segment.is_on_service_port {
        return false;
    }
    let is_elsewhere = match kernel.route_to_server(&segment.key) {
        Route::Here => false,
        Route::Elsewhere => true,
        // What leaves, from no socket of a host that does not route, was bridged.
        Route::NotRouting => segment.is_local,
    };
    is_elsewhere && kernel.service_id(&key_of(segment)).is_none()
}

#[inline(always)]
fn key_of(segment: &Segment) -> ServiceKey {
    ServiceKey {
        address: segment.key.server,
        half: segment.at.half(),
        port: segment.key.server_port,
        kind: segment.kind.into(),
    }
}

#[inline(always)]
pub fn origin(maps: &impl Maps, half: u32, address: &Address) -> Origin {
    let address = address.without_nat64().octets();
    let origin = maps.origin(OriginKey { half, address });
    origin.copied().unwrap_or_default()
}

/// Binds a flow that has just been made; `is_late` if its start was not seen.
#[inline(never)]
pub fn begin(maps: &impl Maps, segment: &Segment, flow: &mut Flow, is_late: bool) -> u16 {
    let (service, half) = (service(maps, segment), segment.at.half());
    let binding = &mut flow.binding;
    (binding.generation, binding.service) = (segment.at.generation, service);
    binding.client = segment.key.client;
    if let Some(rules) = maps.service_rules(half, service) {
        flow.conversation.start(rules.declared(), is_late);
        binding.origin = origin(maps, half, &segment.key.client);
        binding.is_proxied = binding.origin.proxy != proxy::NONE;
        (flow.account.tenant, flow.account.class) = (binding.origin.tenant, rules.unrouted);
    }
    service
}

/// After a reload. A connection keeps its place in the stream unless its service's protocol has
/// changed, which is what this returns.
#[inline(never)]
pub fn renew(maps: &impl Maps, segment: &Segment, flow: &mut Flow) -> bool {
    let (service, half) = (service(maps, segment), segment.at.half());
    let binding = &mut flow.binding;
    (binding.generation, binding.service) = (segment.at.generation, service);
    binding.is_proxied = origin(maps, half, &segment.key.client).proxy != proxy::NONE;
    if !binding.is_proxied {
        binding.client = segment.key.client;
    }
    look_up_client(maps, half, flow);

    let declared =
        (maps.service_rules(half, service)).map_or(Declared::Opaque, ServiceRules::declared);
    let has_changed = declared != flow.conversation.declared;
    if has_changed {
        flow.conversation.start(declared, true);
    }
    has_changed
}

/// A PROXY header names `client`. False if its sender is not believed.
#[inline(never)]
pub fn take_peer(maps: &impl Maps, at: &Moment, flow: &mut Flow, client: &Address) -> bool {
    if !flow.binding.is_proxied {
        return false;
    }
    flow.binding.client = *client;
    look_up_client(maps, at.half(), flow);
    if let Some(service) = maps.service(flow.binding.service)
        && service.has_proxy_headers.load() == 0
    {
        service.has_proxy_headers.store(1);
    }
    true
}

#[inline(always)]
fn look_up_client(maps: &impl Maps, half: u32, flow: &mut Flow) {
    let origin = origin(maps, half, &flow.binding.client);
    if flow.account.tenant == flow.binding.origin.tenant {
        flow.account.tenant = origin.tenant;
    }
    flow.binding.origin = origin;
}
