//! The table of flows. An entry stays its connection's for as long as any CPU holds it.

use super::{connections, count};
use crate::admission::flow::Flow;
use crate::admission::layout::flow::FlowKey;
use crate::admission::memory::Maps;

/// Each flow that this gives must be [released](release).
#[inline(always)]
pub fn hold<'a>(maps: &'a impl Maps, key: &FlowKey) -> Option<&'a mut Flow> {
    hold_found(maps.flow(key)?, key)
}

/// Until then, what was looked up may only be read, and may be another key's.
#[inline(never)]
pub fn hold_found<'a>(flow: &'a mut Flow, key: &FlowKey) -> Option<&'a mut Flow> {
    count::raise(&flow.holders, digest(key))?;
    Some(flow)
}

#[inline(always)]
pub fn release(maps: &impl Maps, key: &FlowKey, flow: &mut Flow) {
    if count::lower(&flow.holders) {
        if flow.conversation.has_channel {
            maps.remove_channel(flow.tcp.id);
        }
        maps.remove_flow(key);
    }
}

/// False if the key is taken or the table is full.
#[inline(always)]
pub fn insert(maps: &impl Maps, key: &FlowKey, flow: &mut Flow) -> bool {
    flow.holders.store(count::first(digest(key)));
    maps.insert_flow(key, flow)
}

/// Ends a flow that the caller holds. Its entry goes with the last holder.
#[inline(never)]
pub fn remove(maps: &impl Maps, flow: &mut Flow) -> bool {
    connections::give_back(maps, &flow.tcp);
    flow.is_removed.swap(1) == 0 && count::lower(&flow.holders)
}

#[inline(always)]
fn digest(key: &FlowKey) -> u64 {
    let ports = u64::from(key.client_port) << 16 | u64::from(key.server_port);
    let server = connections::digest(&key.server).rotate_left(21);
    connections::digest(&key.client) ^ server ^ ports ^ u64::from(key.is_outbound) << 63
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::admission::memory::in_memory::InMemory;
    use crate::admission::protocol::Declared;

    #[test]
    fn a_flow_that_one_cpu_holds_is_not_reused_when_another_removes_it() {
        let kernel = InMemory::serving(80, Declared::Opaque);
        let [old, new] = [1, 2].map(|client_port| FlowKey {
            client_port,
            ..FlowKey::default()
        });
        let mut flow = Flow::zeroed();
        flow.tcp.id = 1;
        assert!(insert(&kernel, &old, &mut flow));
        hold(&kernel, &old).unwrap();

        for _both_directions in 0..2 {
            let held = hold(&kernel, &old).unwrap();
            remove(&kernel, held);
            release(&kernel, &old, held);
        }
        assert!(insert(&kernel, &new, &mut Flow::zeroed()));
        let still_held = kernel.flow(&old).unwrap();
        assert_eq!(still_held.tcp.id, 1);
        release(&kernel, &old, still_held);
        assert_eq!(kernel.flow_count(), 1);
    }
}
