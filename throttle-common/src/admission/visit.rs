//! A client's visit, in one word: the requests that it makes between two pauses.
//!
//! ```text
//!  a pause ──► New ── admitted ──► Admitted ── refused ──► Over
//!               └───────────────── refused ─────────────────┘
//! ```
//!
//! Only a pause begins a visit, so a client that never stops asking has none. Plain stores: CPUs that
//! race forgive or miscount one request.

use super::layout::budgets::{Pool, Visits};
use super::layout::classes::USUAL_WORK_MILLI;
use crate::atomic::Word;

/// Longer than a browser takes to ask for what a page names, and shorter than any `Retry-After`.
pub const PAUSE_NS: u64 = 750_000_000;
/// A visit ranks first for so long, and for the work of so many usual requests.
const LONGEST_NS: u64 = 5_000_000_000;
const MOST_WORK: u64 = 160;
/// Newcomers wait while the visits before them are expected to bring this much more work.
const MOST_EXPECTED_NS: u64 = 300_000_000;

// The fields of the word. Its two times go in steps of 17 ms and 134 ms.
const TAG: Field = Field(48, 16);
const SEEN: Field = Field(20, 28);
const BEGAN: Field = Field(12, 8);
const WORK_LEFT: Field = Field(4, 8);
const STATE: Field = Field(0, 4);
const SEEN_SHIFT: u32 = 24;
const BEGAN_SHIFT: u32 = 27;

const OVER: u64 = 0;
const NEW: u64 = 1;
const ADMITTED: u64 = 2;

/// What a request is to its client's visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Zeroable)]
#[repr(u8)]
pub enum Part {
    None = 0,
    First,
    Rest,
}

/// A client, and the cell that is its own until it pauses.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub cell: &'a Word,
    /// Its high half tells the client from others in the cell.
    pub key: u32,
}

impl Visitor<'_> {
    #[inline(always)]
    pub fn ask(self, pool: &Pool, now_ns: u64) -> Part {
        let mut word = self.cell.load();
        if word == 0 || SEEN.since(word, now_ns >> SEEN_SHIFT) > PAUSE_NS >> SEEN_SHIFT {
            // Whoever was not watched for a whole pause may have been asking all along.
            let is_known = now_ns > pool.followed_since_ns.load().wrapping_add(PAUSE_NS);
            word = TAG.put(if is_known { NEW } else { OVER }, self.tag());
        } else if TAG.get(word) != self.tag() {
            return Part::None;
        }
        if BEGAN.since(word, now_ns >> BEGAN_SHIFT) > LONGEST_NS >> BEGAN_SHIFT {
            word = WORK_LEFT.put(word, 0);
        }
        self.cell.store(SEEN.put(word, now_ns >> SEEN_SHIFT));
        match STATE.get(word) {
            NEW => Part::First,
            ADMITTED if WORK_LEFT.get(word) != 0 => Part::Rest,
            _ => Part::None,
        }
    }

    /// Unless it `may_finish`, the rest of a visit that begins here ranks as any request does.
    #[inline(always)]
    pub fn admit(self, visits: &Visits, work_milli: u64, may_finish: bool, now_ns: u64) {
        let Some(mut word) = self.own() else {
            return;
        };
        let mut left = WORK_LEFT.get(word);
        if STATE.get(word) == NEW {
            word = BEGAN.put(STATE.put(word, ADMITTED), now_ns >> BEGAN_SHIFT);
            left = if may_finish { MOST_WORK } else { 0 };
            visits.admitted.add(1);
            let from_ns = visits.expected_until_ns.load().max(now_ns);
            (visits.expected_until_ns).store(from_ns.wrapping_add(visits.rest_ns.load()));
        }
        let left = left.saturating_sub((work_milli / USUAL_WORK_MILLI).max(1));
        self.cell.store(WORK_LEFT.put(word, left));
    }

    /// For good. The rest of a page that lacks a part is worth no more than any other request.
    #[inline(always)]
    pub fn refuse(self, visits: &Visits) {
        let Some(word) = self.own() else {
            return;
        };
        match STATE.get(word) {
            NEW => visits.turned_away.add(1),
            ADMITTED => visits.cut_short.add(1),
            _ => return,
        };
        self.cell.store(STATE.put(word, OVER));
    }

    /// A client that waited for an answer has not paused.
    #[inline(always)]
    pub fn answer(self, now_ns: u64) {
        if let Some(word) = self.own() {
            self.cell.store(SEEN.put(word, now_ns >> SEEN_SHIFT));
        }
    }

    #[inline(always)]
    fn own(self) -> Option<u64> {
        Some(self.cell.load()).filter(|word| TAG.get(*word) == self.tag())
    }

    #[inline(always)]
    fn tag(self) -> u64 {
        (self.key >> 16).into()
    }
}

/// The rest of a visit comes a round trip after its first request, and is not in flight until then.
#[inline(always)]
pub fn has_room_for_another(visits: &Visits, now_ns: u64) -> bool {
    visits.rest_ns.load() == 0
        || visits.expected_until_ns.load() <= now_ns.wrapping_add(MOST_EXPECTED_NS)
}

/// Its lowest bit, and its width.
#[derive(Clone, Copy)]
struct Field(u32, u32);

impl Field {
    #[inline(always)]
    const fn mask(self) -> u64 {
        (1 << self.1) - 1
    }

    #[inline(always)]
    const fn get(self, word: u64) -> u64 {
        word >> self.0 & self.mask()
    }

    #[inline(always)]
    const fn put(self, word: u64, value: u64) -> u64 {
        word & !(self.mask() << self.0) | (value & self.mask()) << self.0
    }

    /// Of a time that wraps. Another CPU may have written the next step.
    #[inline(always)]
    const fn since(self, word: u64, now: u64) -> u64 {
        (now.wrapping_add(1).wrapping_sub(self.get(word)) & self.mask()).saturating_sub(1)
    }
}
