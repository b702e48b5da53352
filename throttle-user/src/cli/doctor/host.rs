//! Privileges and kernel features.

use std::fs;
use std::path::Path;

use super::finding::Finding;
use crate::kernel::admission::Reads;
use crate::kernel::{self, Kernel, MINIMUM_LINUX, cgroup, unix};

pub fn examine() -> Vec<Finding> {
    let mut findings = match kernel::require_privileges() {
        Ok(()) => {
            let mut findings = vec![Finding::ok(
                "privileges",
                "enough to load and attach programs",
            )];
            findings.extend(try_programs());
            findings
        }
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

fn try_programs() -> Vec<Finding> {
    match Kernel::unpinned().and_then(|kernel| kernel.verify_programs().map(|()| kernel)) {
        Ok(kernel) => vec![
            Finding::ok(
                "kernel",
                format_args!("Linux {} accepts every program", release()),
            ),
            try_measuring(&kernel),
            try_sockets(&kernel),
        ],
        Err(error) => vec![unfit(&error)],
    }
}

fn try_measuring(kernel: &Kernel) -> Finding {
    if let Err(error) = Reads::open(kernel).and_then(|reads| reads.verify()) {
        return Finding::warning(
            "measuring",
            format_args!(
                "queue time and CPU cannot be measured, so queues are inferred from latency: {error:#}"
            ),
            "run a kernel with CONFIG_DEBUG_INFO_BTF and CONFIG_BPF_EVENTS; in a container, leave /sys/kernel/btf visible",
        );
    }
    match cgroup::require_whole_tree() {
        Ok(()) => Finding::ok(
            "measuring",
            "queue time can be measured, and the CPU of a server that has its own cgroup",
        ),
        Err(error) => Finding::warning(
            "measuring",
            format_args!("queue time can be measured, but not CPU: {error:#}"),
            "mount cgroup2 on /sys/fs/cgroup; in a container, mount the host's there, read-only",
        ),
    }
}

fn try_sockets(kernel: &Kernel) -> Finding {
    match unix::Loader::new(kernel).load() {
        Ok(_) => Finding::ok(
            "sockets",
            "an application on a Unix socket can be protected, behind a proxy that has its own cgroup",
        ),
        Err(error) => Finding::warning(
            "sockets",
            format_args!("an application on a Unix socket cannot be protected: {error:#}"),
            format_args!(
                "if you have one, run Linux {} or later with BTF and cgroup2, or have it listen on 127.0.0.1",
                unix::MINIMUM_LINUX
            ),
        ),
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
            "run Linux {MINIMUM_LINUX} or later with CONFIG_BPF_SYSCALL and CONFIG_BPF_JIT, and without PREEMPT_RT; \
             in a container, allow the bpf system call"
        ),
    )
}

fn release() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.trim().to_owned()
}
