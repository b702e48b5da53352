//! Which HTTP/2 calls of a service may be diverted, by how its server has taken that so far.
//!
//! All stores are plain: CPUs that race lose one observation.

use bytemuck::Zeroable;

use crate::{atomic::Word, masked};

const SECOND_NS: u64 = 1_000_000_000;
/// One pause of the server makes many answers slow at once, so slowness has to last.
const SLOW_FOR_NS: u64 = SECOND_NS;
const SLOW_ANSWERS: u64 = 3;
/// Slow answers that lie further apart have nothing to do with each other.
const SLOW_GAP_NS: u64 = 10 * SECOND_NS;
/// A server that restarts ends its connections too, all within this time. Each rejection earns it a
/// credit, and it may end them once for so many.
const ONE_ENDING_NS: u64 = SECOND_NS;
const ENDING_COST: i64 = 1000;
const MAX_CREDIT: i64 = 3 * ENDING_COST;
/// gRPC requires a server to reject an unknown method, and go on.
const GRPC_CREDIT: i64 = 2 * ENDING_COST;
/// For how long diverting stops, which may be for a coincidence. To try a web server again can cost a
/// call or a connection, so each further stop is four times as long, up to about an hour.
const FIRST_STOP_NS: u64 = 60 * SECOND_NS;
const MAX_LENGTHENINGS: u64 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Kind {
    /// Not gRPC's, and without a body.
    #[default]
    Plain = 0,
    /// Not gRPC's, with a body that may still be on its way when the server answers.
    Upload,
    Grpc,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Upload, Self::Grpc];

    #[inline(always)]
    pub const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// What a segment shows of the server. The later ones weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
#[repr(u8)]
pub enum Finding {
    Nothing = 0,
    /// It answered an admitted call with 404.
    NotFound,
    /// It has left a diverted call unanswered for too long, perhaps in a stall.
    Overdue,
    /// It answered a diverted call: at once, after as long as a handler takes, or after longer than
    /// clients wait.
    Prompt,
    Unhurried,
    Late,
    /// It answered one with success.
    Accepted,
    /// It ended the connection after one.
    Ended,
}

/// Why calls are not diverted. The later ones weigh more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Obstacle {
    #[default]
    None = 0,
    /// The service is `auto`, and nothing shows that it would be safe.
    Unproven,
    Slow,
    Accepted,
    Ended,
}

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Diversions {
    /// By [`Kind`].
    records: [Record; 4],
    /// The bits of the kinds that clients have sent.
    seen: Word,
    has_said_not_found: Word,
}

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
struct Record {
    stopped_until_ns: Word,
    /// An [`Obstacle`].
    stopped_by: Word,
    /// Since its credit was last full.
    stops: Word,
    /// Of the latest run of slow answers.
    slow_answers: Word,
    slow_since_ns: Word,
    slow_until_ns: Word,
    /// Signed.
    credit: Word,
    ended_ns: Word,
}

impl Diversions {
    /// `is_declared` unless the service is `auto`.
    #[inline(always)]
    pub fn obstacle(&self, kind: Kind, is_declared: bool, now_ns: u64) -> Obstacle {
        // Both go to the same handler.
        let inherited = self.of(Kind::Plain).obstacle(now_ns);
        if kind != Kind::Grpc && inherited != Obstacle::None {
            return inherited;
        }
        match kind {
            Kind::Plain if !is_declared && self.has_said_not_found.load() == 0 => {
                Obstacle::Unproven
            }
            // Only a diverted call could show that the server bears a body after its answer.
            Kind::Upload if !is_declared => Obstacle::Unproven,
            _ => self.of(kind).obstacle(now_ns),
        }
    }

    /// The bits of the kinds that may be diverted.
    #[inline(always)]
    pub fn allowed(&self, is_declared: bool, now_ns: u64) -> u8 {
        let bit = |kind: Kind| {
            u8::from(self.obstacle(kind, is_declared, now_ns) == Obstacle::None) * kind.bit()
        };
        bit(Kind::Plain) | bit(Kind::Upload) | bit(Kind::Grpc)
    }

