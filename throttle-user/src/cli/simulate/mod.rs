//! `throttle simulate`: the algorithms in virtual time, with no root and no daemon.

mod chart;
mod compare;
mod replay;
mod samples;
mod workload;

use std::path::PathBuf;

use anyhow::Result;

use crate::control::Algorithm;

#[derive(clap::Args)]
pub struct Args {
    /// auto, gradient, gradient2, vegas or aimd [default: auto for samples, all for a workload]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<Algorithm>,
    /// Print the limit after each sample of this CSV file, or of standard input for "-"
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Description", "chart"])]
    samples: Option<PathBuf>,
    /// Draw limit, goodput and latency over time into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Workload")]
    workload: workload::Description,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(path) = &args.samples {
        return replay::print(&samples::read(path)?, args.algorithm.unwrap_or_default());
    }
    let workload = args.workload.build()?;
    let contenders = compare::run(&workload, args.algorithm);
    if let Some(path) = &args.chart {
        chart::write(path, &contenders, workload.seconds())?;
    }
    compare::print(&workload, &contenders)
}
