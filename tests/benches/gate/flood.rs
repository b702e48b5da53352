//! A flood that reaches the server as a NIC would deliver it: as bare frames, with no socket buffer.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use throttle_tests::{Packet, SERVER4, Testbed, Wire, require, succeed};

use crate::programs::Program;

pub const FLOODER: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// Of each frame written: so many that the system call costs little beside them.
const COPIES: u32 = 32;

pub struct Flood {
    wire: Wire,
    frame: Vec<u8>,
    _multiplier: OwnedFd,
}

impl Flood {
    /// With more than one source the checksums are wrong, so the stack drops at once what reaches it.
    pub fn new(bed: &Testbed, sources: u32) -> Self {
        // veth takes bare frames only while its receiving end polls, as it does with GRO.
        let mut ethtool = bed.server.command(require("ethtool", "ethtool"));
        succeed(ethtool.args(["-K", "srv0", "gro", "on"]));
        (bed.client).ip("link add tap0 up type veth peer name tap1\nlink set tap1 up");
        let scatter = Program::scattering(FLOODER, sources);
        let multiplier = (bed.client).enter(|| Program::multiplying(COPIES, "cli0", &scatter));
        let packet = Packet::udp((FLOODER, 4000), (SERVER4, 9)).payload([0; 18]);
        Self {
            _multiplier: multiplier.attach(&bed.client, "tap1"),
            wire: Wire::sender(&bed.client, "tap0"),
            frame: packet.frame(),
        }
    }

    /// The server receives them on the calling CPU, meanwhile. Returns how many were sent.
    pub fn send(&self, packets: u32) -> u32 {
        let written = (0..packets.div_ceil(COPIES)).filter(|_| self.wire.send(&self.frame));
        written.count() as u32 * COPIES
    }
}

/// Puts a per-source meter at nftables' earliest hook.
pub fn add_nftables_meter(bed: &Testbed, per_second: u32, burst: u32) {
    let rules = format!(
        "table netdev bench {{
            set sources {{ type ipv4_addr; size 262144; flags dynamic, timeout; timeout 1m; }}
            chain gate {{
                type filter hook ingress device srv0 priority 0;
                update @sources {{ ip saddr limit rate over {per_second}/second burst {burst} packets }} drop
            }}
        }}\n"
    );
    let file = bed.server.write("rules.nft", rules);
    succeed(
        bed.server
            .command(require("nft", "nftables"))
            .arg("-f")
            .arg(file),
    );
}

/// The config that matches [`add_nftables_meter`].
pub fn gate_config(per_second: u32, burst: u32) -> String {
    format!("[per_source]\npackets = {{ rate = \"{per_second}/s\", burst = {burst} }}")
}

/// Keeps this thread, and what it starts, on the `nth` CPU that the process may use.
pub fn pin_to_cpu(nth: usize) {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    let mut only = CpuSet::new();
    only.set(cpus.nth(nth).expect("this bench needs two CPUs"))
        .unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
}
