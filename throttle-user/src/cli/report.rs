//! `throttle report`.

use std::time::Duration;

use anyhow::Result;

use super::Global;
use crate::api::admission::LatencyReport;
use crate::policy::parse;

#[derive(clap::Args)]
pub struct Args {
    /// The name of an opaque or udp service
    service: String,
    /// The mean latency of its recent calls, such as 12ms
    #[arg(value_parser = parse::duration)]
    latency: Duration,
    /// How many calls that mean is of
    #[arg(long, default_value_t = 1, value_name = "N")]
    calls: u32,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let report = LatencyReport {
        service: args.service.clone(),
        latency_ms: args.latency.as_secs_f64() * 1000.0,
        calls: args.calls,
    };
    global.client()?.post("/v1/report", &report)
}
