//! What the tests on the in-memory kernel share.

use throttle_common::admission::layout::rules::TenantRules;
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::gcra::Rate;
use throttle_fuzz::channel::{self, Call, Channel, GOLD};

/// Choices of [`Channel`]'s calls.
pub const GRPC: usize = 0;
pub const PLAIN: usize = 9;
pub const UPLOAD: usize = 4;
pub const HEALTH_CHECK: usize = 6;

/// Options of its peers.
pub const GO: usize = 0;
pub const NODE: usize = 3;
pub const TONIC: usize = 16;

pub const SECOND_NS: u64 = 1_000_000_000;

/// With one call at work, which has the only slot.
pub fn full(kernel: &InMemory, options: usize) -> Channel<'_> {
    let mut channel = Channel::new(kernel, options);
    kernel.set_limit(1);
    channel.flush();
    assert_eq!(call(&mut channel, GRPC), None);
    channel
}

/// The model's tenant has one call in `seconds`.
pub fn with_quota(declared: Declared, seconds: u32) -> InMemory {
    let mut kernel = channel::kernel(declared);
    let rules = TenantRules {
        requests: Rate::new(1.0 / f64::from(seconds), 1.0),
        ..TenantRules::NOBODY
    };
    kernel.tenant_rules.insert(GOLD, rules);
    kernel
}

/// Its status, unless the server works on it.
pub fn call(channel: &mut Channel, choice: usize) -> Option<String> {
    channel.ends.call(choice);
    channel.flush();
    latest(channel).status.clone()
}

pub fn latest<'a>(channel: &'a Channel) -> &'a Call {
    channel.ends.calls.values().next_back().unwrap()
}

/// Of all the calls that the server works on.
pub fn finish(channel: &mut Channel, status: &str) {
    while channel.ends.answer(status, 0) {}
    channel.flush();
}

pub fn wait(kernel: &InMemory, time_ns: u64) {
    kernel.now_ns.update(|now_ns| now_ns + time_ns);
}
