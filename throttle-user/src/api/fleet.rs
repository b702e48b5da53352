//! What a fleet member reports.
