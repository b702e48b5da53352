//! The table of connections, from which the daemon removes those that fell silent.

use std::time::Duration;

use anyhow::Result;
use throttle_common::admission::layout::flow::{FLOW_BYTES, FlowHead, FlowKey, REAP_KEY_OFFSET};

use crate::kernel::{Kernel, Program, Table, monotonic_ns};

type Flow = [u8; FLOW_BYTES];

pub struct Flows {
    table: Table<FlowKey, Flow>,
    reap: Program,
}

impl Flows {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            table: kernel.table("FLOWS")?,
            reap: kernel.program("reap")?,
        })
    }

    /// Ends every stale flow. A program does it, so that what the flow holds is freed exactly once.
    pub fn reap(&self, connection_timeout: Duration) -> Result<()> {
        let (now_ns, timeout_ns) = (monotonic_ns(), connection_timeout.as_nanos() as u64);
        let is_stale = |flow: &Flow| {
            bytemuck::pod_read_unaligned::<FlowHead>(&flow[..size_of::<FlowHead>()])
                .is_stale(now_ns, timeout_ns)
        };
        let mut stale = Vec::new();
        (self.table).for_each(|key, flow| stale.extend(is_stale(&flow).then_some(key)))?;
        for key in stale {
            // A new connection may have taken the same ports since.
            if self.table.get(&key)?.as_ref().is_some_and(is_stale) {
                let header = [0; REAP_KEY_OFFSET as usize];
                self.reap
                    .run(&[&header, bytemuck::bytes_of(&key)].concat())?;
            }
        }
        Ok(())
    }
}
