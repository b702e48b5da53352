//! Privileges and kernel features.

use std::fs;
use std::path::Path;

use super::finding::Finding;
use crate::kernel::{self, Kernel, MINIMUM_LINUX};

pub fn examine() -> Vec<Finding> {
    let mut findings = match kernel::require_privileges() {
        Ok(()) => vec![
            Finding::ok("privileges", "enough to load and attach programs"),
            try_programs(),
        ],
        Err(error) => vec![
            Finding::problem("privileges", error, "sudo throttle doctor"),
            judge_version(),
        ],
    };
    // Only the first network namespace has this file.
    if fs::read_to_string("/proc/sys/net/core/bpf_jit_enable").is_ok_and(|on| on.trim() == "0") {
        findings.push(Finding::warning(
            "kernel",
            "the BPF JIT is off, so each packet costs several times as much",
            "sysctl -w net.core.bpf_jit_enable=1",
        ));
    }
    if !Path::new("/dev/net/tun").exists() {
        findings.push(Finding::warning(
            "kernel",
            "there is no /dev/net/tun, which a holding queue needs",
            "modprobe tun",
        ));
    }
    findings
}

fn try_programs() -> Finding {
    match Kernel::unpinned().and_then(|kernel| kernel.verify_programs()) {
        Ok(()) => Finding::ok(
            "kernel",
            format_args!("Linux {} accepts every program", release()),
        ),
        Err(error) => unfit(&error),
    }
}

fn judge_version() -> Finding {
    match kernel::require_recent_linux() {
        Ok(()) => Finding::ok(
            "kernel",
            format_args!("Linux {} should do, going by its version alone", release()),
        ),
        Err(error) => unfit(&error.context(
            "a guess from the version, which misses backports such as RHEL's; root can try the programs",
        )),
    }
}

fn unfit(error: &anyhow::Error) -> Finding {
    Finding::problem(
        "kernel",
        format_args!("{error:#}"),
        format_args!(
            "run Linux {MINIMUM_LINUX} or later with CONFIG_BPF_SYSCALL and CONFIG_BPF_JIT; \
             in a container, allow the bpf system call"
        ),
    )
}

fn release() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.trim().to_owned()
}
