//! Map layouts and the pure packet logic, shared by the eBPF programs, the daemon and `replay`.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

pub mod address;
pub mod admission;
pub mod atomic;
pub mod gate;
pub mod gcra;
pub mod hash;
pub mod packet;
