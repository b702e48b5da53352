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

            /// [`Self::Pass`] for a number that is no verdict.
            #[inline(always)]
            pub const fn from_number(number: u32) -> Self {
                $(if number == Self::$variant as u32 {
                    return Self::$variant;
                })+
                Self::Pass
            }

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
    /// When this CPU last counted a talker by a sample, or zero.
    pub sampled_at_ns: Word,
}

impl Counters {
    #[inline(always)]
    pub(super) fn record(&self, verdict: Verdict, arrival: &Arrival) {
        // The compiler would drop the check, and Linux 6.1 cannot follow its proof.
        if let Some(tally) = self.verdicts.get(core::hint::black_box(verdict as usize)) {
            tally.packets.add_unlocked(arrival.segments.into());
            tally.bytes.add_unlocked(arrival.bytes.into());
        }
    }
}
