//! Feeds recorded samples to one algorithm.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use anyhow::Result;
use throttle_common::admission::slots::MAX_SLOTS;

use super::samples::{COLUMNS, Row};
use crate::control::{
    Algorithm, Controller, Outcome, Reference, Sample, Settings, Window, simulation::TICK,
};

pub fn print(rows: &[Row], algorithm: Algorithm) -> Result<()> {
    let mut reference = Reference::new(algorithm);
    let mut auto = Windowed::new();
    let mut output = BufWriter::new(io::stdout().lock());
    writeln!(output, "{},limit", COLUMNS.join(","))?;
    for row in rows {
        let latency = Duration::from_nanos((row.latency_us * 1000.0).round() as u64);
        let limit = match &mut reference {
            Some(reference) => reference.observe(latency, row.in_flight, row.dropped),
            None => auto.observe(latency, row.in_flight, row.dropped),
        };
        writeln!(
            output,
            "{},{},{},{limit}",
            row.latency_us,
            row.in_flight,
            u8::from(row.dropped)
        )?;
    }
    Ok(output.flush()?)
}

/// `auto` needs a clock, which samples lack. By Little's law they finish a latency over the number
/// in flight apart.
struct Windowed {
    controller: Controller,
    now: Duration,
    began: Duration,
    in_flight_before: u32,
    samples: Vec<Sample>,
}

impl Windowed {
    fn new() -> Self {
        Self {
            controller: Controller::new(Settings::default()),
            now: Duration::ZERO,
            began: Duration::ZERO,
            in_flight_before: 0,
            samples: Vec::new(),
        }
    }

    fn observe(&mut self, latency: Duration, in_flight: u32, dropped: bool) -> u32 {
        self.now += latency / in_flight.max(1);
        self.samples.push(Sample {
            latency,
            in_flight,
            outcome: if dropped {
                Outcome::Abandoned
            } else {
                Outcome::Answered
            },
            ..Sample::default()
        });
        if self.now >= self.began + TICK {
            self.close_window(in_flight);
        }
        self.limit()
    }

    fn close_window(&mut self, in_flight: u32) {
        let completed = self.samples.len() as u64;
        let limit = self.limit();
        self.controller.update(&Window {
            now: self.now,
            admitted: (completed + u64::from(in_flight))
                .saturating_sub(self.in_flight_before.into()),
            refused: self
                .samples
                .iter()
                .filter(|sample| sample.in_flight >= limit)
                .count() as u64,
            completed,
            in_flight,
            waiting: in_flight,
            samples: &self.samples,
            retry_after: None,
        });
        self.samples.clear();
        self.began = self.now;
        self.in_flight_before = in_flight;
    }

    /// Wide open is every slot that the kernel has.
    fn limit(&self) -> u32 {
        self.controller.decision().limit.unwrap_or(MAX_SLOTS as u32)
    }
}
