//! What the admission programs read.
