//! `cargo xtask bench gate`.

fn main() {}
