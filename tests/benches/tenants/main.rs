//! `cargo xtask bench tenants`.

fn main() {}
