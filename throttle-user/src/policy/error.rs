//! Mistakes in a policy, worded for whoever made them.

/// Safe to print and to send: it holds no secret and no control character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);
