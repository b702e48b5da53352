//! Says whose a request is, and of which class.

use bytemuck::Zeroable;

use super::{Need, Request};
use crate::address::Address;
use crate::admission::binding;
use crate::admission::flow::Flow;
use crate::admission::layout::classes::{USUAL_WORK_MILLI, first_class, treatment};
use crate::admission::layout::records::Reason;
use crate::admission::layout::rules::{Origin, ServiceRules, proxy, spared_syns, strictness};
use crate::admission::memory::Maps;
use crate::admission::protocol::{Declared, Event, Head, Refuses, Scan};
use crate::admission::segment::{Moment, Segment};

/// A datagram, or a SYN. `None` if there is nothing to judge.
#[inline(never)]
pub fn packet(
    maps: &impl Maps,
    segment: &Segment,
    service: u16,
    request: &mut Request,
) -> Option<()> {
    let need = connection_need(maps, &segment.at, service)?;
    let spared = maps.service_rules(segment.at.half(), service)?.spares_syns;
    if need == Need::Room && spared == spared_syns::EVERYONE {
        return None;
    }
    let origin = binding::origin(maps, segment.at.half(), &segment.key.client);
    // A proxy takes a reset for a dead server, and its header will say whose connection it is.
    let spares_proxy =
        spared == spared_syns::PROXIES || maps.service(service)?.has_proxy_headers.load() != 0;
    if need == Need::Room && origin.proxy != proxy::NONE && spares_proxy {
        return None;
    }
    begin(maps, &segment.at, service, &segment.key.client, request)?;
    request.server = segment.key.server;
    (request.need, request.is_proxied) = (need, origin.proxy != proxy::NONE);
    by_origin(maps, origin, request)
}

/// A connection that its source may not have.
#[inline(always)]
pub fn over_connections(maps: &impl Maps, segment: &Segment, service: u16, request: &mut Request) {
    begin(maps, &segment.at, service, &segment.key.client, request);
    request.refusal.reason = Reason::Connections;
}

/// What the scan has found: requests, which `need` this unless their class says otherwise, or the
/// connection's real client. `None` if there is nothing to judge.
#[inline(never)]
pub fn events(
    maps: &impl Maps,
    flow: &Flow,
    scan: &Scan,
    need: Need,
    request: &mut Request,
) -> Option<()> {
    let (binding, events, at) = (&flow.binding, &scan.events, request.at);
    begin(maps, &at, binding.service, &binding.client, request)?;
    request.is_proxied = binding.is_proxied;
    by_origin(maps, binding.origin, request)?;
    if events.has(Event::Peer) {
        request.need = connection_need(maps, &at, binding.service)?;
        return Some(());
    }
    (request.begun, request.billed) = (events.begun, events.heads);
    (request.need, request.is_first) = (need, events.is_first);
    request.is_unlimited = events.is_unrefusable;
    if flow.holding.since_ns != 0 {
        (request.is_repeat, request.was_held) = (true, true);
        request.rank = flow.head.parked_rank;
    }
    if events.has_head {
        let rules = maps.service_rules(at.half(), binding.service)?;
        request.refusal.is_bodiless = events.is_bodiless;
        request.refusal.allows_any_origin = rules.cors != 0;
        by_head(maps, rules, &scan.head, request);
        request.changes_tenant = need == Need::Nothing && request.tenant != flow.account.tenant;
    }
    weigh(maps, request)
}

/// Requests that the server has answered though their heads were never read whole.
#[inline(never)]
pub fn unseen(
    maps: &impl Maps,
    at: &Moment,
    flow: &Flow,
    count: u32,
    request: &mut Request,
) -> Option<()> {
    begin(
        maps,
        at,
        flow.binding.service,
        &flow.binding.client,
        request,
    )?;
    let head = &flow.conversation.head;
    (request.begun, request.billed) = (0, count);
    (request.tenant, request.class) = (flow.account.tenant, flow.account.class);
    if head.is_pending {
        request.class = head.class.rules;
    }
    if head.tenant != 0 {
        request.tenant = head.tenant;
    }
    Some(())
}

