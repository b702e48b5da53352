//! Keeping the gate's tables.
