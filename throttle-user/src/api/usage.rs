//! Metered usage.
