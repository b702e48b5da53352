//! The table of connections, from which the daemon removes those that ended unseen.

use std::time::Duration;

use anyhow::Result;
use throttle_common::admission::flow::FLOW_BYTES;
use throttle_common::admission::layout::flow::{FlowHead, FlowKey, ReapOrder};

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

    /// Ends every flow that is stale, or whose socket has given up. A program does it, so that what
    /// the flow holds is freed exactly once.
    pub fn reap(&self, connection_timeout: Duration) -> Result<()> {
        let (now_ns, timeout_ns) = (monotonic_ns(), connection_timeout.as_nanos() as u64);
        let order = |key, flow: Flow| {
            let head: FlowHead = bytemuck::pod_read_unaligned(&flow[..size_of::<FlowHead>()]);
            let is_stale = head.is_stale(now_ns, timeout_ns);
            (is_stale || head.is_retransmitting != 0).then(|| ReapOrder {
                key,
                spares_socket: (!is_stale).into(),
                ..ReapOrder::default()
            })
        };
        let mut orders = Vec::new();
        (self.table).for_each(|key, flow| orders.extend(order(key, flow)))?;
        for ReapOrder { key, .. } in orders {
            // A new connection may have taken the same ports since.
            if let Some(order) = self.table.get(&key)?.and_then(|flow| order(key, flow)) {
                self.reap.run(bytemuck::bytes_of(&order))?;
            }
        }
        Ok(())
    }
}
