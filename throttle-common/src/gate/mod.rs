//! Per-source limits before the stack.
