//! A bench's figures beside their targets.

use std::process::ExitCode;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// Prints each figure as it is measured, and remembers the misses.
pub struct Report {
    misses: Vec<String>,
}

impl Report {
    pub fn new(title: &str) -> Self {
        println!("\n{title}");
        Self { misses: Vec::new() }
    }

    /// A figure with no target.
    pub fn note(&self, name: &str, value: f64, unit: &str) {
        println!("{}", row(name, value, unit).trim_end());
    }

    /// A figure with a target. One that is not a number misses it.
    pub fn check(&mut self, name: &str, value: f64, unit: &str, target: Target) {
        let (met, wanted) = match target {
            Target::AtMost(bound) => (value <= bound, format!("at most {bound}")),
            Target::AtLeast(bound) => (value >= bound, format!("at least {bound}")),
        };
        println!(
            "{} {wanted:<16} {}",
            row(name, value, unit),
            if met { "ok" } else { "MISSED" }
        );
        if !met {
            self.misses.push(name.to_owned());
        }
    }

    /// What the bench's `main` returns.
    pub fn finish(self) -> ExitCode {
        if self.misses.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("missed: {}", self.misses.join("; "));
        ExitCode::FAILURE
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn row(name: &str, value: f64, unit: &str) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        1.0.. => 2,
        _ => 3,
    };
    format!("  {name:<58} {value:>10.decimals$} {unit:<6}")
}
