//! How much room the programs leave in the verifier.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use aya::programs::Program;
use aya::{Btf, EbpfLoader};

use super::stack::CallGraph;
use crate::process::Run;
use crate::toolchain;

/// Two frames and 128 bytes under the verifier's limits, so that the next feature has room.
const MAX_FRAMES: u32 = 6;
const MAX_STACK_BYTES: u32 = 384;
/// The gate keeps its values on the stack, which is quicker than a map.
const MAX_GATE_STACK_BYTES: u32 = 448;

/// These need Linux 6.7 and the daemon's own loader. The tests load them.
const UNIX_PREFIX: &str = "unix_";
/// That of the one other tracing program.
const TRACEPOINT: &str = "tcp_rcv_space_adjust";

/// Loads each program, without attaching it, and prints a table. Needs root.
pub fn report(object: &Path) -> Result<()> {
    let listing = Command::new("llvm-objdump")
        .env("PATH", toolchain::llvm_bin())
        .args(["--disassemble", "--reloc", "--demangle"])
        .arg(object)
        .read()?;
    let calls = CallGraph::read(&listing)?;
    let mut ebpf = EbpfLoader::new()
        .btf(None)
        // As the daemon loads them, without `--trace`.
        .override_global("AYA_LOG_LEVEL", &0u8, true)
        .load(&fs::read(object)?)?;
    let mut programs: Vec<_> = ebpf.programs_mut().collect();
    programs.sort_by_key(|(name, _)| *name);

    eprintln!("{:24} frames  stack  verified instructions", "program");
    for (name, program) in programs {
        let depth = calls.depth_of(name)?;
        ensure!(
            depth.frames <= MAX_FRAMES,
            "{} frames are more than {MAX_FRAMES}:\n  {}",
            depth.frames,
            depth.most_frames.join("\n  ")
        );
        let most_bytes = if name.starts_with("gate_") {
            MAX_GATE_STACK_BYTES
        } else {
            MAX_STACK_BYTES
        };
        ensure!(
            depth.bytes <= most_bytes,
            "{} bytes of stack, with each frame rounded up, are more than {most_bytes}:\n  {}",
            depth.bytes,
            depth.most_bytes.join("\n  ")
        );
        let verified = if name.starts_with(UNIX_PREFIX) {
            "-".to_owned()
        } else {
            (verify(program).with_context(|| format!("cannot load {name}"))?).to_string()
        };
        eprintln!(
            "{name:24} {:6} {:6} {verified:>22}",
            depth.frames, depth.bytes
        );
    }
    Ok(())
}

fn verify(program: &mut Program) -> Result<u32> {
    match program {
        Program::Xdp(program) => program.load()?,
        Program::SchedClassifier(program) => program.load()?,
        Program::BtfTracePoint(program) => program.load(TRACEPOINT, &Btf::from_sys_fs()?)?,
        _ => bail!("it is no XDP, TC or tracing program"),
    }
    (program.info()?.verified_instruction_count())
        .context("this kernel does not count instructions")
}
