//! What the gate reports.
