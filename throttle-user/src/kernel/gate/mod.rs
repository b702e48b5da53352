//! The gate's maps.
