//! Working memory for one packet. It lies in a per-CPU map, since a program has 512 bytes of stack.

use bytemuck::Zeroable;

use super::judge::Request;
use super::kernel::Maps;
use super::layout::flow::Flow;
use super::layout::settings::HostRules;
use super::refuse::Draft;
use super::scan::Scan;
use super::segment::Segment;

#[derive(Zeroable)]
#[repr(C)]
pub struct Work {
    pub(super) now_ns: u64,
    pub(super) generation: u32,
    /// Whether the daemon's heartbeat is recent enough for its limits to hold.
    pub(super) is_steered: bool,
    pub(super) segment: Segment,
    pub(super) request: Request,
    pub(super) scan: Scan,
    pub(super) draft: Draft,
    pub(super) new_flow: Flow,
}

impl Work {
    /// Of each table, for this whole packet.
    #[inline(always)]
    pub(super) fn half(&self) -> u32 {
        self.generation & 1
    }

    #[inline(always)]
    pub(super) fn host<'a>(&self, maps: &'a impl Maps) -> Option<&'a HostRules> {
        maps.host_rules(self.half())
    }
}
