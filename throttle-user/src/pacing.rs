//! Two ways to keep a periodic check cheap, however large the host is.

use std::time::Duration;

/// Bounds the share of a core that a repeated job takes, by a pause in proportion to each run.
pub struct DutyCycle {
    /// The pause is so many times as long as the run.
    pub pause_per_run: u32,
    pub shortest_pause: Duration,
    pub longest_pause: Duration,
}

impl DutyCycle {
    pub fn pause_after(&self, run: Duration) -> Duration {
        (run * self.pause_per_run).clamp(self.shortest_pause, self.longest_pause)
    }
}

/// Takes the items of a list in turn, a few in each round.
#[derive(Clone, Copy)]
pub struct RoundRobin {
    round: usize,
    /// The rounds in which every item has one turn.
    period: usize,
}

impl RoundRobin {
    pub fn new(round: usize, items: usize, most_per_round: usize) -> Self {
        let period = items.div_ceil(most_per_round);
        Self { round, period }
    }

    pub fn is_turn_of(self, position: usize) -> bool {
        (self.round + position).is_multiple_of(self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_has_a_turn_as_often_as_the_bound_on_a_round_allows() {
        for (items, most) in [(1, 1), (3, 4), (20, 20), (21, 20), (200, 1), (203, 20)] {
            let mut turns = vec![0; items];
            for round in (7..).take(items.div_ceil(most)) {
                let order = RoundRobin::new(round, items, most);
                let chosen: Vec<_> = (0..items).filter(|it| order.is_turn_of(*it)).collect();
                assert!(chosen.len() <= most, "{chosen:?} of {items}");
                for position in chosen {
                    turns[position] += 1;
                }
            }
            assert_eq!(turns, vec![1; items]);
        }
    }
}
