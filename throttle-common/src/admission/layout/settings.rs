//! What holds for the whole host.

use bytemuck::{Pod, Zeroable};

use super::rules::Page;
use crate::{address::Address, atomic::Word, gcra::Rate, hash::Key};

/// After this long without a heartbeat, limits that need the daemon lapse.
pub const HEARTBEAT_LAPSE_NS: u64 = 30_000_000_000;

/// The holding queue needs a daemon that is ticking now: twenty ticks may be late, and no more.
const QUEUE_LAPSE_NS: u64 = 1_000_000_000;

/// The one entry of the mmapped array `ADMISSION`.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Counts published policies. Its lowest bit names the half of each table that is in force.
    pub generation: Word,
    pub heartbeat_ns: Word,
    /// The degradation level in force, from 1; 0 is none.
    pub level: Word,
    /// The holding queue's TAP; 0 is none.
    pub queue_ifindex: Word,
    /// The bucket of [`HostRules::replies`].
    pub reply_bucket: Word,
    /// Connections that were let through unseen because `FLOWS` or `CHANNELS` was full.
    pub untracked: Word,
    /// The address of the client whose packets are logged; all zeros for none.
    pub traced: [Word; 2],
}

impl Settings {
    #[inline(always)]
    pub fn is_daemon_alive(&self, now_ns: u64) -> bool {
        now_ns < self.heartbeat_ns.load().wrapping_add(HEARTBEAT_LAPSE_NS)
    }

    #[inline(always)]
    pub fn has_queue(&self, now_ns: u64) -> bool {
        self.queue_ifindex.load() != 0
            && now_ns < self.heartbeat_ns.load().wrapping_add(QUEUE_LAPSE_NS)
    }
}

/// The one entry of the mmapped array `EDITING`. A later version reads it to take over, so its
/// layout must stay.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Editing {
    /// Until then no HTTP/2 call is diverted.
    pub paused_until_ns: Word,
    /// When a segment was last changed for one that was, or until when a slow answer is awaited.
    pub latest_ns: Word,
}

impl Editing {
    #[inline(always)]
    pub fn hold_until(&self, time_ns: u64) {
        if time_ns > self.latest_ns.load() {
            self.latest_ns.store(time_ns);
        }
    }
}

/// The array `HOST_RULES`, indexed by half.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct HostRules {
    /// The same in both halves.
    pub secret: Key,
    /// Refusals that the kernel may write. Beyond it the request is dropped, so it comes again.
    pub replies: Rate,
    /// From an address to the source that has a fair share; see [`Address::mask`].
    pub ipv4_mask: Address,
    pub ipv6_mask: Address,
    /// 1 to count every verdict and pass.
    pub dry_run: u64,
    /// For a browser's `GET`, which reloads, and for any other request of one.
    pub reloading_page: Page,
    pub unsent_page: Page,
}

impl HostRules {
    #[inline(always)]
    pub fn source_of(&self, address: Address) -> Address {
        let address = address.without_nat64();
        if address.is_ipv4() {
            address.and(self.ipv4_mask)
        } else {
            address.and(self.ipv6_mask)
        }
    }
}
