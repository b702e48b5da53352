//! Metered usage, in SQLite.
