//! `cargo xtask bench soak`.

fn main() {}
