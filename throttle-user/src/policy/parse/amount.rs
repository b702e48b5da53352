//! Counts, sizes, rates and shares.

use std::time::Duration;

use crate::policy::error::quoted;
use crate::policy::{Error, Rate};

/// From one a day to a terabyte a second, the range that the kernel's fixed point covers.
const RATES_PER_SECOND: std::ops::RangeInclusive<f64> = 1.0 / 86_400.0..=1e12;
/// An exabyte, which still fits a signed 64-bit counter.
const MAX_AMOUNT: f64 = 1e18;

/// What a number counts, and so which suffixes it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Packets, connections or requests.
    Count,
    Bytes,
}

/// A whole number of at least 1, such as `200`, `1.5k` or `10 MiB`.
pub fn amount(text: &str, unit: Unit) -> Result<u64, Error> {
    let wrong = |advice: &str| Error::new(format!("{} {advice}", quoted(text)));
    let value = scaled(text, unit).map_err(wrong)?;
    // 1.1k is not exactly 1100 in floating point.
    let fractional = unit == Unit::Count && (value - value.round()).abs() > value * 1e-12;
    if value < 1.0 || fractional {
        Err(wrong("must be a whole number of at least 1"))
    } else if value > MAX_AMOUNT {
        Err(wrong("is too large; the most is 10^18"))
    } else {
        Ok(value.round() as u64)
    }
}

/// Such as `10k/s`, `600/min`, `5 per 10s`, `10 MB/s` or `100Mbps`. Its burst is the amount written.
pub fn rate(text: &str, unit: Unit) -> Result<Rate, Error> {
    let text = text.trim();
    let wrong = |advice: &str| Error::new(format!("{} {advice}", quoted(text)));
    let (count, period) = match text.split_once('/').or_else(|| text.split_once(" per ")) {
        Some((count, period)) => (count.to_owned(), period),
        None => (
            per_second_abbreviation(text, unit).map_err(|advice| wrong(&advice))?,
            "s",
        ),
    };
    let count = scaled(&count, unit).map_err(wrong)?;
    let period = period_of(period).ok_or_else(|| {
        wrong("has no known period; use /s, /min, /h or /day, or a tenant's `totals` for a month")
    })?;
    let per_second = count / period.as_secs_f64();
    if count == 0.0 {
        Err(wrong(
            "would let nothing through; write \"none\" for no limit, or use `block`",
        ))
    } else if RATES_PER_SECOND.contains(&per_second) {
        // 1.1k is a little over 1100 in floating point.
        let burst = (count * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64;
        Ok(Rate { per_second, burst })
    } else {
        Err(wrong("is out of range; use between 1/day and 1T/s"))
    }
}

/// A percentage as a fraction above 0 and up to `most`. A bare number must be below 1.
pub fn share(text: &str, most: f64) -> Result<f64, Error> {
    let text = text.trim();
    let fraction = match text.strip_suffix('%') {
        Some(percent) => percent
            .trim()
            .parse::<f64>()
            .ok()
            .map(|percent| percent / 100.0),
        None => text.parse().ok().filter(|fraction| *fraction < 1.0),
    };
    fraction
        .filter(|fraction| *fraction > 0.0 && *fraction <= most)
        .ok_or_else(|| {
            let advice = format!(
                "write one like \"80%\", above 0% and up to {}%",
                most * 100.0
            );
            Error::new(format!("{} is not a share; {advice}", quoted(text)))
        })
}

/// The amount in `100 rps` or `100Mbps`.
fn per_second_abbreviation(text: &str, unit: Unit) -> Result<String, String> {
    match text.strip_suffix("ps").or_else(|| text.strip_suffix("PS")) {
        Some(bits) if bits.ends_with('b') => Ok(format!("{bits}it")),
        Some(count) => Ok(count.into()),
        None => {
            scaled(text, unit)?;
            Err(format!(
                "has no period; write \"{}/s\"",
                crate::text::excerpt(text, 30)
            ))
        }
    }
}

fn period_of(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    let one = if text.starts_with(|c: char| c.is_ascii_digit()) {
        ""
    } else {
        "1"
    };
    let period = humantime::parse_duration(&format!("{one}{text}")).ok()?;
    (!period.is_zero() && period <= Duration::from_hours(24)).then_some(period)
}

/// A number times its suffix, or why the text is not one.
fn scaled(text: &str, unit: Unit) -> Result<f64, &'static str> {
    let text = text.trim();
    if text.starts_with(['-', '−']) {
        return Err("is negative; use a number above 0");
    }
    if text.contains(',') {
        return Err("has a comma, which could mean two things; write 1500 or 1.5k");
    }
    let is_suffix = |c: char| c.is_alphabetic() || c.is_whitespace();
    let (number, suffix) = text.split_at(text.trim_end_matches(is_suffix).len());
    let not_a_number = match unit {
        Unit::Count => "is not a count; write one like 500, 10k or 2M",
        Unit::Bytes => "is not a size; write one like 500B, 10MB, 1GiB or 100Mbit",
    };
    let number: f64 = number.replace('_', "").parse().map_err(|_| not_a_number)?;
    let suffix = suffix.trim();
    if unit == Unit::Bytes && suffix.len() <= 3 && suffix.ends_with('b') {
        return Err("could be bits or bytes; write MB for megabytes or Mbit for megabits");
    }
    Ok(number * multiplier(&suffix.to_lowercase(), unit).ok_or(not_a_number)?)
}

fn multiplier(suffix: &str, unit: Unit) -> Option<f64> {
    const SCALES: [(&str, f64); 9] = [
        ("", 1.0),
        ("k", 1e3),
        ("m", 1e6),
        ("g", 1e9),
        ("t", 1e12),
        ("ki", (1_u64 << 10) as f64),
        ("mi", (1_u64 << 20) as f64),
        ("gi", (1_u64 << 30) as f64),
        ("ti", (1_u64 << 40) as f64),
    ];
    SCALES.into_iter().find_map(|(prefix, scale)| {
        match (unit, suffix.strip_prefix(prefix)?.trim_start()) {
            (Unit::Bytes, "bit" | "bits") => Some(scale / 8.0),
            (Unit::Bytes, "" | "b" | "byte" | "bytes")
            | (
                Unit::Count,
                "" | "r" | "q" | "req" | "requests" | "p" | "packets" | "c" | "connections",
            ) => Some(scale),
            _ => None,
        }
    })
}
