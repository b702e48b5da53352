//! The remote hosts of outbound services that name no address. They share no capacity, so what one
//! of them does must hold back only the calls to it.

use bytemuck::Zeroable;

use crate::atomic::Word;

/// The length of the mmapped array `REMOTES`. Entry 0 is not used.
pub const MAX_REMOTES: usize = 1 << 12;

/// One host, as one pool calls it. The programs take a free entry, and the daemon frees it.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Remote {
    /// From [`Remote::key`]; 0 while it is free.
    pub key: Word,
    pub address: [Word; 2],

    // Set by the daemon.
    /// Its calls are refused until then, with the time left as `Retry-After`.
    pub paused_until_ns: Word,
    /// The part of its calls to refuse, in millionths, since it fails them.
    pub refused_ppm: Word,
    /// 1 if its calls are what fills the pool. Those to other hosts pass an adaptive limit.
    pub is_limited: Word,

    // Raised by the programs, and taken by the daemon.
    pub admitted: Word,
    /// Calls refused by `refused_ppm`.
    pub refused: Word,
    /// Answers of 429 or 5xx, and all others.
    pub failed: Word,
    pub succeeded: Word,
    /// As a [pool's](super::budgets::Pool::retry_after).
    pub retry_after: [Word; 4],
    pub retry_after_count: Word,
}

impl Remote {
    /// `hash` is of its address.
    #[inline(always)]
    pub const fn key(hash: u64, pool: u16) -> u64 {
        (hash | 1) << 8 | pool as u64 & 0xff
    }

    pub fn pool(&self) -> Option<u16> {
        let key = self.key.load();
        (key != 0).then_some(key as u16 & 0xff)
    }
}
