//! Says whose a request is, and of which class.

use bytemuck::Zeroable;

use super::{Need, Request};
use crate::admission::kernel::Maps;
use crate::admission::layout::flow::Flow;
use crate::admission::layout::records::Reason;
use crate::admission::layout::rules::{ClassRules, Origin, RouteKey, ServiceRules, protocol};
use crate::admission::scan::{GET, HEAD};
use crate::admission::work::Work;

/// One SYN or datagram.
#[inline(never)]
pub fn by_address(
    maps: &impl Maps,
    work: &mut Work,
    service: u16,
    origin: Origin,
    need: Need,
) -> Option<()> {
    let rules = maps.service_rules(work.half(), service)?;
    begin(maps, work, service)?;
    let request = &mut work.request;
    (request.class, request.pool, request.need) = (rules.unrouted, rules.pool, need);
    (request.begun, request.billed, request.tenant) = (1, 1, origin.tenant);
    request.is_proxied = origin.is_proxy != 0;
    request.is_proxy = request.is_proxied;
    Some(())
}

/// A connection that its source may not have.
#[inline(never)]
pub fn over_connections(maps: &impl Maps, work: &mut Work, service: u16) {
    begin(maps, work, service);
    work.request.refusal.reason = Reason::Connections;
    work.request.begun = 1;
}

/// The requests that the scan has found.
#[inline(never)]
pub fn on_connection(maps: &impl Maps, work: &mut Work, flow: &Flow, need: Need) -> Option<()> {
    by_address(maps, work, flow.service, flow.origin, need)?;
    let (request, scan) = (&mut work.request, &work.scan);
    (request.begun, request.billed) = (scan.found.begun, scan.found.heads);
    if flow.held_since_ns != 0 {
        (request.is_repeat, request.was_held) = (true, true);
        request.rank = flow.head.parked_rank;
    }
    if flow.protocol != protocol::HTTP {
        request.is_first = scan.reader.count == 1;
        return Some(());
    }

    request.refusal.is_bodiless = scan.reader.code == HEAD;
    let rules = maps.service_rules(work.half(), flow.service)?;
    identify(maps, work, rules);
    let is_routed = rules.has_routes == 0 || route(maps, work, flow, rules);
    let request = &mut work.request;
    request.changes_tenant = request.need == Need::Nothing && request.tenant != flow.turn.tenant;
    if request.class.exempt != 0 {
        request.need = Need::Nothing;
    }
    if (request.is_anonymous || !is_routed) && !request.is_repeat {
        maps.service(flow.service)?.unclassified.add(1);
    }
    Some(())
}

#[inline(always)]
fn begin(maps: &impl Maps, work: &mut Work, service: u16) -> Option<()> {
    work.request = Request::zeroed();
    work.request.service = service;
    work.request.source = work.host(maps)?.source_of(work.segment.key.client);
    Some(())
}

/// A header that names a tenant counts before the client's address, and that before a proxy's.
#[inline(always)]
fn identify(maps: &impl Maps, work: &mut Work, rules: &ServiceRules) -> Option<()> {
    let host = work.host(maps)?;
    let (request, identity) = (&mut work.request, &work.scan.identity);
    let has_whole_head = request.billed != 0;
    if has_whole_head && identity.is_forwarded {
        (request.source, request.is_proxy) = (host.source_of(identity.forwarded), false);
        if identity.forwarded_tenant != 0 {
            request.tenant = identity.forwarded_tenant;
        }
    }
    if identity.tenant != 0 {
        request.tenant = identity.tenant;
    } else if !has_whole_head {
        request.is_anonymous = rules.tenant_header[0] != 0 || work.scan.is_from_proxy;
    }
    Some(())
}

/// False if the path could not be read.
#[inline(always)]
fn route(maps: &impl Maps, work: &mut Work, flow: &Flow, rules: &ServiceRules) -> bool {
    let request = &mut work.request;
    let ends_earlier_head = flow.client.reader.is_inside_message()
        && flow.client.reader.is_before_body()
        && request.billed != 0;
    match (request.begun, work.scan.path.readable_length()) {
        (0, _) => request.class = flow.turn.class,
        (1, Some(length)) if !ends_earlier_head => {
            let query = &mut work.scan.path.query;
            query.prefix_bits = RouteKey::prefix_bits(length);
            (query.key.half, query.key.service) = ((work.generation & 1) as u16, flow.service);
            // The longest path wins, and then the more exact method. Servers run a `GET` for a `HEAD`.
            let method = work.scan.reader.code;
            match_route(maps, work, 0);
            if method == HEAD {
                match_route(maps, work, GET);
            }
            match_route(maps, work, method);
        }
        _ => {
            request.class = rules.unreadable;
            return false;
        }
    }
    true
}

#[inline(never)]
fn match_route(maps: &impl Maps, work: &mut Work, method: u32) {
    work.scan.path.query.key.method = method;
    let is_better = |route: &&ClassRules| route.path_bytes >= work.request.class.path_bytes;
    if let Some(route) = maps.route(&work.scan.path.query).filter(is_better) {
        work.request.class = *route;
    }
}
