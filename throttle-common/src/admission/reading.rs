//! The third stage: runs a scan over the payload in hand, with the maps that it needs.

use super::flow::Flow;
use super::layout::records::Service;
use super::layout::rules::{CredentialKey, Origin, ServiceRules, proxy};
use super::memory::{Kernel, Steps};
use super::protocol::http2::{Channel, Cursor, Step};
use super::protocol::{Classified, Path, Scan, Source, Window};
use super::segment::Segment;
use super::{binding, classes};
use crate::packet::tcp_flags::PSH;
use crate::{address::Address, hash::Key};

struct Payload<'a, K> {
    kernel: &'a K,
    segment: &'a Segment,
    flow: &'a Flow,
    rules: &'a ServiceRules,
    secret: &'a Key,
}

/// Reads the next batch, and leaves its events in the scan.
#[inline(always)]
pub fn read(kernel: &impl Kernel, segment: &Segment, flow: &Flow, scan: &mut Scan) -> Option<()> {
    take_steps(kernel, segment, flow, scan)?;
    end_batch(kernel, segment, flow, scan)
}

#[inline(never)]
fn take_steps(kernel: &impl Kernel, segment: &Segment, flow: &Flow, scan: &mut Scan) -> Option<()> {
    let payload = Payload::new(kernel, segment, flow)?;
    let believes_forwarded = flow.binding.origin.proxy == proxy::SETS_HEADERS;
    scan.begin_batch(segment.has(PSH), believes_forwarded);
    kernel.repeat(scan.remaining(), &mut (scan, payload));
    Some(())
}

/// A frame of its own, so that its stack does not add to that of the steps.
#[inline(never)]
fn end_batch(kernel: &impl Kernel, segment: &Segment, flow: &Flow, scan: &mut Scan) -> Option<()> {
    scan.end_batch(&Payload::new(kernel, segment, flow)?);
    Some(())
}

/// Looks for a request's `Accept` in the rest of the scan's bytes.
#[inline(never)]
pub fn accept(kernel: &impl Kernel, segment: &Segment, flow: &Flow, scan: &mut Scan) -> Option<()> {
    struct ToAccept<'a, K>(&'a mut Scan, Payload<'a, K>);

    impl<K: Kernel> Steps for ToAccept<'_, K> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            self.0.step_to_accept(&self.1)
        }
    }

    let payload = Payload::new(kernel, segment, flow)?;
    kernel.repeat(scan.remaining(), &mut ToAccept(scan, payload));
    Some(())
}

/// Takes one step through a segment of HTTP/2.
#[inline(always)]
pub fn frames(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &Flow,
    channel: &mut Channel,
    cursor: &mut Cursor,
) -> Option<Step> {
    Some(channel.step(cursor, &Payload::new(kernel, segment, flow)?))
}

/// Leaves the events and the head of the call that has begun in the scan.
#[inline(always)]
pub fn describe_call(
    kernel: &impl Kernel,
    segment: &Segment,
    flow: &Flow,
    channel: &mut Channel,
    cursor: &Cursor,
    scan: &mut Scan,
) -> Option<()> {
    let payload = Payload::new(kernel, segment, flow)?;
    channel.describe_call(cursor, &payload, &mut scan.events, &mut scan.head);
    Some(())
}

impl<'a, K: Kernel> Payload<'a, K> {
    #[inline(always)]
    fn new(kernel: &'a K, segment: &'a Segment, flow: &'a Flow) -> Option<Self> {
        Some(Self {
            kernel,
            segment,
            flow,
            rules: kernel.service_rules(segment.at.half(), flow.binding.service)?,
            secret: &segment.at.host(kernel)?.secret,
        })
    }
}

impl<K: Kernel> Steps for (&mut Scan, Payload<'_, K>) {
    #[inline(always)]
    fn step(&mut self) -> bool {
        self.0.step(&self.1)
    }
}

impl<K: Kernel> Source for Payload<'_, K> {
    #[inline(always)]
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        self.kernel.load(offset, length, window)
    }

    #[inline(always)]
    fn rules(&self) -> &ServiceRules {
        self.rules
    }

    #[inline(always)]
    fn service(&self) -> Option<&Service> {
        self.kernel.service(self.flow.binding.service)
    }

    #[inline(always)]
    fn secret(&self) -> &Key {
        self.secret
    }

    #[inline(always)]
    fn now_ns(&self) -> u64 {
        self.segment.at.now_ns
    }

    #[inline(always)]
    fn tenant_of(&self, digest: u64) -> u16 {
        let half = self.segment.at.half().into();
        let id = self.kernel.credential(&CredentialKey { digest, half });
        id.map_or(0, |id| *id as u16)
    }

    #[inline(always)]
    fn origin_of(&self, address: &Address) -> Origin {
        binding::origin(self.kernel, self.segment.at.half(), address)
    }

    #[inline(always)]
    fn classify(&self, method: u32, path: &mut Path, class: &mut Classified) {
        let query = classes::Query {
            rules: self.rules,
            now_ns: self.segment.at.now_ns,
            half: self.segment.at.half() as u16,
            service: self.flow.binding.service,
            method,
        };
        classes::classify(self.kernel, &query, path, class);
    }
}
