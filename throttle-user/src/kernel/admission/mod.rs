//! The admission programs' maps.
