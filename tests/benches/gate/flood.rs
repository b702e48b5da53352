//! A flood that reaches the server as a NIC would deliver it: as bare frames, with no socket buffer.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use nix::net::if_::if_nametoindex;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use throttle_tests::{Packet, SERVER4, Testbed, require, succeed};

use crate::programs::Xdp;

pub const FLOODER: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

pub struct Flood {
    program: Xdp,
    frame: Vec<u8>,
    ifindex: u32,
    _parking: OwnedFd,
}

impl Flood {
    /// With more than one source the checksums are wrong, so the stack drops at once what reaches it.
    pub fn new(bed: &Testbed, sources: u32) -> Self {
        let program = Xdp::flooding(FLOODER, sources);
        // veth takes bare frames only while its receiving end polls, as it does with GRO.
        let ethtool = require("ethtool", "ethtool");
        succeed(
            bed.server
                .command(ethtool)
                .args(["-K", "srv0", "gro", "on"]),
        );
        // Unless a program is attached somewhere, the kernel patches its own code for each burst.
        bed.client
            .ip("link add parking type veth peer name parking1");
        Self {
            _parking: program.attach(&bed.client, "parking"),
            program,
            frame: Packet::udp((FLOODER, 4000), (SERVER4, 9))
                .payload([0; 18])
                .frame(),
            ifindex: bed.client.enter(|| if_nametoindex("cli0").unwrap()),
        }
    }

    /// Call it inside the client's namespace. The server receives on the calling CPU, meanwhile.
    pub fn send(&self, packets: u32) {
        self.program.run_live(&self.frame, self.ifindex, packets);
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