    /// Whether a new connection may come to have a call diverted. gRPC's are never stopped for long.
    #[inline(always)]
    pub fn are_expected(&self, allowed: u8) -> bool {
        let seen = self.seen.load() as u8;
        seen == 0 || seen & (allowed | Kind::Grpc.bit()) != 0
    }

    /// Among the kinds that clients have sent.
    pub fn worst_obstacle(&self, is_declared: bool, now_ns: u64) -> Obstacle {
        let seen = Kind::ALL
            .into_iter()
            .filter(|it| self.seen.load() as u8 & it.bit() != 0);
        let obstacles = seen.map(|kind| self.obstacle(kind, is_declared, now_ns));
        obstacles.max().unwrap_or_default()
    }

    #[inline(always)]
    pub fn note_call(&self, kind: Kind) {
        let (seen, bit) = (self.seen.load(), u64::from(kind.bit()));
        // Written only when it changes, so that CPUs share the word.
        if seen & bit == 0 {
            self.seen.store(seen | bit);
        }
    }

    /// Whether it is still open how the server answers a diverted call.
    #[inline(always)]
    pub fn is_untried(&self, kind: Kind) -> bool {
        let record = self.of(kind);
        kind != Kind::Grpc && (record.credit.load() == 0 || record.slow_answers.load() != 0)
    }

    /// `is_idle` if the answer had neither other work to wait behind, nor a network to cross.
    #[inline(always)]
    pub fn note(&self, kind: Kind, finding: Finding, is_idle: bool, now_ns: u64) {
        let is_grpc = kind == Kind::Grpc;
        let handler = self.of(if is_grpc { kind } else { Kind::Plain });
        match finding {
            Finding::Nothing => {}
            Finding::Overdue if !is_idle => {}
            Finding::NotFound => self.has_said_not_found.store(1),
            Finding::Accepted => handler.stop(Obstacle::Accepted, is_grpc, now_ns),
            Finding::Ended => {
                // Servers that cannot bear a body after their answer may bear thousands before one.
                if kind == Kind::Upload || !self.of(kind).pay_for_ending(is_grpc, now_ns) {
                    self.of(kind).stop(Obstacle::Ended, is_grpc, now_ns);
                }
            }
            // A gRPC server may queue a rejection behind its work, but spends nothing on it.
            Finding::Overdue | Finding::Unhurried | Finding::Late
                if is_idle || (finding == Finding::Late && !is_grpc) =>
            {
                if self.of(kind).note_slow(now_ns) {
                    handler.stop(Obstacle::Slow, is_grpc, now_ns);
                }
            }
            _ => self.of(kind).note_prompt(),
        }
    }

    #[inline(always)]
    fn of(&self, kind: Kind) -> &Record {
        &self.records[masked(kind as u32, self.records.len())]
    }
}

impl Record {
    #[inline(always)]
    fn obstacle(&self, now_ns: u64) -> Obstacle {
        match self.stopped_by.load() {
            _ if now_ns >= self.stopped_until_ns.load() => Obstacle::None,
            it if it == Obstacle::Slow as u64 => Obstacle::Slow,
            it if it == Obstacle::Accepted as u64 => Obstacle::Accepted,
            _ => Obstacle::Ended,
        }
    }

    #[inline(always)]
    fn stop(&self, obstacle: Obstacle, is_grpc: bool, now_ns: u64) {
        if now_ns < self.stopped_until_ns.load() {
            return;
        }
        let stops = self.stops.load().min(MAX_LENGTHENINGS);
        self.stops.store(stops + u64::from(!is_grpc));
        self.stopped_by.store(obstacle as u64);
        (self.stopped_until_ns).store(now_ns + (FIRST_STOP_NS << (2 * stops)));
        self.credit.store(0);
    }

    #[inline(always)]
    fn note_prompt(&self) {
        let credit = self.credit.load().cast_signed();
        if credit < MAX_CREDIT || self.slow_answers.load() != 0 {
            self.credit.store((credit + 1).cast_unsigned());
            self.slow_answers.store(0);
        } else if self.stops.load() != 0 {
            self.stops.store(0);
        }
    }

