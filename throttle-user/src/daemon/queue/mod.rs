//! The holding queue.
