//! `cargo xtask bench admission`.

fn main() {}
