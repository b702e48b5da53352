//! Who sends the most.

use serde::{Deserialize, Serialize};

use super::admission::ClientRequests;
use super::gate::Source;

/// The answer to `GET /v1/sources`. Each list has the busiest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Senders {
    /// By packets, so a proxy is one source.
    pub sources: Vec<Source>,
    /// By requests, so those behind a listed proxy are told apart.
    pub clients: Vec<ClientRequests>,
}
