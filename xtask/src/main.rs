//! `cargo xtask`: each task fetches what it needs, and takes root only where it must.

mod cross;
mod ebpf;
mod fuzz;
mod grpc;
mod guest;
mod kubernetes;
mod lanes;
mod lint;
mod package;
mod process;
mod suite;
mod system;
mod toolchain;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask",
    about = "Set-up, build, test and packaging tasks"
)]
enum Task {
    /// Build the eBPF object that the binary embeds
    BuildEbpf {
        /// Only compare it with the committed one
        #[arg(long)]
        check: bool,
    },
    /// Load the committed object, and check its calls against the limits of Linux 6.1
    #[command(hide = true)]
    CheckRoom,
    /// Run Clippy on the eBPF programs
    LintEbpf,
    /// Run every formatter and linter
    Lint,
    /// Make a static binary and a Debian package
    Package(package::Args),
    /// Overload a server without and with protection
    Demo(Passed),
    /// Run the tests; arguments go to `cargo test`
    Test(Passed),
    /// Unpack Linux 6.1 and QEMU into target/guest, as `test` does
    FetchGuest,
    /// Run the test on Linux 6.1 in an emulated aarch64 machine
    Aarch64,
    /// Measure against the targets
    Bench {
        /// Folders of tests/benches; by default all but soak and kubernetes
        names: Vec<String>,
        /// Arguments for the benches
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Mix overload, floods, reloads and crashes for ten minutes
    Soak(Passed),
    /// Run the DaemonSet's daemon against a real API server
    Kubernetes,
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
}

#[derive(clap::Args)]
struct Passed {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

fn run() -> Result<()> {
    if env::var_os(ebpf::wrapper::MARKER).is_some() {
        return ebpf::wrapper::exec_rustc();
    }
    match Task::parse() {
        Task::BuildEbpf { check: false } => ebpf::build(),
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::CheckRoom => ebpf::check_room(),
        Task::LintEbpf => ebpf::lint(),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Lint => lint::all(),
        Task::Package(args) => package::build(args).map(drop),
        Task::Demo(Passed { args }) => suite::demo(&args),
        Task::Test(Passed { args }) => suite::test(&args),
        Task::FetchGuest => guest::fetch(),
        Task::Aarch64 => suite::aarch64(),
        Task::Bench { names, args } => suite::bench(&names, &args),
        Task::Kubernetes => suite::bench(&[suite::KUBERNETES.to_owned()], &[]),
        Task::Soak(Passed { args }) => suite::bench(&[suite::SOAK.to_owned()], &args),
    }
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
