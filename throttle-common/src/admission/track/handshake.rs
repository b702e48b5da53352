//! How a connection becomes a flow.
//!
//! Until the handshake ends it is one word in a lossy array, so a SYN flood allocates nothing. A
//! connection that lost its word, or is older than the programs, is adopted when this host sends
//! on it.

use bytemuck::Zeroable;

use super::{binding, connections};
use crate::admission::judge::{self, Need};
use crate::admission::kernel::{HALF_OPEN_CELLS, Kernel, Verdict};
use crate::admission::layout::flow::Flow;
use crate::admission::layout::records::NO_SERVICE;
use crate::admission::layout::rules::protocol;
use crate::admission::refuse::{self, forge};
use crate::admission::work::Work;
use crate::packet::tcp_flags::{ACK, FIN, RST};

#[inline(never)]
pub fn syn(kernel: &impl Kernel, work: &mut Work) -> Option<Verdict> {
    let segment = &work.segment;
    if segment.has(RST) || segment.has(ACK) == segment.is_from_client {
        return None;
    }
    let first_sequence = segment.sequence.wrapping_add(1);
    if let Some(flow) = kernel.flow(&segment.key) {
        if segment.is_local && flow.first_sequence != first_sequence {
            super::remove(kernel, &segment.key, flow);
        } else if segment.is_local || flow.head.is_ending == 0 {
            // Repeated, or forged: the stack's own challenge settles which.
            return None;
        }
    }

    let service = binding::service(kernel, work);
    let counters = kernel.service(service)?;
    if work.segment.is_from_client {
        if !may_connect(kernel, work, service)? && refuse::is_enforced(kernel, work)? {
            judge::tally::refusal(kernel, work);
            return Some(refuse::reject_syn(kernel, work));
        }
        counters.syns.add(1);
    } else {
        counters.syn_acks.add(1);
    }
    if work.segment.is_local {
        let (index, fingerprint) = half_open_cell(kernel, work, first_sequence)?;
        let remote_next = work.segment.acknowledgment;
        (kernel.half_open(index)?).store(u64::from(fingerprint) << 32 | u64::from(remote_next));
    }
    None
}

/// A protocol that cannot be answered is refused here, where the client can go elsewhere at once.
#[inline(always)]
fn may_connect(kernel: &impl Kernel, work: &mut Work, service: u16) -> Option<bool> {
    if is_at_connection_limit(kernel, work) {
        judge::classify::over_connections(kernel, work, service);
        return Some(false);
    }
    let need = match kernel.service_rules(work.half(), service) {
        Some(rules) if rules.protocol == protocol::OPAQUE => Need::Rate,
        Some(rules) if rules.protocol != protocol::HTTP => Need::Room,
        _ => return Some(true),
    };
    let origin = binding::origin(kernel, work.half(), &work.segment.key.client);
    judge::classify::by_address(kernel, work, service, origin, need)?;
    let is_admitted = judge::check(kernel, work)?;
    if is_admitted && need == Need::Rate {
        judge::admit(kernel, work);
    }
    Some(is_admitted)
}

#[inline(never)]
fn is_at_connection_limit(kernel: &impl Kernel, work: &Work) -> bool {
    let key = &work.segment.key;
    key.is_outbound == 0
        && work.is_steered
        && (kernel.connection_budget(key.client, key.server_port)).is_some_and(|(source, limit)| {
            limit != 0 && connections::peek(kernel, &source) >= limit.into()
        })
}

