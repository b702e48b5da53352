//! Tells a database's logins from its work.
//!
//! Under overload a client's pool opens a connection for nearly every query. The quick logins would
//! then hide the queue, and pass for throughput.

use serde::{Deserialize, Serialize};

/// Enough to remember a calm's long-lived connections through the start of a surge.
const MEMORY_TURNS: f64 = 1000.0;
/// With fewer later turns than this, clients make a connection for each request.
const MIN_LATER_SHARE: f64 = 0.25;

/// Recent turns, and those of them that were not the first of their connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Logins {
    turns: f64,
    later_turns: f64,
}

impl Logins {
    /// Takes a turn, and says whether it was a login.
    pub fn take(&mut self, is_opening: bool) -> bool {
        let kept = 1.0 - MEMORY_TURNS.recip();
        self.turns = self.turns * kept + 1.0;
        self.later_turns = self.later_turns * kept + f64::from(!is_opening);
        is_opening && self.later_turns > MIN_LATER_SHARE * self.turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_turn_is_a_login_only_where_others_follow() {
        for (turns_per_connection, expected) in [(1, false), (2, true), (50, true)] {
            let mut logins = Logins::default();
            for turn in 0..5000 {
                let is_opening = turn % turns_per_connection == 0;
                assert!(!logins.take(is_opening) || is_opening);
            }
            assert_eq!(logins.take(true), expected);
        }
    }
}
