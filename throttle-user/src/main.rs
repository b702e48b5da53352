//! The `throttle` binary.

fn main() -> std::process::ExitCode {
    throttle::cli::main()
}
