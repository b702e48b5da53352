//! `cargo xtask bench grpc [-- PART…]`: real gRPC and HTTP/2 implementations against
//! each other, and what protection costs a call.

mod conformance;
mod h2load;
mod matrix;
mod peers;
mod proxy;
mod retries;
mod time;
mod web;

use std::env;
use std::process::ExitCode;

use throttle_tests::Report;

type Part = (&'static str, fn(&mut Report));

const PARTS: [Part; 7] = [
    ("matrix", matrix::measure),
    ("web", web::measure),
    ("hasty", web::measure_hasty),
    ("proxy", proxy::measure),
    ("conformance", conformance::measure),
    ("retries", retries::measure),
    ("time", time::measure),
];

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    if peers::tonic::run(&args).is_some() {
        return ExitCode::SUCCESS;
    }
    let mut report = Report::new("gRPC");
    for (name, measure) in PARTS {
        if args.is_empty() || args.contains(&name) {
            measure(&mut report);
        }
    }
    report.finish()
}
