//! Tells when calls pile up on open connections of HTTP/2 inside TLS, where no limit reaches them.
//!
//! The controller sees one request for each such connection, however many wait on it. Two things show
//! the rest: the server leaves its sockets unread, or its answers fall behind the calls. Both are
//! counted in bursts of records, so they are compared with what is usual for the service. Nothing is refused
//! on the strength of this; it is only reported.

use std::time::Duration;

use throttle_common::admission::layout::records::KeptTls;

use crate::control::Average;

/// Long enough to even out the bursts of a few connections.
const SMOOTHING_S: f64 = 1.0;
/// What is usual is that of about so many calls, and is unknown before so many.
const USUAL_CALLS: f64 = 10_000.0;
const MIN_USUAL_CALLS: f64 = 20.0;
/// Answers have fallen behind, or changed their pace, if they are under this share.
const CLEARLY_LESS: f64 = 0.75;
/// Fewer unanswered calls may be long polls, or have been cancelled.
const MIN_BACKLOG: f64 = 16.0;
/// A shorter pile-up is a burst or a pause.
const CONFIRMED_S: f64 = 3.0;
/// A server that computes may take its calls in batches, and seem idle between two of them.
const RELIEVED_S: f64 = 5.0;
/// A healthy server reads its sockets within this part of the patience.
const PROMPT_READ: f64 = 0.1;
/// After so long it is more likely that the traffic has changed, and what is usual is learned anew.
const LONGEST_S: f64 = 600.0;
/// Unread sockets are these connections' for so long after a call.
const CALLS_REMEMBERED_S: f64 = 60.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    asked: f64,
    answers: f64,
    answer_bytes: f64,
}

impl Calls {
    pub fn read(counters: &KeptTls) -> Self {
        Self {
            asked: counters.calls.load() as f64,
            answers: counters.answers.load() as f64,
            answer_bytes: counters.answer_bytes.load() as f64,
        }
    }

    #[must_use]
    pub fn plus(self, other: Self, times: f64) -> Self {
        Self {
            asked: self.asked + other.asked * times,
            answers: self.answers + other.answers * times,
            answer_bytes: self.answer_bytes + other.answer_bytes * times,
        }
    }

    /// The calls that these answers stand for. A busy server joins answers in one burst, and a new
    /// kind of call may have shorter ones, so the more favourable measure counts.
    fn answered(self, usual: Self) -> f64 {
        let by_bursts = self.answers * (usual.asked / usual.answers).max(1.0);
        by_bursts.max(self.answer_bytes * usual.asked / usual.answer_bytes)
    }
}

/// What one tick has seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub calls: Calls,
    pub longest_unread: Duration,
}

#[derive(Debug, Default)]
pub struct Pileup {
    usual: Calls,
    /// The latest seconds, which join `usual` only once they have proved calm. The newer is first.
    recent: [Calls; 2],
    recent_s: f64,
    call_rate: Average,
    answer_rate: Average,
    episode: Option<Episode>,
    since_call_s: Option<f64>,
    /// It rises while a socket has lain unread for longer than the patience, and falls half as fast.
    unread_s: f64,
    is_on: bool,
}

/// Since the answers fell behind.
#[derive(Debug, Default)]
struct Episode {
    seconds: f64,
    backlog: f64,
    /// While they were behind, and so at the server's full pace.
    answered: f64,
    behind_s: f64,
    /// For how long there has been no sign of it.
    calm_s: f64,
    is_confirmed: bool,
}

