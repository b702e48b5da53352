//! What became of packets, and the counts of it.

use bytemuck::Zeroable;

use super::Arrival;
use crate::atomic::Word;

macro_rules! verdicts {
    ($($variant:ident = $name:literal),+ $(,)?) => {
        /// Every verdict but the first drops the packet, and names the rule that did.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum Verdict {
            $($variant),+
        }

        impl Verdict {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// As reports and metrics spell it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }
    };
}

verdicts! {
    Pass = "pass",
    Blocked = "blocked",
    Unreadable = "unreadable",
    Control = "control",
    SourcePackets = "source_packets",
    SourceBytes = "source_bytes",
    SourceNewConnections = "source_new_connections",
    PortPackets = "port_packets",
    PortBytes = "port_bytes",
    NetworkPackets = "network_packets",
    NetworkBytes = "network_bytes",
    NetworkNewConnections = "network_new_connections",
    UnknownSources = "unknown_sources",
    NewConnections = "new_connections",
    Verified = "verified",
    SourceSynLimit = "source_syn_limit",
    ServiceSynLimit = "service_syn_limit",
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub packets: Word,
    pub bytes: Word,
}

/// One CPU's counts.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// In the order of [`Verdict::ALL`].
    pub verdicts: [Tally; Verdict::ALL.len()],
    /// Charges that found no bucket of their own, and shared one.
    pub overflows: Word,
}

impl Counters {
    /// Returns how many packets have had this verdict.
    #[inline(always)]
    pub(super) fn record(&self, verdict: Verdict, arrival: &Arrival) -> u64 {
        let tally = &self.verdicts[verdict as usize];
        let packets = tally.packets.load().wrapping_add(arrival.segments.into());
        tally.packets.store(packets);
        tally.bytes.add_unlocked(arrival.bytes.into());
        packets
    }
}
