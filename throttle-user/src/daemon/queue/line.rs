//! The order in which one pool's parked requests leave. It has no I/O and no clock.

use std::collections::VecDeque;

use throttle_common::admission::layout::budgets::RANKS;

/// Why a request leaves the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// A slot is free, and nobody of a better rank or an earlier deadline waits.
    Turn,
    /// It has waited as long as it may.
    Deadline,
    /// The line is too long, and it is the latest of the worst rank.
    Overflow,
}

pub struct Line<T> {
    /// Best rank first; each in order of deadline, so a request parked again keeps its place.
    ranks: [VecDeque<(u64, T)>; RANKS],
}

impl<T> Line<T> {
    pub fn new() -> Self {
        Self {
            ranks: Default::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.ranks.iter().map(VecDeque::len).sum()
    }

    pub fn join(&mut self, rank: usize, deadline_ns: u64, request: T) {
        let peers = &mut self.ranks[rank.min(RANKS - 1)];
        let place = peers.partition_point(|(other_ns, _)| *other_ns <= deadline_ns);
        peers.insert(place, (deadline_ns, request));
    }

    pub fn worst_rank(&self) -> Option<usize> {
        self.ranks.iter().rposition(|peers| !peers.is_empty())
    }

    pub fn next_deadline_ns(&self) -> Option<u64> {
        self.firsts().map(|(_, deadline_ns)| deadline_ns).min()
    }

    /// The next request that must leave, if any. `has_room` says whether a rank would be admitted.
    pub fn leave(
        &mut self,
        now_ns: u64,
        max_length: usize,
        has_room: impl Fn(usize) -> bool,
    ) -> Option<(Exit, T)> {
        let (best, _) = self.firsts().next()?;
        let overdue = self.firsts().find(|(_, due_ns)| *due_ns < now_ns);
        let (exit, leaver) = if has_room(best) {
            (Exit::Turn, self.ranks[best].pop_front())
        } else if let Some((rank, _)) = overdue {
            (Exit::Deadline, self.ranks[rank].pop_front())
        } else if self.len() > max_length {
            (Exit::Overflow, self.ranks[self.worst_rank()?].pop_back())
        } else {
            return None;
        };
        leaver.map(|(_, request)| (exit, request))
    }

    /// Each rank that has requests, with its earliest deadline.
    fn firsts(&self) -> impl Iterator<Item = (usize, u64)> {
        let first = |(rank, peers): (usize, &VecDeque<(u64, T)>)| Some((rank, peers.front()?.0));
        self.ranks.iter().enumerate().filter_map(first)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use proptest::prelude::*;

    use super::*;

    fn line(requests: &[(usize, u64, char)]) -> Line<char> {
        let mut line = Line::new();
        for &(rank, deadline_ns, name) in requests {
            line.join(rank, deadline_ns, name);
        }
        line
    }

    #[test]
    fn turns_go_by_rank_and_then_by_deadline() {
        let mut line = line(&[
            (9, 10, 'd'),
            (6, 30, 'b'),
            (6, 30, 'c'),
            (0, 40, '!'),
            (6, 20, 'a'),
        ]);
        let turns = iter::from_fn(|| line.leave(0, 100, |_| true));
        assert_eq!(turns.map(|(_, name)| name).collect::<String>(), "!abcd");
    }

    #[test]
    fn a_full_line_sheds_the_latest_of_the_worst_rank() {
        let mut line = line(&[(9, 10, 'a'), (9, 20, 'b'), (0, 30, 'c')]);
        assert_eq!(line.leave(0, 2, |_| false), Some((Exit::Overflow, 'b')));
        assert_eq!(line.leave(0, 2, |_| false), None);
    }

    #[test]
    fn a_deadline_is_kept_behind_better_ranks() {
        let mut line = line(&[(0, 50, 'a'), (9, 10, 'b')]);
        assert_eq!(line.next_deadline_ns(), Some(10));
        assert_eq!(line.leave(10, 9, |_| false), None);
        assert_eq!(line.leave(11, 9, |_| false), Some((Exit::Deadline, 'b')));
    }

    #[derive(Clone, Copy, Debug)]
    struct Arrival {
        time: u64,
        rank: usize,
    }

    #[derive(Clone, Copy, Debug)]
    struct Server {
        slots: usize,
        service_time: u64,
        max_length: usize,
        wait: u64,
    }

    /// When and how each arrival left the line.
    fn simulate(server: Server, arrivals: &[Arrival]) -> Vec<(u64, Exit)> {
        let mut line = Line::new();
        let mut exits = vec![None; arrivals.len()];
        let mut busy_until: Vec<u64> = Vec::new();
        let last_arrival = arrivals.iter().map(|it| it.time).max().unwrap_or(0);
        for now in 0..=last_arrival + server.wait + 1 {
            busy_until.retain(|end| *end > now);
            for (index, arrival) in arrivals.iter().enumerate().filter(|(_, it)| it.time == now) {
                line.join(arrival.rank, now + server.wait, index);
            }
            while let Some((exit, index)) =
                line.leave(now, server.max_length, |_| busy_until.len() < server.slots)
            {
                assert!(exits[index].replace((now, exit)).is_none(), "it left twice");
                busy_until.extend((exit == Exit::Turn).then_some(now + server.service_time));
            }
            assert!(line.len() <= server.max_length);
            assert!(
                line.len() == 0 || busy_until.len() == server.slots,
                "a slot is idle"
            );
        }
        exits
            .into_iter()
            .map(|exit| exit.expect("stranded"))
            .collect()
    }

    #[test]
    fn a_burst_of_30_on_2_slots_is_served_in_15_rounds() {
        let server = Server {
            slots: 2,
            service_time: 20,
            max_length: 100,
            wait: 2000,
        };
        let exits = simulate(server, &[Arrival { time: 0, rank: 6 }; 30]);
        let rounds: Vec<_> = (0..30).map(|n| (n / 2 * 20, Exit::Turn)).collect();
        assert_eq!(exits, rounds);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(57),
            ..ProptestConfig::default()
        })]

        #[test]
        fn everyone_leaves_once_in_time_and_never_ahead_of_their_betters(
            (slots, service_time, max_length, wait) in (1..4usize, 1..20u64, 0..20usize, 1..60u64),
            arrivals in prop::collection::vec((0..100u64, 0..RANKS), 0..60),
        ) {
            let arrivals: Vec<_> = arrivals.iter().map(|&(time, rank)| Arrival { time, rank }).collect();
            let exits = simulate(Server { slots, service_time, max_length, wait }, &arrivals);
            let stays = || arrivals.iter().zip(&exits);
            for (one, &(left, exit)) in stays() {
                prop_assert!(left <= one.time + wait + 1);
                let key = (one.rank, one.time);
                for (other, _) in stays().filter(|(other, (gone, _))| other.time <= left && *gone > left) {
                    match exit {
                        Exit::Turn => prop_assert!(key <= (other.rank, other.time)),
                        Exit::Overflow => prop_assert!(key >= (other.rank, other.time)),
                        Exit::Deadline => prop_assert!(left > one.time + wait),
                    }
                }
            }
        }
    }
}