impl Pileup {
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// `is_held` if a limit keeps the pool within its bounds, so that refusing connections is enough.
    pub fn update(&mut self, seen: Seen, is_held: bool, patience: Duration, elapsed: Duration) {
        let elapsed_s = elapsed.as_secs_f64();
        self.since_call_s = match self.since_call_s {
            _ if seen.calls.asked > 0.0 => Some(0.0),
            since => (since.map(|it| it + elapsed_s)).filter(|it| *it < CALLS_REMEMBERED_S),
        };
        let is_unread = seen.longest_unread > patience && self.since_call_s.is_some() && !is_held;
        let change_s = if is_unread {
            elapsed_s
        } else {
            -elapsed_s / 2.0
        };
        self.unread_s = (self.unread_s + change_s).clamp(0.0, 2.0 * CONFIRMED_S);

        let reads_late = seen.longest_unread > patience.mul_f64(PROMPT_READ);
        self.follow_answers(seen.calls, reads_late, elapsed_s);
        self.episode.take_if(|_| is_held);
        let has_backlog = self.episode.as_mut().is_some_and(|it| {
            let harmless = patience.as_secs_f64() * it.answered_per_second();
            it.is_confirmed |= it.seconds > CONFIRMED_S && it.backlog > harmless.max(MIN_BACKLOG);
            it.is_confirmed
        });
        self.is_on = has_backlog || self.unread_s > CONFIRMED_S;
    }

    fn follow_answers(&mut self, new: Calls, reads_late: bool, elapsed_s: f64) {
        let is_known = self.usual.asked >= MIN_USUAL_CALLS && self.usual.answers >= 1.0;
        let answered = if is_known {
            new.answered(self.usual)
        } else {
            new.asked
        };
        self.call_rate.add(new.asked, elapsed_s, SMOOTHING_S);
        self.answer_rate.add(answered, elapsed_s, SMOOTHING_S);
        let (call_rate, answer_rate) = (self.call_rate.mean(), self.answer_rate.mean());
        let is_behind = answer_rate < CLEARLY_LESS * call_rate && call_rate > 1.0 / SMOOTHING_S;
        if !is_behind && self.episode.is_none() {
            return self.learn(new, elapsed_s);
        }
        self.recent = Default::default();
        let episode = self.episode.get_or_insert_default();
        episode.seconds += elapsed_s;
        episode.backlog += new.asked - answered;
        if is_behind {
            episode.answered += answered;
            episode.behind_s += elapsed_s;
        }
        // Clients whose streams are all taken call only as fast as they are answered, and the
        // backlog stands. It is gone once the server has time to spare, or has regained its pace.
        let pace = answer_rate / episode.answered_per_second();
        let is_saturated =
            episode.backlog > 0.0 && (CLEARLY_LESS..1.0 / CLEARLY_LESS).contains(&pace);
        episode.calm_s = if is_behind || is_saturated || (reads_late && episode.is_confirmed) {
            0.0
        } else {
            episode.calm_s + elapsed_s
        };
        if episode.seconds > LONGEST_S {
            (self.usual, self.episode) = Default::default();
        } else if episode.calm_s
            > if episode.is_confirmed {
                RELIEVED_S
            } else {
                SMOOTHING_S
            }
        {
            self.episode = None;
        }
    }

    fn learn(&mut self, new: Calls, elapsed_s: f64) {
        self.recent[0] = self.recent[0].plus(new, 1.0);
        self.recent_s += elapsed_s;
        if self.recent_s >= SMOOTHING_S / 2.0 {
            let [newer, older] = self.recent;
            self.usual = older.plus(self.usual, (-older.asked / USUAL_CALLS).exp());
            (self.recent, self.recent_s) = ([Calls::default(), newer], 0.0);
        }
    }
}

