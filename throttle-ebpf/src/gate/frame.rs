//! Reading a socket buffer.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_skb_load_bytes;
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
        let mut value = MaybeUninit::<T>::uninit();
        let (buffer, length) = (self.0.skb.skb.cast(), size_of::<T>() as u32);
        // SAFETY: the helper fills all of `value` when it succeeds, and any bytes are a `T`.
        unsafe {
            (bpf_skb_load_bytes(buffer, offset, value.as_mut_ptr().cast(), length) == 0)
                .then(|| value.assume_init())
        }
    }
}
