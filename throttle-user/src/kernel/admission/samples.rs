//! The ring of finished requests.

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use throttle_common::admission::layout::records::Sample;

use crate::kernel::Kernel;

pub struct Samples(RingBuf<MapData>);

impl Samples {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self(kernel.map("SAMPLES")?.try_into()?))
    }

    /// Takes the samples up to `now_ns`, and at most one more: producers cannot hold the reader.
    pub fn drain(&mut self, now_ns: u64, mut visit: impl FnMut(Sample)) {
        while let Some(record) = self.0.next() {
            let sample: Sample = bytemuck::pod_read_unaligned(&record);
            visit(sample);
            if sample.finished_ns > now_ns {
                break;
            }
        }
    }
}
