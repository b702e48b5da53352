//! A bench's figures beside their targets.

use std::process::ExitCode;

/// A goal, which a figure should meet, and a floor, beyond which it fails the bench.
#[derive(Clone, Copy)]
pub struct Target {
    is_upper_bound: bool,
    goal: f64,
    floor: f64,
}

impl Target {
    pub const fn at_most(goal: f64) -> Self {
        Self {
            is_upper_bound: true,
            goal,
            floor: goal,
        }
    }

    pub const fn at_least(goal: f64) -> Self {
        Self {
            is_upper_bound: false,
            goal,
            floor: goal,
        }
    }

    /// The present figure, with room for noise. Without it the floor is the goal.
    #[must_use]
    pub const fn floor(self, floor: f64) -> Self {
        Self { floor, ..self }
    }

    /// A figure that is not a number meets no bound.
    fn meets(self, value: f64, bound: f64) -> bool {
        if self.is_upper_bound {
            value <= bound
        } else {
            value >= bound
        }
    }
}

/// Prints each figure as it is measured, and remembers those beyond their floors.
pub struct Report {
    failures: Vec<String>,
}

impl Report {
    pub fn new(title: &str) -> Self {
        println!("\n{title}");
        Self {
            failures: Vec::new(),
        }
    }

    /// A figure with no target.
    pub fn note(&self, name: &str, value: f64, unit: &str) {
        println!("{}", row(name, value, unit).trim_end());
    }

    pub fn check(&mut self, name: &str, value: f64, unit: &str, target: Target) {
        let Target { goal, floor, .. } = target;
        let verdict = if !target.meets(value, floor) {
            self.failures.push(name.to_owned());
            "FAILED"
        } else if target.meets(value, goal) {
            "ok"
        } else {
            "short of the goal"
        };
        let sign = if target.is_upper_bound { '≤' } else { '≥' };
        println!(
            "{} goal {sign} {goal:<6} floor {floor:<6} {verdict}",
            row(name, value, unit)
        );
    }

    /// What the bench's `main` returns.
    pub fn finish(self) -> ExitCode {
        if self.failures.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("beyond their floors: {}", self.failures.join("; "));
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
    format!("  {name:<72} {value:>10.decimals$} {unit:<6}")
}
