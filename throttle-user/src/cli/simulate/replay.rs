//! Feeds recorded samples to one algorithm.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use anyhow::Result;
use throttle_common::admission::slots::MAX_SLOTS;

use super::samples::{COLUMNS, Row};
use crate::control::{
    Algorithm, ClassCounts, Controller, Outcome, Pending, Reference, Sample, Settings, TICK, Window,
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
        let mut sample = Sample::new(0, latency, in_flight);
        // Until the window closes, this is the time at which it ended.
        sample.ago = self.now;
        if dropped {
            sample.outcome = Outcome::Abandoned;
        }
        self.samples.push(sample);
        if self.now >= self.began + TICK {
            self.close_window(latency, in_flight);
        }
        self.limit()
    }

    /// Those in flight are taken to have come evenly, during the latest `latency`.
    fn close_window(&mut self, latency: Duration, in_flight: u32) {
        let (mut window, limit) = (Window::new(self.now), self.limit());
        window.samples = std::mem::take(&mut self.samples);
        (window.samples.iter_mut()).for_each(|it| it.ago = self.now.saturating_sub(it.ago));
        let completed = window.samples.len() as u64;
        let admitted =
            (completed + u64::from(in_flight)).saturating_sub(self.in_flight_before.into());
        window.refused = window
            .samples
            .iter()
            .filter(|it| it.in_flight >= limit)
            .count() as u64;
        window.classes = vec![ClassCounts::new(0, [admitted, window.refused, completed])];
        window.in_flight = in_flight.min(MAX_SLOTS as u32);
        let pending = |place| Pending::new(0, latency / window.in_flight * place);
        window.pending = (0..window.in_flight).map(pending).collect();
        self.controller.update(&window);
        self.began = self.now;
        self.in_flight_before = in_flight;
    }

    /// Wide open is every slot that the kernel has.
    fn limit(&self) -> u32 {
        self.controller.decision().limit.unwrap_or(MAX_SLOTS as u32)
    }
}
