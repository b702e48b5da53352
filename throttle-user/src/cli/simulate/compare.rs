//! Runs the algorithms on one workload, and prints them side by side.

use std::ops::Range;

use anyhow::Result;

use crate::{
    cli::output,
    control::{
        Algorithm, Settings,
        simulation::{Stage, Trace, Workload, simulate},
    },
};

/// A limit that is never reached.
pub const UNLIMITED: u32 = u32::MAX;

pub struct Contender {
    pub name: &'static str,
    pub trace: Trace,
}

/// One algorithm or all of them, and then no limit at all.
pub fn run(workload: &Workload, only: Option<Algorithm>) -> Vec<Contender> {
    let mut unprotected = Settings::default();
    unprotected.fixed_limit = Some(UNLIMITED);
    Algorithm::ALL
        .into_iter()
        .filter(|&algorithm| only.is_none_or(|only| only == algorithm))
        .map(|algorithm| {
            let mut settings = Settings::default();
            settings.algorithm = algorithm;
            (algorithm.name(), settings)
        })
        .chain([("no limit", unprotected)])
        .map(|(name, settings)| Contender {
            name,
            trace: simulate(workload, settings),
        })
        .collect()
}

pub fn print(workload: &Workload, contenders: &[Contender]) -> Result<()> {
    let mut start_s = 0.0;
    for stage in &workload.stages {
        let seconds = start_s..start_s + stage.seconds;
        let gap = if start_s > 0.0 { "\n" } else { "" };
        output::line(format_args!(
            "{gap}{:.1} s to {:.1} s: {:.0}/s offered, capacity {:.0}/s",
            seconds.start,
            seconds.end,
            stage.per_second,
            stage.capacity()
        ))?;
        let rows = contenders
            .iter()
            .map(|contender| row(contender, stage, seconds.clone()));
        output::line(output::table(
            &[
                "ALGORITHM",
                "GOODPUT",
                "OF CAPACITY",
                "REFUSED",
                "P50",
                "P99",
            ],
            rows,
        ))?;
        start_s = seconds.end;
    }
    Ok(())
}

fn row(contender: &Contender, stage: &Stage, seconds: Range<f64>) -> Vec<String> {
    let period = contender.trace.between(seconds);
    let figure = |value: f64, unit| {
        if value.is_finite() {
            format!("{value:.1}{unit}")
        } else {
            "-".into()
        }
    };
    vec![
        contender.name.into(),
        figure(period.goodput(), "/s"),
        figure(100.0 * period.goodput() / stage.capacity(), "%"),
        figure(100.0 * period.refused_share(), "%"),
        figure(1000.0 * period.latency_s(0.5), " ms"),
        figure(1000.0 * period.latency_s(0.99), " ms"),
    ]
}
