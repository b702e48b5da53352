//! The exact count of each source's open connections.

use super::count;
use crate::address::Address;
use crate::admission::flow::Connection;
use crate::admission::memory::Maps;
use crate::admission::segment::Segment;

/// A removal on another CPU takes about as long as one try.
const TRIES: u32 = 3;

/// Whether the segment's client has all the connections that it may.
#[inline(never)]
pub fn is_at_limit(maps: &impl Maps, segment: &Segment) -> bool {
    let key = &segment.key;
    key.is_outbound == 0
        && segment.at.is_daemon_alive
        && (maps.connection_budget(key.client, key.server_port)).is_some_and(|(source, limit)| {
            limit != 0 && maps.connections(&source).map_or(0, count::value) >= limit.into()
        })
}

/// Counts a new connection; true if it is one too many.
#[inline(never)]
pub fn take(maps: &impl Maps, segment: &Segment, connection: &mut Connection) -> bool {
    let key = &segment.key;
    if key.is_outbound != 0 {
        return false;
    }
    let Some((source, limit)) = maps.connection_budget(key.client, key.server_port) else {
        return false;
    };
    connection.counted_source = source;
    let count = count_one_more(maps, &connection.counted_source);
    connection.is_counted.store((count != 0).into());
    limit != 0 && count > limit.into()
}

/// The new count; 0 if the table is full.
#[inline(never)]
fn count_one_more(maps: &impl Maps, source: &Address) -> u64 {
    for _ in 0..TRIES {
        let entry = maps.connections(source);
        if let Some(count) = entry.and_then(|word| count::raise(word, digest(source))) {
            return count;
        }
        if maps.insert_connections(source, count::first(digest(source))) {
            return 1;
        }
    }
    0
}

#[inline(always)]
pub fn give_back(maps: &impl Maps, connection: &Connection) {
    if connection.is_counted.load() != 0
        && connection.is_counted.swap(0) != 0
        && (maps.connections(&connection.counted_source)).is_some_and(count::lower)
    {
        maps.remove_connections(&connection.counted_source);
    }
}

#[inline(always)]
pub(super) fn digest(address: &Address) -> u64 {
    address.words[0].rotate_left(43) ^ address.words[1]
}
