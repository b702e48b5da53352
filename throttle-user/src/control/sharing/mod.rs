//! Choosing whom to refuse.
