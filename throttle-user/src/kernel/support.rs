//! What the host must offer, and plain words for what it lacks.

use std::fs;

use anyhow::{Context, Error, Result, anyhow, ensure};
use aya::programs::ProgramError;
use aya::util::KernelVersion;
use procfs::process::Process;

/// The oldest kernel that the tests run on.
pub const MINIMUM_LINUX: &str = "6.1";

/// What the programs use, with the release that brought it.
const FEATURES: [(&str, u8, u8); 6] = [
    ("BPF ring buffers", 5, 8),
    ("XDP links", 5, 9),
    ("BPF atomic instructions", 5, 12),
    ("the bpf_loop helper", 5, 17),
    ("multi-buffer XDP", 5, 18),
    ("a verifier that accepts these programs", 6, 1),
];

/// Names and bit numbers.
const CAPABILITIES: [(&str, u32); 3] =
    [("CAP_NET_ADMIN", 12), ("CAP_PERFMON", 38), ("CAP_BPF", 39)];
const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;

/// Fails, naming what is missing, unless this process may load and attach the programs.
pub fn require_privileges() -> Result<()> {
    let missing = missing_capabilities(effective_capabilities()?);
    ensure!(
        missing.is_empty(),
        "this needs root (missing {}): run it with sudo",
        missing.join(", ")
    );
    Ok(())
}

/// Whether this process may read the sockets and namespaces of other users' processes.
pub fn sees_all_processes() -> bool {
    effective_capabilities().is_ok_and(|effective| effective & 1 << CAP_SYS_PTRACE != 0)
}

fn effective_capabilities() -> Result<u64> {
    let status = Process::myself().and_then(|it| it.status());
    Ok(status.context("cannot read /proc/self/status")?.capeff)
}

fn missing_capabilities(mut effective: u64) -> Vec<&'static str> {
    if effective & 1 << CAP_SYS_ADMIN != 0 {
        // The kernel accepts it in place of the two that were split off from it.
        effective |= 1 << 38 | 1 << 39;
    }
    CAPABILITIES
        .iter()
        .filter(|(_, bit)| effective & 1 << bit == 0)
        .map(|(name, _)| *name)
        .collect()
}

/// Fails, naming the first feature that it lacks, on a kernel older than [`MINIMUM_LINUX`].
pub fn require_recent_linux() -> Result<()> {
    let reason = KernelVersion::current().ok().and_then(too_old);
    reason.map_or(Ok(()), |reason| Err(anyhow!(reason)))
}

/// Fails on a kernel that may interrupt one packet's program to run another's on the same CPU. The
/// programs keep their work in a place for each CPU.
pub(super) fn require_one_packet_at_a_time() -> Result<()> {
    let build = fs::read_to_string("/proc/sys/kernel/version").unwrap_or_default();
    ensure!(
        !KernelVersion::current().is_ok_and(|it| preempts_packets(it, &build)),
        "a PREEMPT_RT kernel of Linux 6.17 or later can run two packets on one CPU at once, which would corrupt refusals; run a kernel without PREEMPT_RT"
    );
    Ok(())
}

/// Older real-time kernels hold a lock for each CPU while they work on a packet.
fn preempts_packets(running: KernelVersion, build: &str) -> bool {
    build.split_whitespace().any(|it| it == "PREEMPT_RT") && running >= KernelVersion::new(6, 17, 0)
}

/// One line for a refusal by the kernel. Distributions backport features, so the version is
/// consulted only once something has failed.
pub(super) fn explain(error: impl Into<Error>) -> Error {
    let error = error.into();
    log::debug!("{error:#}");
    if let Err(too_old) = require_recent_linux() {
        return too_old;
    }
    match error.downcast_ref() {
        Some(ProgramError::LoadError { io_error, .. }) => {
            anyhow!("the kernel refused it: {io_error}; RUST_LOG=debug shows the verifier's log")
        }
        _ => error,
    }
}

fn too_old(running: KernelVersion) -> Option<String> {
    let (feature, ..) = FEATURES
        .iter()
        .find(|(_, major, minor)| running < KernelVersion::new(*major, *minor, 0))?;
    Some(format!(
        "Linux {running} lacks {feature}; throttle needs Linux {MINIMUM_LINUX} or later"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_told_its_missing_feature_and_the_minimum() {
        assert_eq!(
            too_old(KernelVersion::new(5, 15, 120)).unwrap(),
            "Linux 5.15.120 lacks the bpf_loop helper; throttle needs Linux 6.1 or later"
        );
        assert_eq!(too_old(KernelVersion::new(6, 1, 0)), None);
    }

    #[test]
    fn only_a_real_time_kernel_without_the_lock_is_refused() {
        for (minor, model, is_refused) in [
            (18, "PREEMPT_RT", true),
            (12, "PREEMPT_RT", false),
            (18, "PREEMPT_DYNAMIC", false),
        ] {
            let build = format!("#1 SMP {model} Debian\n");
            assert_eq!(
                preempts_packets(KernelVersion::new(6, minor, 1), &build),
                is_refused
            );
        }
    }

    #[test]
    fn sys_admin_stands_in_for_bpf_and_perfmon_but_not_for_net_admin() {
        assert_eq!(missing_capabilities(1 << CAP_SYS_ADMIN), ["CAP_NET_ADMIN"]);
        assert_eq!(missing_capabilities(1 << 12 | 1 << 39), ["CAP_PERFMON"]);
    }
}