/// Makes the flow of a segment that has none, if it ends a handshake or is this host's payload.
#[inline(never)]
pub fn open(kernel: &impl Kernel, work: &mut Work) -> Option<Verdict> {
    let segment = &work.segment;
    if segment.has(RST) || !segment.has(ACK) {
        return None;
    }
    let (local_next, mut remote_next) = if segment.is_local {
        (segment.sequence, segment.acknowledgment)
    } else {
        (segment.acknowledgment, segment.sequence)
    };
    let (index, fingerprint) = half_open_cell(kernel, work, local_next)?;
    let cell = kernel.half_open(index)?;
    let stored = cell.load();
    let is_new = segment.is_from_client && (stored >> 32) as u32 == fingerprint;
    if is_new {
        cell.compare_exchange(stored, 0).ok()?;
        if !segment.is_local {
            remote_next = stored as u32;
        }
    } else if !segment.is_local
        || !segment.is_on_service_port
        || segment.payload_length() == 0
        || segment.has(FIN)
    {
        return None;
    }
    draft_flow(work, local_next, remote_next, is_new);
    binding::begin(kernel, work);
    count_and_insert(kernel, work, is_new)
}

#[inline(never)]
fn draft_flow(work: &mut Work, local_next: u32, remote_next: u32, is_new: bool) {
    let flow = &mut work.new_flow;
    *flow = Flow::zeroed();
    (flow.head.last_seen_ns, flow.first_sequence) = (work.now_ns, local_next);
    (flow.client.next, flow.server.next) = match work.segment.key.is_outbound {
        0 => (remote_next, local_next),
        _ => (local_next, remote_next),
    };
    (flow.client.acknowledged, flow.server.acknowledged) = (flow.client.next, flow.server.next);
    (flow.client.is_silent, flow.server.is_silent) = (is_new, is_new);
    if !is_new {
        flow.client.reader.join_late();
        flow.server.reader.join_late();
    }
}

#[inline(always)]
fn count_and_insert(kernel: &impl Kernel, work: &mut Work, is_new: bool) -> Option<Verdict> {
    // Handshakes that overlap all pass the check at the SYN, so the exact one is here.
    if count_connection(kernel, work) && is_new && work.is_steered {
        judge::classify::over_connections(kernel, work, work.new_flow.service);
        if refuse::is_enforced(kernel, work)? {
            super::give_back_connection(kernel, &mut work.new_flow);
            judge::tally::refusal(kernel, work);
            return Some(forge::reset_both(kernel, work, work.new_flow.client.next));
        }
    }
    let flow = &mut work.new_flow;
    if flow.service == NO_SERVICE && flow.is_counted.load() == 0 {
        return None;
    }
    if !kernel.insert_flow(&work.segment.key, flow) {
        super::give_back_connection(kernel, flow);
        kernel.settings()?.untracked.add(1);
    }
    Some(Verdict::Pass)
}

/// True if the connection is one too many.
#[inline(never)]
fn count_connection(kernel: &impl Kernel, work: &mut Work) -> bool {
    let (key, flow) = (&work.segment.key, &mut work.new_flow);
    if key.is_outbound != 0 {
        return false;
    }
    let Some((source, limit)) = kernel.connection_budget(key.client, key.server_port) else {
        return false;
    };
    flow.counted_source = source;
    let count = connections::take(kernel, &flow.counted_source);
    flow.is_counted.store((count != 0).into());
    limit != 0 && count > limit.into()
}

/// The word's index, and a fingerprint that only someone who saw this host's SYN can match.
#[inline(always)]
fn half_open_cell(kernel: &impl Kernel, work: &Work, local_next: u32) -> Option<(u32, u32)> {
    let hash = hash_of_key(kernel, work);
    let fingerprint = work.host(kernel)?.secret.hash(hash, local_next.into());
    Some((
        (hash % HALF_OPEN_CELLS as u64) as u32,
        fingerprint as u32 | 1,
    ))
}

#[inline(never)]
fn hash_of_key(kernel: &impl Kernel, work: &Work) -> u64 {
    let key = &work.segment.key;
    work.host(kernel).map_or(0, |host| {
        let ports = u64::from(key.client_port) << 16 | u64::from(key.server_port);
        let client = host.secret.hash(key.client.words[0], key.client.words[1]);
        let server = host
            .secret
            .hash(key.server.words[0] ^ ports, key.server.words[1]);
        host.secret.hash(client, server)
    })
}
