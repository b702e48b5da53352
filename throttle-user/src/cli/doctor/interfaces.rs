//! The interfaces, and what else is attached to them.

use std::collections::BTreeSet;

use anyhow::Result;
use nix::net::if_::if_nametoindex;

use super::finding::Finding;
use super::gate;
use crate::api::Status;
use crate::kernel::{self, AttachedProgram, Interface, Survey};

/// The interfaces that are up and that other hosts can address.
pub fn with_addresses() -> Result<BTreeSet<String>> {
    let addresses = kernel::addresses()?.into_iter();
    Ok(addresses.map(|(device, _)| device).collect())
}

/// Those of `addressed` that have a default route; all, if none has.
pub fn facing_clients(addressed: &BTreeSet<String>) -> Vec<&str> {
    let devices = kernel::default_devices().unwrap_or_default();
    let is_routed =
        |name: &&String| if_nametoindex(name.as_str()).is_ok_and(|it| devices.contains(&it));
    let mut routed: BTreeSet<_> = addressed.iter().filter(is_routed).collect();
    if routed.is_empty() {
        routed.extend(addressed);
    }
    routed.into_iter().map(String::as_str).collect()
}

pub fn examine(addressed: &BTreeSet<String>, daemon: Option<&Status>) -> Vec<Finding> {
    let running = daemon.map_or(&[][..], |status| &status.interfaces);
    let mut names: BTreeSet<&String> = addressed.iter().collect();
    // A name with a slash is that of a device inside a container.
    names.extend((running.iter().map(|it| &it.name)).filter(|name| !name.contains('/')));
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
    let mut findings = vec![gate::judge(name, survey, running)];
    if running.is_none() && survey.has_our_programs() {
        findings.push(Finding::warning(
            name,
            "throttle's programs are attached, and no daemon in this run directory steers them",
            "start the daemon, which adopts them, or run `throttle detach`",
        ));
    }
    findings.extend(judge_qdisc(name, survey));
    findings.extend(judge_order(name, survey));
    findings
}

fn judge_qdisc(name: &str, survey: &Survey) -> Option<Finding> {
    let found = "it has an `ingress` qdisc, and a kernel without TCX needs `clsact` in its place";
    let fix = format!("tc qdisc del dev {name} ingress; then put its filters on a clsact qdisc");
    match survey.has_tcx {
        _ if !survey.has_ingress_qdisc => None,
        Some(true) => None,
        Some(false) => Some(Finding::problem(name, found, fix)),
        None => Some(Finding::warning(
            name,
            found,
            "sudo throttle doctor, which can ask the kernel",
        )),
    }
}

fn judge_order(name: &str, survey: &Survey) -> Option<Finding> {
    let list = |programs: &[&AttachedProgram]| {
        programs
            .iter()
            .map(|it| it.label())
            .collect::<Vec<_>>()
            .join(", ")
    };
    let ahead = survey.ahead_of_ours();
    if !ahead.is_empty() {
        let fix = if ahead.iter().any(|program| program.priority.is_some()) {
            "give its filter a priority over 11 (Cilium: bpf-filter-priority)"
        } else {
            "`throttle detach` and start again, which puts throttle first"
        };
        let found = format!(
            "TC runs {} first, which can hide packets from throttle",
            list(&ahead)
        );
        return Some(Finding::warning(name, found, fix));
    }
    let all = survey.ingress.iter().chain(&survey.egress);
    let others: Vec<&AttachedProgram> = all.filter(|program| !program.is_ours).collect();
    let found = format!("TC also runs {}, after throttle", list(&others));
    (!others.is_empty()).then(|| Finding::ok(name, found))
}
