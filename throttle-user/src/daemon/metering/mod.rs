//! Moving usage counters to disk.
