//! What applies to one client.

use serde::{Deserialize, Serialize};

use super::{admission, gate};

/// In the order in which its packets meet them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    /// Whether drops and refusals are only counted.
    pub dry_run: bool,
    pub gate: gate::Explanation,
    pub admission: admission::Explanation,
}
