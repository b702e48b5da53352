//! Runs a scan over the payload in hand.

use super::binding;
use crate::address::Address;
use crate::admission::kernel::{Kernel, Steps};
use crate::admission::layout::rules::{CredentialKey, MAX_HEADER_NAME_BYTES, Origin, ServiceRules};
use crate::admission::scan::{Grammar, Scan, Source, Window};
use crate::admission::work::Work;
use crate::hash::Key;

struct Payload<'a, K> {
    kernel: &'a K,
    rules: &'a ServiceRules,
    secret: &'a Key,
    half: u32,
}

impl<K: Kernel> Source for Payload<'_, K> {
    #[inline(always)]
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        self.kernel.load(offset, length, window)
    }

    #[inline(always)]
    fn tenant_header(&self) -> &[u8; MAX_HEADER_NAME_BYTES] {
        &self.rules.tenant_header
    }

    #[inline(always)]
    fn tenant_header_is_host(&self) -> bool {
        self.rules.tenant_header_is_host != 0
    }

    #[inline(always)]
    fn secret(&self) -> &Key {
        self.secret
    }

    #[inline(always)]
    fn tenant_of(&self, digest: u64) -> u16 {
        let half = self.half.into();
        let id = self.kernel.credential(&CredentialKey { digest, half });
        id.map_or(0, |id| *id as u16)
    }

    #[inline(always)]
    fn origin_of(&self, address: &Address) -> Origin {
        binding::origin(self.kernel, self.half, address)
    }
}

impl<K: Kernel> Steps for (&mut Scan, Payload<'_, K>) {
    #[inline(always)]
    fn step(&mut self) -> bool {
        self.0.step(&self.1)
    }
}

/// The caller has put both readers in the scan.
#[inline(never)]
pub fn scan(kernel: &impl Kernel, work: &mut Work, service: u16, grammar: Grammar) -> Option<()> {
    let payload = Payload {
        kernel,
        rules: kernel.service_rules(work.half(), service)?,
        secret: &work.host(kernel)?.secret,
        half: work.half(),
    };
    let (segment, scan) = (&work.segment, &mut work.scan);
    scan.begin(grammar, segment.payload_start, segment.payload_end);
    kernel.repeat(segment.payload_length(), &mut (&mut *scan, payload));
    scan.finish();
    Some(())
}