impl Episode {
    fn answered_per_second(&self) -> f64 {
        self.answered / self.behind_s.max(f64::MIN_POSITIVE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(50);
    const PATIENCE: Duration = Duration::from_secs(1);
    const CAPACITY: f64 = 100.0;
    /// Four connections of a hundred streams.
    const MOST_OPEN: f64 = 400.0;

    #[derive(Debug, PartialEq)]
    enum Told {
        Never,
        Partly,
        Throughout,
    }

    /// A server, and how its calls look on the wire.
    struct Site {
        pileup: Pileup,
        random: fastrand::Rng,
        capacity: f64,
        open: f64,
        bursts_per_call: f64,
        bursts_per_answer: f64,
        answer_bytes: f64,
        is_held: bool,
    }

    impl Site {
        fn calm(seed: u64, bursts_per_call: f64) -> Self {
            let mut site = Self {
                pileup: Pileup::default(),
                random: fastrand::Rng::with_seed(seed),
                capacity: CAPACITY,
                open: 0.0,
                bursts_per_call,
                bursts_per_answer: 1.0,
                answer_bytes: 200.0,
                is_held: false,
            };
            assert_eq!(site.run(10, 0.5), Told::Never);
            site
        }

        fn run(&mut self, seconds: u32, load: f64) -> Told {
            let ticks = seconds * 20;
            let on = (0..ticks).filter(|_| {
                let offered = (2.0 * self.random.f64() * load * CAPACITY / 20.0).round();
                let calls = offered.min(MOST_OPEN - self.open);
                let answered = self.open.min(self.capacity / 20.0);
                self.open += calls - answered;
                let calls = Calls {
                    asked: calls * self.bursts_per_call,
                    answers: answered * self.bursts_per_answer,
                    answer_bytes: answered * self.answer_bytes,
                };
                let seen = Seen {
                    calls,
                    ..Seen::default()
                };
                self.pileup.update(seen, self.is_held, PATIENCE, TICK);
                self.pileup.is_on()
            });
            match on.count() as u32 {
                0 => Told::Never,
                count if count == ticks => Told::Throughout,
                _ => Told::Partly,
            }
        }
    }

    #[test]
    fn a_surge_is_told_for_as_long_as_its_backlog_stands() {
        for (seed, bursts_per_call) in (0..20).zip([1.0, 2.0].into_iter().cycle()) {
            let mut site = Site::calm(seed, bursts_per_call);
            site.run(5, 2.5);
            assert_eq!(site.run(60, 2.5), Told::Throughout, "seed {seed}");
            site.run(20, 0.5);
            assert_eq!(site.run(60, 0.5), Told::Never, "seed {seed}");
        }
    }

    #[test]
    fn a_stall_is_told_until_the_server_is_back() {
        let mut site = Site::calm(1, 1.0);
        site.capacity = 0.0;
        site.run(4, 0.5);
        assert_eq!(site.run(3, 0.5), Told::Throughout);
        site.capacity = CAPACITY;
        site.run(20, 0.5);
        assert_eq!(site.run(60, 0.5), Told::Never);
    }

    #[test]
    fn a_surge_that_is_served_or_held_is_not_told_however_its_answers_look() {
        let changes: [fn(&mut Site); 4] = [
            |it| it.capacity *= 10.0,
            |it| (it.capacity, it.bursts_per_answer) = (10.0 * CAPACITY, 0.1),
            |it| (it.capacity, it.answer_bytes) = (10.0 * CAPACITY, 20.0),
            |it| it.is_held = true,
        ];
        for (seed, change) in (0..20).zip(changes.iter().cycle()) {
            let mut site = Site::calm(seed, 1.0);
            change(&mut site);
            assert_eq!(site.run(60, 5.0), Told::Never, "seed {seed}");
        }
    }

    #[test]
    fn a_burst_is_not_told() {
        let mut site = Site::calm(1, 1.0);
        assert_eq!(site.run(1, 1.8), Told::Never);
        assert_eq!(site.run(60, 0.5), Told::Never);
    }

    #[test]
    fn unread_sockets_are_told_only_where_there_are_such_connections() {
        for (mut pileup, is_told) in [
            (Site::calm(1, 1.0).pileup, true),
            (Pileup::default(), false),
        ] {
            let seen = Seen {
                longest_unread: 2 * PATIENCE,
                ..Seen::default()
            };
            (0..80).for_each(|_| pileup.update(seen, false, PATIENCE, TICK));
            assert_eq!(pileup.is_on(), is_told);
        }
    }
}
