//! The calls of a connection that have been diverted, until the server is done with them.

use bytemuck::Zeroable;

use super::frame::place;
use super::texts::Cause;
use crate::admission::layout::diversions::{Finding, Kind};

const MAX_DIVERTED: usize = 256;
/// A call that this many rounds of the table have followed will not be answered any more.
const STALE_ROUNDS: u16 = 8;
/// Times are kept in ticks of 34 ms, which wrap after 8.6 s.
const TICK_BITS: u32 = 25;
/// At least 100 ms, and about 1.5 s.
const UNHURRIED_TICKS: u8 = 4;
const LATE_TICKS: u8 = 45;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Stage {
    /// The call is not diverted.
    Free = 0,
    Unanswered,
    /// gRPC's answer began with a success, which its trailers may yet take back.
    Undecided,
    /// gRPC's answer had a status, but did not end its stream.
    Unended,
    Answered,
}

/// Packed, since a channel has room for no more.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    /// The bits of its stream that its place does not tell.
    round: u16,
    /// The seconds that its client is to wait; once [`Stage::Unended`], the low bits of its edit's start.
    number: u16,
    /// When its latest bytes came; once [`Stage::Unended`], its edit's place.
    mark: u8,
    /// Its stage, kind and cause.
    bits: u8,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Diverted {
    entries: [Entry; MAX_DIVERTED],
    /// How many are [`Stage::Unanswered`].
    pub unanswered: u32,
}

const STAGE_BITS: u8 = 0x07;
const KIND_BITS: u8 = 0x30;
const CAUSE_BITS: u8 = 0xc0;

impl Entry {
    #[inline(always)]
    pub fn stage(self) -> Stage {
        match self.bits & STAGE_BITS {
            0 => Stage::Free,
            1 => Stage::Unanswered,
            2 => Stage::Undecided,
            3 => Stage::Unended,
            _ => Stage::Answered,
        }
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match (self.bits & KIND_BITS) >> KIND_BITS.trailing_zeros() {
            0 => Kind::Plain,
            1 => Kind::Upload,
            _ => Kind::Grpc,
        }
    }

    #[inline(always)]
    pub fn cause(self) -> Cause {
        match self.bits >> CAUSE_BITS.trailing_zeros() {
            0 => Cause::Busy,
            1 => Cause::Quota,
            _ => Cause::Blocked,
        }
    }

    #[inline(always)]
    pub fn wait_s(self) -> u16 {
        self.number
    }

    /// Of an answer that comes now.
    #[inline(always)]
    pub fn pace(self, now_ns: u64) -> Finding {
        match tick(now_ns).wrapping_sub(self.mark) {
            ..UNHURRIED_TICKS => Finding::Prompt,
            UNHURRIED_TICKS..LATE_TICKS => Finding::Unhurried,
            _ => Finding::Late,
        }
    }

    /// The place and the low bits of the start of its answer's edit.
    #[inline(always)]
    pub fn edit(self) -> (u8, u16) {
        (self.mark, self.number)
    }
}

impl Diverted {
    #[inline(always)]
    pub fn has_room(&self, stream: u32) -> bool {
        let earlier = self.entries[place(stream, MAX_DIVERTED)];
        earlier.stage() == Stage::Free || round(stream).wrapping_sub(earlier.round) > STALE_ROUNDS
    }

    #[inline(always)]
    pub fn add(&mut self, stream: u32, cause: Cause, wait_s: u16, now_ns: u64) {
        let entry = &mut self.entries[place(stream, MAX_DIVERTED)];
        self.unanswered += u32::from(entry.stage() != Stage::Unanswered);
        (entry.round, entry.number, entry.mark) = (round(stream), wait_s, tick(now_ns));
        entry.bits = Stage::Unanswered as u8 | (cause as u8) << CAUSE_BITS.trailing_zeros();
    }

    /// [`Stage::Free`] unless the call is diverted.
    #[inline(always)]
    pub fn get(&self, stream: u32) -> Entry {
        let mut entry = self.entries[place(stream, MAX_DIVERTED)];
        if entry.round != round(stream) || stream.is_multiple_of(2) {
            entry.bits = 0;
        }
        entry
    }

    #[inline(always)]
    pub fn restart_clock(&mut self, stream: u32, now_ns: u64) {
        if self.get(stream).stage() == Stage::Unanswered {
            self.entries[place(stream, MAX_DIVERTED)].mark = tick(now_ns);
        }
    }

    /// This and the following are only for a call that is diverted.
    #[inline(always)]
    pub fn set_kind(&mut self, stream: u32, kind: Kind) {
        let entry = &mut self.entries[place(stream, MAX_DIVERTED)];
        entry.bits = entry.bits & !KIND_BITS | (kind as u8) << KIND_BITS.trailing_zeros();
    }

    #[inline(always)]
    pub fn advance(&mut self, stream: u32, stage: Stage) {
        let entry = &mut self.entries[place(stream, MAX_DIVERTED)];
        let was_unanswered = entry.stage() == Stage::Unanswered;
        self.unanswered = self.unanswered.saturating_sub(was_unanswered.into());
        entry.bits = entry.bits & !STAGE_BITS | stage as u8;
    }

    #[inline(always)]
    pub fn leave_unended(&mut self, stream: u32, edit_place: u8, edit_start: u32) {
        self.advance(stream, Stage::Unended);
        let entry = &mut self.entries[place(stream, MAX_DIVERTED)];
        (entry.mark, entry.number) = (edit_place, edit_start as u16);
    }
}

#[inline(always)]
fn round(stream: u32) -> u16 {
    (stream / 2 / MAX_DIVERTED as u32) as u16
}

#[inline(always)]
fn tick(now_ns: u64) -> u8 {
    (now_ns >> TICK_BITS) as u8
}
