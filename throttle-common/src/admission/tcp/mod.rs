//! The second stage: follows connections by their handshakes, sequence numbers and closes.
//!
//! It knows nothing of protocols or limits.

pub mod bypass;
pub mod connections;
mod count;
pub mod handshake;
pub mod options;
pub mod stream;
pub mod table;
