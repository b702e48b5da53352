//! The short way for a segment that nothing would be decided about.
//!
//! It must be the next in order, on a connection with no request being timed. Then it is only counted if
//! its connection is only watched, or if its pool is [sampling](Pool::is_sampling) and it belongs to a plain
//! `GET` outside the sample. Anything else takes the whole pipeline, which finds the flow as it expects.

use super::scratch::Scratch;
use crate::admission::flow::{Flow, Phase};
use crate::admission::layout::budgets::Pool;
use crate::admission::layout::records::{MeterKey, NO_SERVICE};
use crate::admission::layout::rules::Origin;
use crate::admission::memory::Kernel;
use crate::admission::protocol::{Declared, Speaks, glance};
use crate::admission::segment::Segment;
use crate::admission::slots::SAMPLED_ONE_IN;
use crate::admission::tcp::{bypass, stream};
use crate::hash::SPREAD;

/// Whether the segment need not even be counted. On a connection that is only watched, this host's
/// acknowledgment will tell of its bytes.
#[inline(always)]
pub fn ignores(segment: &Segment, flow: &Flow) -> bool {
    is_watched(flow) && flow.is_simple(segment) && stream::may_go_unseen(segment, &flow.tcp)
}

/// Whether the segment has passed. If not, `is_sampled` says whether it is a request of the sample.
#[inline(never)]
pub fn passes(kernel: &impl Kernel, scratch: &mut Scratch, flow: &mut Flow) -> bool {
    pass(kernel, scratch, flow).is_some()
}

#[inline(always)]
fn pass(kernel: &impl Kernel, scratch: &mut Scratch, flow: &mut Flow) -> Option<()> {
    if is_watched(flow) {
        bypass::close(kernel, &scratch.segment.key, flow);
    }
    if !flow.is_simple(&scratch.segment)
        || !stream::is_next(&scratch.segment, is_watched(flow), &mut flow.tcp)
    {
        return None;
    }
    let is_request = flow.conversation.speaks != Speaks::Opaque && count(kernel, scratch, flow)?;
    let (segment, service) = (&scratch.segment, flow.binding.service);
    let now_ns = kernel.coarse_now_ns();
    // Two segments in one tick of the clock.
    let is_busy = flow.head.last_seen_ns == now_ns;
    stream::pass_next(segment, flow, now_ns);
    let sent = stream::take_unmetered(flow.tcp.half(segment.side));
    let received = if is_watched(flow) && segment.is_local {
        stream::take_unmetered(flow.tcp.half(segment.side.other()))
    } else {
        0
    };
    if sent | received != 0
        && service != NO_SERVICE
        && let Some(meter) = kernel.meter(MeterKey { tenant: 0, service })
    {
        meter.add_bytes(segment.side, sent);
        meter.add_bytes(segment.side.other(), received);
        if is_request {
            meter.requests.add(1);
            meter.cost.add(1);
        } else if is_busy && is_watched(flow) {
            bypass::open(kernel, segment, flow);
        }
    }
    Some(())
}

/// A connection that counts against its source's limit has to be seen to end, by any reset.
#[inline(always)]
fn is_watched(flow: &Flow) -> bool {
    flow.conversation.speaks == Speaks::Opaque && flow.tcp.is_counted.load() == 0
}

/// Whether it is a request. `None` if it has to be read.
#[inline(always)]
fn count(kernel: &impl Kernel, scratch: &mut Scratch, flow: &mut Flow) -> Option<bool> {
    let segment = &scratch.segment;
    let rules = kernel.service_rules(segment.at.half(), flow.binding.service)?;
    let pool = kernel.pool(rules.pool.into())?;
    if pool.is_sampling.load() == 0 || flow.binding.origin != Origin::default() {
        return None;
    } else if segment.payload_length() == 0 {
        return Some(false);
    } else if !segment.is_from_client() {
        let responses = glance::pass_response(kernel, segment.payload(), &mut flow.conversation)?;
        flow.account.responses = flow.account.responses.wrapping_add(responses);
        return Some(false);
    }
    let is_plain = flow.holding.since_ns == 0
        && glance::awaits_request(&flow.conversation)
        && glance::is_plain_get(kernel, segment.payload(), &mut scratch.scan);
    scratch.is_sampled = is_plain && is_in_sample(segment, flow);
    if !is_plain || scratch.is_sampled {
        return None;
    }
    admit(kernel, pool, flow)
}

#[inline(always)]
fn admit(kernel: &impl Kernel, pool: &Pool, flow: &mut Flow) -> Option<bool> {
    let service = kernel.service(flow.binding.service)?;
    if glance::pass_get(&mut flow.conversation) {
        service.spoken.of(Declared::Http).add(1);
    }
    service.admitted.add(1);
    pool.admitted.add(1);
    flow.account.billed = flow.account.billed.wrapping_add(1);
    Some(true)
}

/// A flow's id is secret, so no client can keep its requests out of the sample.
#[inline(always)]
fn is_in_sample(segment: &Segment, flow: &Flow) -> bool {
    let mixed = (flow.tcp.id ^ u64::from(segment.sequence)).wrapping_mul(SPREAD);
    (mixed ^ mixed >> 32).wrapping_mul(SPREAD) < u64::MAX / SAMPLED_ONE_IN
}

impl Flow {
    #[inline(always)]
    fn is_simple(&self, segment: &Segment) -> bool {
        self.is_at_rest()
            && self.account.tenant == 0
            && self.binding.generation == segment.at.generation
    }

    /// Whether no request of it is being timed, or has been refused.
    #[inline(always)]
    pub(super) fn is_at_rest(&self) -> bool {
        self.request.phase == Phase::Done
            && !(self.tombstone.is_set || self.conversation.has_channel)
    }
}
