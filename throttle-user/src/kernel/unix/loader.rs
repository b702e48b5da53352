//! Loads the `connect` program, whose attach type and whose calls into the kernel aya does not know.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya_obj::Object;
use aya_obj::generated::{BPF_PSEUDO_KFUNC_CALL, bpf_insn, bpf_prog_type};
use throttle_common::admission::unix::layout::{CAST_CONTEXT, CONNECT_PROGRAM, SET_PATH};

use super::types::Types;
use crate::kernel::link::Point;
use crate::kernel::object::OBJECT;
use crate::kernel::programs::Programs;
use crate::kernel::sys::{self, bpf};

/// `BPF_JMP | BPF_CALL`.
const CALL: u8 = 0x85;
const NAME_BYTES: usize = 16;
/// The kernel keeps the end of a longer log.
const LOG_BYTES: usize = 1 << 16;

#[repr(C)]
#[derive(Default)]
struct LoadAttr {
    kind: u32,
    length: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; NAME_BYTES],
    ifindex: u32,
    point: u32,
}

pub fn load(programs: &Programs, types: &Types) -> Result<OwnedFd> {
    let mut object = Object::parse(OBJECT)?;
    let declared = std::mem::take(&mut object.maps);
    let maps = (declared
        .iter()
        .map(|(name, it)| Ok((name, programs.map(name)?, it))))
    .collect::<Result<Vec<_>>>()?;
    let sections = object.functions.keys().map(|(it, _)| *it).collect();
    let descriptors =
        (maps.iter()).map(|(name, map, it)| (name.as_str(), map.fd().as_fd().as_raw_fd(), *it));
    object.programs.retain(|name, _| name == CONNECT_PROGRAM);
    object.relocate_maps(descriptors, &sections)?;
    object.relocate_calls(&sections)?;
    let program = (object.programs.get(CONNECT_PROGRAM)).context("no such program")?;
    let mut instructions = object.functions[&program.function_key()]
        .instructions
        .clone();
    link_kernel_calls(&mut instructions, types)?;

    let mut attr = LoadAttr {
        kind: bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR as u32,
        length: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: object.license.as_ptr() as u64,
        point: Point::UnixConnect as u32,
        ..LoadAttr::default()
    };
    attr.name[..CONNECT_PROGRAM.len()].copy_from_slice(CONNECT_PROGRAM.as_bytes());
    // SAFETY: `prog_load` up to `expected_attach_type`. What it points to outlives the call, and
    // the result is a new descriptor.
    let loaded = unsafe { bpf(sys::PROG_LOAD, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) };
    if loaded.is_err() && log::log_enabled!(log::Level::Debug) {
        let mut log = vec![0_u8; LOG_BYTES];
        (attr.log_level, attr.log_size, attr.log) = (1, LOG_BYTES as u32, log.as_mut_ptr() as u64);
        // SAFETY: as above, and the kernel writes at most `log_size` bytes.
        drop(unsafe { bpf(sys::PROG_LOAD, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) });
        log::debug!("{}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
    }
    loaded.context("the kernel refused the program; RUST_LOG=debug shows the verifier's log")
}

fn link_kernel_calls(instructions: &mut [bpf_insn], types: &Types) -> Result<()> {
    for (helper, name) in [CAST_CONTEXT, SET_PATH] {
        let id = (types.function(name)).with_context(|| format!("the kernel has no {name}"))?;
        for call in instructions.iter_mut() {
            if (call.code, call.src_reg(), call.imm) == (CALL, 0, helper as i32) {
                call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
                call.imm = id as i32;
            }
        }
    }
    Ok(())
}
