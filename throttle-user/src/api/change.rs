//! Run-time changes, as they are stored and listed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::Change;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedChange {
    /// Never used twice in one state directory.
    pub id: u64,
    pub made: Timestamp,
    pub change: Change,
}

/// The answer to a change, an undo or a reload, once it has taken hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub message: String,
    /// The id to undo it by, unless there is nothing to undo.
    pub id: Option<u64>,
    pub warnings: Vec<String>,
}
