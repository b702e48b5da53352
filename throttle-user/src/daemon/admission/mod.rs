//! The control tick.
