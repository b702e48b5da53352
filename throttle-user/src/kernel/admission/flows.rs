//! The table of connections, from which the daemon removes those that ended unseen.

use std::time::Duration;

use anyhow::Result;
use throttle_common::admission::flow::FLOW_BYTES;
use throttle_common::admission::layout::flow::{FlowHead, FlowKey, ReapOrder};

use crate::kernel::{Kernel, Program, Table, monotonic_ns};

type Flow = [u8; FLOW_BYTES];

const SECOND_NS: u64 = 1_000_000_000;
/// Looking for a socket takes some microseconds, and thousands of connections may be idle.
const LONGEST_GAP_SECONDS: u64 = 8;

pub struct Flows {
    table: Table<FlowKey, Flow>,
    reap: Program,
    last_pass_ns: u64,
}

impl Flows {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            table: kernel.table("FLOWS")?,
            reap: kernel.program("reap")?,
            last_pass_ns: 0,
        })
    }

    /// Ends every flow that is stale, or whose socket has given up. A program does it, so that what
    /// the flow holds is freed exactly once.
    pub fn reap(&mut self, connection_timeout: Duration) -> Result<()> {
        let (now_ns, timeout_ns) = (monotonic_ns(), connection_timeout.as_nanos() as u64);
        let last_pass_ns = std::mem::replace(&mut self.last_pass_ns, now_ns);
        let order = |key: FlowKey, flow: Flow| {
            let head: FlowHead = bytemuck::pod_read_unaligned(&flow[..size_of::<FlowHead>()]);
            let is_stale = head.is_stale(now_ns, timeout_ns);
            let looks = |at_ns: u64| looks_due(at_ns.saturating_sub(head.last_seen_ns));
            let is_served = key.is_outbound == 0 && head.is_ending == 0;
            (is_stale || is_served && looks(now_ns) > looks(last_pass_ns)).then(|| ReapOrder {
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

/// How often a flow's socket is looked for in so long a silence: after 1, 2, 4, 8, 16, 24 s and on.
fn looks_due(silence_ns: u64) -> u64 {
    let seconds = silence_ns / SECOND_NS;
    let early = (2 * seconds + 1).min(LONGEST_GAP_SECONDS).ilog2();
    u64::from(early) + seconds / LONGEST_GAP_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_flow_is_looked_at_soon_and_then_seldom() {
        let is_due = |it: &u64| looks_due(it * SECOND_NS) > looks_due(it * SECOND_NS - 1);
        let seconds: Vec<_> = (1..30).filter(is_due).collect();
        assert_eq!(seconds, [1, 2, 4, 8, 16, 24]);
    }
}
