//! A workload, as the command line describes it.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, bail, ensure};

use crate::{
    control::simulation::{Discipline, ServiceTime, Stage, Workload},
    policy::parse,
};

/// These keep a run within seconds and a few hundred megabytes.
const MAX_REQUESTS: f64 = 5e6;
const MAX_DURATION: Duration = Duration::from_hours(2);

#[derive(clap::Args)]
pub struct Description {
    /// How many requests the server works on at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    workers: u32,
    /// The mean time that a request takes with no queue
    #[arg(long, value_name = "DURATION", default_value = "20ms", value_parser = duration)]
    service_time: Duration,
    /// How service times are spread
    #[arg(long, value_enum, default_value_t)]
    distribution: Distribution,
    /// Run all requests at once, more slowly, rather than queue them
    #[arg(long)]
    processor_sharing: bool,
    /// A duration and a load, then any changes to the server: 10s,1200/s or
    /// 10s,3x,workers=4,service-time=50ms, where 3x is three times the first capacity. Repeatable
    #[arg(long = "stage", value_name = "STAGE", default_values = ["5s,0.5x", "20s,3x", "5s,0.5x"])]
    stages: Vec<StageText>,
    /// When a client gives up [default: 50 service times, and at least 1s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// How often a client tries again
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Another seed gives other arrivals and service times
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Distribution {
    #[default]
    Constant,
    Exponential,
    /// The p99 is six times the mean
    LogNormal,
    /// One request in ten takes a hundred times as long
    TwoHumped,
}

#[derive(Clone, Copy)]
enum Load {
    PerSecond(f64),
    TimesCapacity(f64),
}

#[derive(Clone, Copy)]
struct StageText {
    duration: Duration,
    load: Load,
    workers: Option<u32>,
    service_time: Option<Duration>,
}

impl Description {
    pub fn build(&self) -> Result<Workload> {
        let (mut workers, mut mean) = (self.workers, self.service_time);
        let capacity = f64::from(workers) / mean.as_secs_f64();
        let stages = self.stages.iter().map(|stage| {
            workers = stage.workers.unwrap_or(workers);
            mean = stage.service_time.unwrap_or(mean);
            let per_second = match stage.load {
                Load::PerSecond(rate) => rate,
                Load::TimesCapacity(times) => times * capacity,
            };
            Stage::new(
                stage.duration.as_secs_f64(),
                workers,
                self.distribution.around(mean),
                per_second,
            )
        });
        let timeout = self
            .timeout
            .unwrap_or((50 * self.service_time).max(Duration::from_secs(1)));
        let workload = Workload {
            discipline: if self.processor_sharing {
                Discipline::ProcessorSharing
            } else {
                Discipline::Fifo
            },
            timeout_s: timeout.as_secs_f64(),
            retries: self.retries,
            seed: self.seed,
            ..Workload::new(stages)
        };

        let requests: f64 = workload
            .stages
            .iter()
            .map(|stage| stage.seconds * stage.per_second)
            .sum();
        let attempts = requests * (1.0 + f64::from(self.retries));
        ensure!(
            attempts <= MAX_REQUESTS,
            "that is up to {attempts:.0} requests, and the most is {MAX_REQUESTS}; shorten the stages"
        );
        ensure!(
            workload.seconds() <= MAX_DURATION.as_secs_f64(),
            "the stages may last {} in all",
            humantime::format_duration(MAX_DURATION)
        );
        Ok(workload)
    }
}

impl Distribution {
    fn around(self, mean: Duration) -> ServiceTime {
        match self {
            Self::Constant => ServiceTime::Constant(mean),
            Self::Exponential => ServiceTime::Exponential { mean },
            Self::LogNormal => ServiceTime::LogNormal { mean, sigma: 1.0 },
            Self::TwoHumped => ServiceTime::two_humped(mean),
        }
    }
}

impl FromStr for StageText {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',').map(str::trim);
        let (Some(length), Some(load)) = (parts.next(), parts.next()) else {
            bail!("write a duration and a load, such as 10s,3x");
        };
        let mut stage = Self {
            duration: duration(length)?,
            load: load.parse()?,
            workers: None,
            service_time: None,
        };
        for change in parts {
            match change.split_once('=') {
                Some(("workers", count)) => {
                    stage.workers = Some(count.parse().context("workers must be a whole number")?);
                }
                Some(("service-time", time)) => stage.service_time = Some(duration(time)?),
                _ => bail!("a stage can change workers=N and service-time=DURATION"),
            }
        }
        Ok(stage)
    }
}

impl FromStr for Load {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let before = |unit| {
            let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
            (number.is_finite() && number.is_sign_positive()).then_some(number)
        };
        before("/s")
            .map(Self::PerSecond)
            .or_else(|| before("x").map(Self::TimesCapacity))
            .context("write the load like 1200/s or 3x")
    }
}

pub(super) fn duration(text: &str) -> Result<Duration> {
    let duration = parse::duration(text)?;
    ensure!(
        (Duration::from_micros(1)..=MAX_DURATION).contains(&duration),
        "a duration must be from 1us to {}",
        humantime::format_duration(MAX_DURATION)
    );
    Ok(duration)
}
