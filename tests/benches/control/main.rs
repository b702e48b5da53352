//! `cargo xtask bench control`.

fn main() {}
