//! The keyed hash that places sources in fixed tables.
