//! Reading, rewriting and redirecting a socket buffer.
//!
//! Helpers do all but the usual headers: they reach bytes outside the linear part, and leave the
//! verifier no packet pointers to follow.

use aya_ebpf::bindings::{BPF_F_INGRESS, BPF_F_PSEUDO_HDR};
use aya_ebpf::helpers::generated::bpf_get_socket_cookie;
use aya_ebpf::helpers::{
    bpf_clone_redirect, bpf_l4_csum_replace, bpf_redirect, bpf_skb_change_head,
    bpf_skb_change_tail, bpf_skb_load_bytes, bpf_skb_store_bytes,
};
use core::mem::MaybeUninit;
use throttle_common::admission::memory::{Frame, Pod, Way};
use throttle_common::admission::protocol::{WINDOW_BYTES, Window};
use throttle_common::masked;
use throttle_common::packet::Bytes;

use super::Run;
use crate::linear::Linear;

impl Bytes for Run {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole value when it succeeds, and any bytes are a `T`.
        unsafe {
            let to = value.as_mut_ptr().cast();
            succeeded(bpf_skb_load_bytes(
                self.0.cast(),
                offset,
                to,
                size_of::<T>() as u32,
            ))?;
            Some(value.assume_init())
        }
    }
}

impl Frame for Run {
    #[inline(always)]
    fn headers(&self) -> impl Bytes {
        Linear::of_buffer(self.0)
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        // SAFETY: the context is valid for the whole run.
        unsafe { (&raw const (*self.0).len).read_volatile() }
    }

    #[inline(always)]
    fn ifindex(&self) -> u32 {
        // SAFETY: the context is valid for the whole run.
        unsafe { (&raw const (*self.0).ifindex).read_volatile() }
    }

    #[inline(always)]
    fn is_from_socket(&self) -> bool {
        // SAFETY: the context is valid for the whole run.
        unsafe { (&raw const (*self.0).ingress_ifindex).read_volatile() == 0 }
    }

    #[inline(always)]
    fn socket(&self) -> u64 {
        // SAFETY: the context is valid for the whole run.
        unsafe { bpf_get_socket_cookie(self.0.cast()) }
    }

    #[inline(always)]
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        let length = masked(length.wrapping_sub(1), WINDOW_BYTES as usize) as u32 + 1;
        let to = window.as_mut_ptr().cast();
        // SAFETY: the length is at most the window's.
        succeeded(unsafe { bpf_skb_load_bytes(self.0.cast(), offset, to, length) })
    }

    #[inline(always)]
    fn store(&self, offset: u32, length: u32, window: &Window) -> Option<()> {
        let length = masked(length.wrapping_sub(1), WINDOW_BYTES as usize) as u32 + 1;
        // SAFETY: the length is at most the window's, and the helper checks the offset.
        succeeded(unsafe { bpf_skb_store_bytes(self.0, offset, window.as_ptr().cast(), length, 0) })
    }

    #[inline(always)]
    fn write<T: Pod>(&self, offset: u32, value: &T) -> Option<()> {
        let (from, length) = ((&raw const *value).cast(), size_of::<T>() as u32);
        // SAFETY: the helper reads the value's bytes, and checks the offset.
        succeeded(unsafe { bpf_skb_store_bytes(self.0, offset, from, length, 0) })
    }

    #[inline(always)]
    fn resize(&self, length: u32) -> Option<()> {
        // SAFETY: no pointer into the packet is held.
        succeeded(unsafe { bpf_skb_change_tail(self.0, length, 0) })
    }

    #[inline(always)]
    fn grow_head(&self, length: u32) -> Option<()> {
        // SAFETY: no pointer into the packet is held.
        succeeded(unsafe { bpf_skb_change_head(self.0, length, 0) })
    }

    #[inline(always)]
    fn add_to_checksum(&self, offset: u32, sum: u32, is_pseudo_header: bool) -> Option<()> {
        let flags = if is_pseudo_header {
            BPF_F_PSEUDO_HDR
        } else {
            0
        };
        // SAFETY: the helper checks the offset.
        succeeded(unsafe { bpf_l4_csum_replace(self.0, offset, 0, sum.into(), flags.into()) })
    }

    #[inline(always)]
    fn send_copy(&self, ifindex: u32, way: Way) {
        // SAFETY: no pointer into the packet is held. A copy that is lost is a lost packet.
        unsafe { bpf_clone_redirect(self.0, ifindex, flags(way)) };
    }

    #[inline(always)]
    fn redirect(&self, ifindex: u32, way: Way) {
        // SAFETY: the helper only notes its arguments.
        unsafe { bpf_redirect(ifindex, flags(way)) };
    }
}

#[inline(always)]
fn flags(way: Way) -> u64 {
    match way {
        Way::In => BPF_F_INGRESS.into(),
        Way::Out => 0,
    }
}

#[inline(always)]
fn succeeded(result: i64) -> Option<()> {
    (result == 0).then_some(())
}
