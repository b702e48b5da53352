//! Map layouts and the pure packet logic, shared by the eBPF programs, the daemon and `replay`.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    target_arch = "bpf",
    feature(core_intrinsics),
    allow(internal_features)
)]

pub mod address;
pub mod admission;
pub mod atomic;
pub mod gate;
pub mod gcra;
pub mod hash;
pub mod packet;

/// `text` followed by zeros.
pub const fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text);
    bytes
}

/// An index below `length`, a power of two, in a form that the verifier can see: the compiler
/// would drop a mask that it has proved needless.
#[inline(always)]
pub fn masked(index: u32, length: usize) -> usize {
    core::hint::black_box(index as usize) & (length - 1)
}