    /// True if that has gone on for too long.
    #[inline(always)]
    fn note_slow(&self, now_ns: u64) -> bool {
        let mut answers = self.slow_answers.load();
        if answers == 0 || now_ns.saturating_sub(self.slow_until_ns.load()) > SLOW_GAP_NS {
            self.slow_since_ns.store(now_ns);
            answers = 0;
        }
        self.slow_answers.store(answers + 1);
        self.slow_until_ns.store(now_ns);
        let has_lasted = now_ns.saturating_sub(self.slow_since_ns.load()) >= SLOW_FOR_NS;
        has_lasted && answers + 1 >= SLOW_ANSWERS
    }

    /// False if its credit does not cover that.
    #[inline(always)]
    fn pay_for_ending(&self, is_grpc: bool, now_ns: u64) -> bool {
        if now_ns.saturating_sub(self.ended_ns.load()) < ONE_ENDING_NS {
            return true;
        }
        let left = self.credit.load().cast_signed() - ENDING_COST;
        self.credit.store(left.cast_unsigned());
        self.ended_ns.store(now_ns);
        left + i64::from(is_grpc) * GRPC_CREDIT >= 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 100 * SECOND_NS;

    /// What stands in the way after `findings`, which come 400 ms apart.
    fn after(kind: Kind, is_idle: bool, findings: &[Finding]) -> Obstacle {
        let (diversions, mut now_ns) = (Diversions::default(), START_NS);
        for &finding in findings {
            now_ns += 400_000_000;
            diversions.note(kind, finding, is_idle, now_ns);
        }
        let later = diversions.obstacle(kind, true, now_ns + FIRST_STOP_NS);
        assert_eq!(later, Obstacle::None);
        diversions.obstacle(kind, true, now_ns)
    }

    #[test]
    fn only_slowness_that_lasts_and_is_not_a_queue_stops_diverting() {
        use Finding::{Late, Prompt, Unhurried};
        for (kind, is_idle, findings, expected) in [
            (Kind::Upload, false, &[Late; 4][..], Obstacle::Slow),
            (Kind::Plain, false, &[Late; 3], Obstacle::None),
            (
                Kind::Plain,
                false,
                &[Late, Late, Prompt, Late],
                Obstacle::None,
            ),
            (Kind::Plain, false, &[Unhurried; 9], Obstacle::None),
            (Kind::Plain, true, &[Unhurried; 4], Obstacle::Slow),
            (Kind::Grpc, false, &[Late; 9], Obstacle::None),
            (Kind::Grpc, true, &[Unhurried; 4], Obstacle::Slow),
        ] {
            assert_eq!(after(kind, is_idle, findings), expected, "{findings:?}");
        }
    }

    #[test]
    fn a_web_server_is_tried_again_ever_more_rarely() {
        for (kind, expected) in [(Kind::Upload, [1, 4, 16, 64, 64]), (Kind::Grpc, [1; 5])] {
            let (diversions, mut now_ns) = (Diversions::default(), START_NS);
            let minutes = expected.map(|_| {
                diversions.note(kind, Finding::Accepted, false, now_ns);
                (1..100).find(|_| {
                    now_ns += FIRST_STOP_NS;
                    diversions.obstacle(kind, true, now_ns) == Obstacle::None
                })
            });
            assert_eq!(minutes, expected.map(Some));
        }
    }

    #[test]
    fn a_restart_of_a_server_that_has_proved_itself_stops_only_uploads() {
        use Finding::{Ended, Prompt};
        let proved = [vec![Prompt; 1000], vec![Ended; 3]].concat();
        assert_eq!(after(Kind::Plain, false, &proved), Obstacle::None);
        assert_eq!(after(Kind::Upload, false, &proved), Obstacle::Ended);
        assert_eq!(after(Kind::Plain, false, &[Prompt, Ended]), Obstacle::Ended);
        assert_eq!(after(Kind::Grpc, false, &[Ended; 6]), Obstacle::None);
        assert_eq!(after(Kind::Grpc, false, &[Ended; 7]), Obstacle::Ended);
    }
}
