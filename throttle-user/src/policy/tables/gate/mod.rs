//! What the gate reads.
