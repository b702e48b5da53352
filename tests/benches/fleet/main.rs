//! `cargo xtask bench fleet`.

fn main() {}
