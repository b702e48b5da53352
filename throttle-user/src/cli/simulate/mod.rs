//! `throttle simulate`: the algorithms in virtual time, with no root and no daemon.

mod chart;
mod compare;
mod replay;
mod samples;
pub mod trace;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::control::Algorithm;

#[derive(clap::Args)]
pub struct Args {
    /// auto, gradient, gradient2, vegas or aimd [default: as recorded for a trace, auto for samples, all for a workload]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<Algorithm>,
    /// Print the limit after each sample of this CSV file, or of standard input for "-"
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Description", "chart"])]
    samples: Option<PathBuf>,
    /// Replay what `run --record` wrote, and print each change of limit with its reason
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Description", "samples"])]
    trace: Option<PathBuf>,
    /// With --trace: print a line this often as well; 50ms shows every tick
    #[arg(long, value_name = "DURATION", requires = "trace", value_parser = workload::duration)]
    every: Option<Duration>,
    /// Draw the limit, and its effect, over time into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Workload")]
    workload: workload::Description,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(path) = &args.samples {
        return replay::print(&samples::read(path)?, args.algorithm.unwrap_or_default());
    }
    if let Some(path) = &args.trace {
        return trace::run(
            path,
            trace::Options {
                algorithm: args.algorithm,
                every: args.every,
            },
            args.chart.as_deref(),
        );
    }
    let workload = args.workload.build()?;
    let contenders = compare::run(&workload, args.algorithm);
    if let Some(path) = &args.chart {
        let seconds = workload.seconds();
        chart::write(path, &chart::compare(&contenders, seconds), seconds)?;
    }
    compare::print(&workload, &contenders)
}
