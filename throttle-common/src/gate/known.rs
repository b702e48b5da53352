//! Remembers which sources are this host's clients, so that a flood of strangers spares them.
//!
//! A source is known once it has completed a handshake, or has come back while there was no flood.
//! The second is all that a client over UDP can show.

use bytemuck::Zeroable;

use super::Maps;
use crate::atomic::Word;

/// 2 MiB: 262,144 sources.
pub const LINES: u32 = 1 << 16;

/// Times of 32 bits count in 0.27 s, and last 36 years.
const TIME_SHIFT: u32 = 28;
const MINUTE: u64 = 60_000_000_000 >> TIME_SHIFT;
/// A source has come back when its packets lie over half a second apart.
const RETURN_GAP: u64 = 3;
// The entry that lapses first makes room, so no lesser evidence displaces a greater.
const SEEN_LIFETIME: u64 = 5 * MINUTE;
const RETURNED_LIFETIME: u64 = 60 * MINUTE;
const HANDSHAKE_LIFETIME: u64 = 24 * 60 * MINUTE;

const KNOWN: u64 = 1;
const TAG_MASK: u64 = 0xffff_fffe;

/// What a packet shows about its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Evidence {
    None,
    CalmPacket,
    Handshake,
}

/// Each word is the time at which it lapses, a tag, and [`KNOWN`].
#[derive(Zeroable)]
#[repr(C)]
pub struct Line(pub [Word; 4]);

#[inline(always)]
pub fn line_of(hash: u64) -> u32 {
    hash as u32 % LINES
}

/// Takes in the evidence, and returns whether the source is known.
#[inline(always)]
pub fn recall<M: Maps>(maps: &M, hash: u64, evidence: Evidence, now_ns: u64) -> bool {
    (maps.known_sources(line_of(hash))).is_some_and(|line| line.recall(hash, evidence, now_ns))
}

impl Line {
    #[inline(always)]
    pub fn recall(&self, hash: u64, evidence: Evidence, now_ns: u64) -> bool {
        let (now, tag) = (now_ns >> TIME_SHIFT, hash >> 32 & TAG_MASK);
        let own = self.0.iter().find(|word| word.load() & TAG_MASK == tag);
        // Not an `Option`: Linux 6.1 refuses arithmetic on whatever a register holds for its `None`.
        let word = own.map_or(0, Word::load);
        let is_live = word >> 32 > now;
        let was_known = is_live && word & KNOWN != 0;
        let has_returned = (word >> 32) + RETURN_GAP <= now + SEEN_LIFETIME;
        let (lifetime, known) = match evidence {
            Evidence::Handshake => (HANDSHAKE_LIFETIME, KNOWN),
            _ if was_known => (RETURNED_LIFETIME, KNOWN),
            Evidence::CalmPacket if !is_live => (SEEN_LIFETIME, 0),
            Evidence::CalmPacket if has_returned => (RETURNED_LIFETIME, KNOWN),
            _ => return false,
        };
        let place = own.unwrap_or_else(|| self.first_to_lapse());
        // Renewing once a minute spares a write for each packet.
        let margin = if was_known { MINUTE } else { 0 };
        if (place.load() >> 32) + margin <= now + lifetime {
            place.store((now + lifetime) << 32 | tag | known);
        }
        known == KNOWN
    }

    #[inline(always)]
    fn first_to_lapse(&self) -> &Word {
        let mut first = &self.0[0];
        for word in &self.0[1..] {
            if word.load() < first.load() {
                first = word;
            }
        }
        first
    }
}
