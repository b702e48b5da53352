//! Classes of request that the programs learn from traffic, by method and the shape of the path.

use bytemuck::Zeroable;

use super::rules::MAX_SERVICES;
use crate::{address::Address, atomic::Word, hash::SPREAD};

/// A service's first class takes TLS, plain TCP, and requests that find no room in another.
pub const CLASSES_PER_SERVICE: usize = 64;

/// The length of the mmapped array `CLASSES`, indexed by `service * CLASSES_PER_SERVICE + n`.
pub const MAX_LEARNED_CLASSES: usize = MAX_SERVICES * CLASSES_PER_SERVICE;

/// A longer shape is cut.
pub const SHAPE_BYTES: usize = 64;

/// A shape is shown once it has had so many requests. A scanner's path or a link in an email has fewer.
pub const REQUESTS_TO_SHOW: u64 = 30;

/// The work of a request whose class has not been weighed.
pub const USUAL_WORK_MILLI: u64 = 1000;

#[inline(always)]
pub const fn first_class(service: u16) -> u16 {
    service.wrapping_mul(CLASSES_PER_SERVICE as u16)
}

/// Values of [`Class::treatment`].
pub mod treatment {
    /// Takes a slot, and is refused when there is none.
    pub const QUEUES: u64 = 0;
    /// Waits for an event and not for a worker: takes no slot, but is timed.
    pub const WAITS: u64 = 1;
    /// Takes a slot over the limit, while its pool's bucket of spared requests lasts.
    pub const CHEAP: u64 = 2;
}

/// An entry that has been idle is given to another shape, with a new `key` and the daemon's words
/// set to zero.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Class {
    // Set by the daemon.
    /// One of [`treatment`].
    pub treatment: Word,
    /// A request's weight in ranks and fair shares, unless its route has a cost; 0 is the usual.
    pub work_milli: Word,
    /// How long a request keeps its slot while the server has it; 0 is as its pool says.
    pub lease_ns: Word,

    // Kept by the programs.
    /// Of the method and the shape; 0 in a first class and in an entry that was never used.
    pub key: Word,
    /// When the entry may be given away.
    pub kept_until_ns: Word,
    /// As the counters of [`Pool`](super::budgets::Pool). They run on when `key` changes.
    pub admitted: Word,
    pub refused: Word,
    pub completed: Word,
    /// 1 if its latest request had a route with a cost.
    pub has_cost: Word,
    /// Of this `key`, up to [`REQUESTS_TO_SHOW`].
    pub requests: Word,
    /// Each client of this `key` sets one bit.
    pub clients: Word,
    /// The last key that found no room and would take this entry, with how often in a row for its lowest bits.
    pub rival: Word,
    /// From [`method_id`](super::rules::method_id).
    pub method: Word,
    /// Such as `/items/*`: bytes in memory order, up to the first zero.
    pub shape: [Word; SHAPE_BYTES / 8],
}

impl Class {
    /// Writes only for a new bit, so that CPUs share the word. A bit that a race loses comes again.
    #[inline(always)]
    pub fn note_client(&self, source: &Address) {
        let folded = source.words[0] ^ source.words[1];
        let bit = 1 << ((folded ^ folded >> 32).wrapping_mul(SPREAD) >> 58);
        let clients = self.clients.load();
        if clients & bit == 0 {
            self.clients.store(clients | bit);
        }
    }
}
