//! Where each interface's gate would run, and what else is attached there.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

use super::finding::Finding;
use crate::api::Status;
use crate::kernel::{Interface, Mode, Occupant, Survey};

/// Drivers of Linux 6.1 that run XDP themselves, by the names that `ethtool -i` gives.
#[rustfmt::skip]
const XDP_DRIVERS: &[&str] = &[
    "atlantic", "bnxt_en", "bonding", "cpsw", "ena", "fsl_dpa", "fsl_dpaa2_eth", "fsl_enetc",
    "hv_netvsc", "i40e", "ice", "igb", "igc", "ixgbe", "ixgbevf", "mana", "mlx4_en", "mlx5_core",
    "mtk_soc_eth", "mvneta", "mvpp2", "nfp", "nicvf", "qede", "rvu_nicpf", "sfc", "st_gmac", "tun",
    "veth", "vif", "virtio_net",
];
/// Above this, a frame and XDP's headroom no longer fit one page, as many drivers need.
const ONE_PAGE_MTU: u32 = 3498;

/// The interfaces that are up and that other hosts can address.
pub fn with_addresses() -> Result<BTreeSet<String>> {
    let addresses = getifaddrs()?.filter(is_reachable);
    // An IPv4 address may bear a label such as `eth0:1`.
    let names =
        addresses.filter_map(|entry| entry.interface_name.split(':').next().map(str::to_owned));
    Ok(names.collect())
}

fn is_reachable(entry: &InterfaceAddress) -> bool {
    let is_routable = entry.address.is_some_and(|address| {
        address.as_sockaddr_in().is_some()
            || (address.as_sockaddr_in6()).is_some_and(|v6| !v6.ip().is_unicast_link_local())
    });
    is_routable
        && entry.flags.contains(InterfaceFlags::IFF_UP)
        && !entry.flags.contains(InterfaceFlags::IFF_LOOPBACK)
}

/// Those of `addressed` that have a default route; all, if none has.
pub fn facing_clients(addressed: &BTreeSet<String>) -> Vec<&str> {
    let mut routed = BTreeSet::new();
    // The columns of the device, and of the mask or prefix length.
    for (table, device, mask) in [("route", 0, 7), ("ipv6_route", 9, 1)] {
        let listing = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        for line in listing.lines() {
            let columns: Vec<&str> = line.split_whitespace().collect();
            if columns
                .get(mask)
                .is_some_and(|mask| mask.bytes().all(|digit| digit == b'0'))
            {
                routed.extend(columns.get(device).and_then(|name| addressed.get(*name)));
            }
        }
    }
    if routed.is_empty() {
        routed.extend(addressed);
    }
    routed.into_iter().map(String::as_str).collect()
}

pub fn examine(addressed: &BTreeSet<String>, daemon: Option<&Status>) -> Vec<Finding> {
    let running = daemon.map_or(&[][..], |status| &status.interfaces);
    let mut names: BTreeSet<&String> = addressed.iter().collect();
    names.extend(running.iter().map(|interface| &interface.name));
    if names.is_empty() {
        return vec![Finding::warning(
            "interfaces",
            "none is up with an address",
            "run this on the host, or in the network namespace, that receives the traffic",
        )];
    }
    let examine_one = |name: &String| match Survey::of(name) {
        Ok(survey) => judge(
            name,
            &survey,
            running.iter().find(|known| known.name == *name),
        ),
        Err(error) => vec![Finding::warning(
            name,
            format_args!("cannot examine it: {error:#}"),
            "bring it back, or take it out of `interfaces`",
        )],
    };
    names.into_iter().flat_map(examine_one).collect()
}

fn judge(name: &str, survey: &Survey, running: Option<&Interface>) -> Vec<Finding> {
    let mut findings = vec![judge_mode(name, survey, running)];
    if running.is_none() && survey.has_our_programs() {
        findings.push(Finding::warning(
            name,
            "throttle's programs are attached, and no daemon in this run directory steers them",
            "start the daemon, which adopts them, or run `throttle detach`",
        ));
    }
    if survey.qdisc_is_in_the_way {
        findings.push(Finding::problem(
            name,
            "it has an `ingress` qdisc, and before Linux 6.6 throttle needs `clsact` in its place",
            format_args!("tc qdisc del dev {name} ingress; then put its filters on a clsact qdisc"),
        ));
    }
    let others: Vec<String> = survey
        .tc
        .iter()
        .filter(|program| !program.is_ours)
        .map(label)
        .collect();
    if !others.is_empty() {
        findings.push(Finding::warning(
            name,
            format_args!(
                "TC also runs {}; one that runs first can hide packets from throttle",
                others.join(", ")
            ),
            "start throttle after them, and see that `throttle status` counts requests",
        ));
    }
    findings
}

fn judge_mode(name: &str, survey: &Survey, running: Option<&Interface>) -> Finding {
    let driver = survey.driver.as_deref().unwrap_or("unknown");
    let facts = format!("driver {driver}, MTU {}", survey.mtu);
    let at_tc = |why: &str, fix: &str| {
        Finding::warning(
            name,
            format_args!("{facts}: {why}, so the gate works at TC, where a flood costs more"),
            fix,
        )
    };
    if let Some(owner) = survey.xdp.as_ref().filter(|program| !program.is_ours) {
        let fix =
            format!("stop what loaded it, or `ip link set {name} xdp off`; then restart throttle");
        return at_tc(&format!("{} owns XDP", label(owner)), &fix);
    }
    if !survey.has_ethernet_header {
        return Finding::ok(
            name,
            format_args!("{facts}: no Ethernet header, so the gate works at TC"),
        );
    }
    match running.map(|interface| {
        (
            interface.mode,
            interface.reason.as_deref().unwrap_or_default(),
        )
    }) {
        Some((Mode::Xdp, _)) => {
            Finding::ok(name, format_args!("{facts}: the gate is running in XDP"))
        }
        Some((Mode::Tc, reason)) => at_tc(
            reason,
            "`dmesg` often has the driver's reason: a lower MTU or fewer queues may help",
        ),
        Some((Mode::Missing, reason)) => Finding::problem(
            name,
            reason,
            "remove that cause; the daemon tries again each second",
        ),
        None if !XDP_DRIVERS.contains(&driver) => at_tc(
            "it is not known to offer XDP",
            "if it is a bridge or a VLAN, name the device beneath it; otherwise none is needed",
        ),
        None if survey.mtu > ONE_PAGE_MTU => Finding::warning(
            name,
            format_args!(
                "{facts}: many drivers refuse XDP at this MTU, and the gate then works at TC"
            ),
            format_args!(
                "if `throttle status` shows mode tc: ip link set {name} mtu {ONE_PAGE_MTU}"
            ),
        ),
        None => Finding::ok(name, format_args!("{facts}: the driver offers XDP")),
    }
}

fn label(program: &Occupant) -> String {
    match &program.name {
        Some(name) if !name.is_empty() => format!("program {} ({name})", program.id),
        _ => format!("program {}", program.id),
    }
}
