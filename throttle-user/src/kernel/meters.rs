//! Usage counters.
