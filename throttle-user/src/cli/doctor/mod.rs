//! `throttle doctor`.