/// A protocol that cannot be answered is refused as it connects, when the client can go elsewhere
/// at once. `None` for one that can.
#[inline(always)]
fn connection_need(maps: &impl Maps, at: &Moment, service: u16) -> Option<Need> {
    let declared = maps.service_rules(at.half(), service)?.declared();
    match declared.refuses() {
        Refuses::OverRate => Some(Need::Rate),
        Refuses::Connections => Some(Need::Room),
        Refuses::Requests if declared == Declared::Auto => {
            let spoken = &maps.service(service)?.spoken;
            let of = |protocol| spoken.of(protocol).load();
            // TLS that is only watched has been counted both as TLS and as unknown.
            let answerable = (Declared::ALL.iter()).filter(|it| it.has_headers());
            let others = answerable.map(|it| of(*it)).sum::<u64>() + 2 * spoken.unknown.load();
            (of(Declared::Tls) > others).then_some(Need::Room)
        }
        Refuses::Requests => None,
    }
}

#[inline(never)]
fn begin(
    maps: &impl Maps,
    at: &Moment,
    service: u16,
    client: &Address,
    request: &mut Request,
) -> Option<()> {
    *request = Request::zeroed();
    (request.at, request.service, request.client) = (*at, service, *client);
    (request.begun, request.work_milli) = (1, USUAL_WORK_MILLI);
    request.source = at.host(maps)?.source_of(*client);
    Some(())
}

#[inline(always)]
fn by_origin(maps: &impl Maps, origin: Origin, request: &mut Request) -> Option<()> {
    let rules = maps.service_rules(request.at.half(), request.service)?;
    (request.class, request.learned) = (rules.unrouted, first_class(request.service));
    (request.pool, request.billed, request.tenant) = (rules.pool, 1, origin.tenant);
    request.is_proxy = origin.proxy != proxy::NONE;
    request.may_forward = origin.proxy == proxy::SETS_HEADERS;
    Some(())
}

/// A header that names a tenant counts before the client's address, and that before a proxy's.
#[inline(never)]
fn by_head(
    maps: &impl Maps,
    rules: &ServiceRules,
    head: &Head,
    request: &mut Request,
) -> Option<()> {
    (request.class, request.learned) = (head.class.rules, head.class.learned);
    let has_whole_head = request.billed != 0;
    if has_whole_head && head.is_forwarded {
        (request.client, request.is_proxied) = (head.forwarded, true);
        request.source = request.at.host(maps)?.source_of(head.forwarded);
        request.is_proxy = head.forwarded_origin.proxy != proxy::NONE;
        if head.forwarded_origin.tenant != 0 {
            request.tenant = head.forwarded_origin.tenant;
        }
    }
    if head.tenant != 0 {
        request.tenant = head.tenant;
    } else if !has_whole_head {
        request.is_anonymous = rules.tenant_header[0] != 0 || request.may_forward;
    }
    let is_unrouted = head.class.is_unrouted && request.begun != 0;
    if (request.is_anonymous || is_unrouted) && !request.is_repeat {
        maps.service(request.service)?.unclassified.add(1);
    }
    Some(())
}

/// By its tenant's quota, and what the daemon has found out about its class.
#[inline(always)]
fn weigh(maps: &impl Maps, request: &mut Request) -> Option<()> {
    let class = maps.class(request.learned.into())?;
    let (work_milli, treatment) = (class.work_milli.load(), class.treatment.load());
    if request.tenant != 0
        && request.class.strictness == strictness::UNDER_QUOTA
        && (maps.tenant_rules(request.at.half(), request.tenant)?).concurrency != 0
    {
        request.class.strictness = strictness::ALWAYS;
    }
    let is_strict = request.is_strict();
    let has_cost = request.class.cost != 1;
    // Written only when it changes, so that CPUs share the word.
    if class.has_cost.load() != u64::from(has_cost) {
        class.has_cost.store(has_cost.into());
    }
    if work_milli != 0 && !has_cost {
        request.work_milli = work_milli;
    }
    request.is_cheap = treatment == treatment::CHEAP && !is_strict;
    if request.class.exempt != 0 {
        request.need = Need::Nothing;
    } else if request.need == Need::Slot && treatment == treatment::WAITS && !is_strict {
        request.need = Need::Timing;
    }
    Some(())
}
