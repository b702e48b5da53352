//! Where an interface's gate runs or would run, and whether that is the best place.

use super::finding::Finding;
use crate::kernel::{Interface, Mode, Survey};

/// Drivers that run XDP themselves, by the names that `ethtool -i` gives.
#[rustfmt::skip]
const XDP_DRIVERS: &[&str] = &[
    "atlantic", "bnxt_en", "bonding", "cpsw", "ena", "fsl_dpa", "fsl_dpaa2_eth", "fsl_enetc", "gve",
    "hv_netvsc", "i40e", "ice", "igb", "igc", "ixgbe", "ixgbevf", "mana", "mlx4_en", "mlx5_core",
    "mtk_soc_eth", "mvneta", "mvpp2", "nfp", "nicvf", "qede", "rvu_nicpf", "sfc", "st_gmac", "tun",
    "veth", "vif", "virtio_net", "vmxnet3",
];
/// Above this, a frame and XDP's headroom no longer fit one page, as many drivers need.
const ONE_PAGE_MTU: u32 = 3498;

/// These drivers stop the hypervisor from joining segments while XDP is attached, so every
/// large transfer costs many times the packets.
pub fn is_better_at_tc(survey: &Survey) -> bool {
    matches!(survey.driver.as_deref(), Some("virtio_net" | "vmxnet3"))
}

pub fn judge(name: &str, survey: &Survey, running: Option<&Interface>) -> Finding {
    let driver = survey.driver.as_deref().unwrap_or("unknown");
    let facts = format!("driver {driver}, MTU {}", survey.mtu);
    let ok = |found: &str| Finding::ok(name, format_args!("{facts}: {found}"));
    let warning =
        |found: &str, fix: &str| Finding::warning(name, format_args!("{facts}: {found}"), fix);
    let at_tc = |why: &str, fix: &str| {
        warning(
            &format!("{why}, so the gate works at TC, where a flood costs more"),
            fix,
        )
    };
    let reason = running
        .and_then(|it| it.reason.as_deref())
        .unwrap_or_default();
    let owner = survey.xdp.as_ref().filter(|program| !program.is_ours);
    match (running.map(|interface| interface.mode), owner) {
        (Some(Mode::Missing), _) => Finding::problem(
            name,
            reason,
            "remove that cause; the daemon tries again each second",
        ),
        (Some(Mode::Covered), _) => ok(reason),
        (Some(Mode::Admission), _) => ok("admission runs here, with no gate"),
        (Some(Mode::Tc), _) if name == "lo" || running.is_some_and(Interface::declines_xdp) => {
            ok(&format!("the gate is running at TC: {reason}"))
        }
        (_, Some(owner)) => at_tc(
            &format!("{} owns XDP", owner.label()),
            &format!("stop what loaded it, or `ip link set {name} xdp off`; then restart throttle"),
        ),
        _ if !survey.has_ethernet_header => ok("no Ethernet header, so the gate works at TC"),
        (Some(Mode::Tc), _) => at_tc(
            reason,
            "`dmesg` often has the driver's reason: a lower MTU or fewer queues may help",
        ),
        _ if is_better_at_tc(survey) => warning(
            "XDP turns off this driver's receive offloads, which makes large uploads dearer",
            "set gate = \"tc\", unless dropping floods cheaply matters more",
        ),
        (Some(Mode::Xdp), _) => ok("the gate is running in XDP"),
        (None, _) if !XDP_DRIVERS.contains(&driver) => at_tc(
            "it is not known to offer XDP",
            "if it is a bridge or a VLAN, name the device beneath it; otherwise none is needed",
        ),
        (None, _) if driver == "gve" => warning(
            "recent versions offer XDP, but only with LRO off and at most half of the queues in use",
            &format!(
                "ethtool -K {name} lro off, and ethtool -L {name} rx N tx N; or set gate = \"tc\""
            ),
        ),
        (None, _) if survey.mtu > ONE_PAGE_MTU => warning(
            "many drivers refuse XDP at this MTU, and the gate then works at TC",
            &format!("if `throttle status` shows mode tc: ip link set {name} mtu {ONE_PAGE_MTU}"),
        ),
        (None, _) => ok("going by its name, the driver offers XDP"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::doctor::finding::Grade;

    #[test]
    fn virtual_drivers_are_told_what_xdp_would_cost_them() {
        for (driver, grade, words) in [
            ("virtio_net", Grade::Warning, "gate = \"tc\""),
            ("vmxnet3", Grade::Warning, "receive offloads"),
            ("gve", Grade::Warning, "half of the queues"),
            ("ena", Grade::Ok, "offers XDP"),
        ] {
            let survey = Survey {
                driver: Some(driver.to_owned()),
                has_ethernet_header: true,
                ..Survey::default()
            };
            let finding = judge("eth0", &survey, None);
            assert_eq!(finding.grade, grade, "{finding}");
            assert!(finding.to_string().contains(words), "{finding}");
        }
    }
}
