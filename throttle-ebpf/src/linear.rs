//! Reading a packet in place, with no helper.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use throttle_common::packet::{Bytes, Pod};

/// The first buffer of a packet, where most drivers keep the headers.
pub struct Linear {
    start: usize,
    end: usize,
}

impl Linear {
    #[inline(always)]
    pub fn of_frame(context: *const xdp_md) -> Self {
        // SAFETY: the context is valid while the program runs. The reads are volatile, or LLVM
        // would move them to a caller and pass the pointers as 32 bits.
        unsafe {
            Self {
                start: (&raw const (*context).data).read_volatile() as usize,
                end: (&raw const (*context).data_end).read_volatile() as usize,
            }
        }
    }

    #[inline(always)]
    pub fn of_buffer(context: *const __sk_buff) -> Self {
        // SAFETY: as above.
        unsafe {
            Self {
                start: (&raw const (*context).data).read_volatile() as usize,
                end: (&raw const (*context).data_end).read_volatile() as usize,
            }
        }
    }
}

impl Bytes for Linear {
    #[inline(always)]
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        let start = self.start + offset as usize;
        // SAFETY: the value lies within the buffer. It may be misaligned, which the verifier
        // allows where the CPU does; saying so would make LLVM load it byte by byte.
        (start + size_of::<T>() <= self.end).then(|| unsafe { (start as *const T).read() })
    }
}
