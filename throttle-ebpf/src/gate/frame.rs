//! Reading any part of a packet, through a helper.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::bindings::xdp_md;
use aya_ebpf::helpers::generated::{bpf_skb_load_bytes, bpf_xdp_load_bytes};
use aya_ebpf::programs::TcContext;
use throttle_common::gate::Offload;
use throttle_common::packet::{Bytes, Pod};

/// Any part of it may lie outside the linear area, so it is read through the helper.
pub struct SocketBuffer<'a>(pub &'a TcContext);

impl SocketBuffer<'_> {
    #[inline(always)]
    pub fn offload(&self) -> Offload {
        Offload {
            frame_length: self.0.len(),
            // SAFETY: the context is valid while the program runs.
            segment_size: unsafe { (*self.0.skb.skb).gso_size },
        }
    }
}

impl Bytes for SocketBuffer<'_> {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        let buffer = self.0.skb.skb.cast();
        // SAFETY: the context is valid, and `to` has room for `length` bytes.
        load(|to, length| unsafe { bpf_skb_load_bytes(buffer, offset, to, length) })
    }
}

/// A frame at XDP. Its first buffer may be short or empty, as mlx5 leaves it with a jumbo MTU.
pub struct XdpFrame(pub *mut xdp_md);

impl Bytes for XdpFrame {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        // SAFETY: the context is valid, and `to` has room for `length` bytes.
        load(|to, length| unsafe { bpf_xdp_load_bytes(self.0, offset, to, length) })
    }
}

#[inline(always)]
fn load<T: Pod>(helper: impl FnOnce(*mut c_void, u32) -> i64) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    let is_filled = helper(value.as_mut_ptr().cast(), size_of::<T>() as u32) == 0;
    // SAFETY: the helper fills all of `value` when it succeeds, and any bytes are a `T`.
    is_filled.then(|| unsafe { value.assume_init() })
}
