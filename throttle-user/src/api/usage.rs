//! Metered usage: what each tenant used of each service, by period.

use std::ops::AddAssign;
use std::path::PathBuf;

use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan, civil};
use serde::{Deserialize, Serialize};

/// The answer to `POST /v1/usage/flush`, which stores what the kernel has counted so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flushed {
    /// The directory that holds the usage database.
    pub state_dir: PathBuf,
    /// Why the database lacks the latest counts, if it does.
    pub warning: Option<String>,
}

/// A calendar period in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    /// When the period that holds `time` began.
    pub fn start(self, time: Timestamp) -> Timestamp {
        Offset::UTC
            .to_timestamp(self.civil_start(time))
            .unwrap_or(Timestamp::MIN)
    }

    /// When the period after the one that holds `time` begins.
    pub fn end(self, time: Timestamp) -> Timestamp {
        let length = match self {
            Self::Hour => 1.hour(),
            Self::Day => 1.day(),
            Self::Month => 1.month(),
        };
        Offset::UTC
            .to_timestamp(self.civil_start(time).saturating_add(length))
            .unwrap_or(Timestamp::MAX)
    }

    /// Names the period that holds `time`. Labels sort in order of time.
    pub fn label(self, time: Timestamp) -> String {
        let format = match self {
            Self::Hour => "%Y-%m-%d %H:00",
            Self::Day => "%Y-%m-%d",
            Self::Month => "%Y-%m",
        };
        time.strftime(format).to_string()
    }

    fn civil_start(self, time: Timestamp) -> civil::DateTime {
        let time = Offset::UTC.to_datetime(time);
        match self {
            Self::Hour => time.date().at(time.hour(), 0, 0, 0),
            Self::Day => time.start_of_day(),
            Self::Month => time.first_of_month().start_of_day(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageCounts {
    /// Requests admitted.
    pub requests: u64,
    /// The same requests, each counting for its route's cost.
    pub cost: u64,
    /// Payload, in both directions.
    pub bytes: u64,
    pub refused: u64,
}

impl UsageCounts {
    /// What was added since `earlier`, or None if any count has fallen.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            requests: self.requests.checked_sub(earlier.requests)?,
            cost: self.cost.checked_sub(earlier.cost)?,
            bytes: self.bytes.checked_sub(earlier.bytes)?,
            refused: self.refused.checked_sub(earlier.refused)?,
        })
    }
}

impl AddAssign for UsageCounts {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.cost = self.cost.saturating_add(more.cost);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.refused = self.refused.saturating_add(more.refused);
    }
}

/// One tenant's use of one service in one period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The period's [`Period::label`].
    pub period: String,
    /// Empty for clients that belong to no tenant.
    pub tenant: String,
    pub service: String,
    #[serde(flatten)]
    pub counts: UsageCounts,
}

/// Which rows to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub by: Period,
    /// Leaves out the periods before the one that holds this time.
    pub since: Option<Timestamp>,
    /// Leaves out the periods that begin at or after this time.
    pub until: Option<Timestamp>,
    pub tenant: Option<String>,
    pub service: Option<String>,
}

impl Query {
    /// Everything that is kept at this grain.
    pub fn all(by: Period) -> Self {
        Self {
            by,
            since: None,
            until: None,
            tenant: None,
            service: None,
        }
    }

    /// The period that holds `time`, alone.
    pub fn during(by: Period, time: Timestamp) -> Self {
        Self {
            since: Some(time),
            until: Some(by.end(time)),
            ..Self::all(by)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn periods_follow_the_calendar_in_utc() {
        let time = at("2028-03-01T00:59:59.5+01:00");
        let leap_days_end = at("2028-03-01T00:00:00Z");
        for (period, start, label) in [
            (Period::Hour, "2028-02-29T23:00:00Z", "2028-02-29 23:00"),
            (Period::Day, "2028-02-29T00:00:00Z", "2028-02-29"),
            (Period::Month, "2028-02-01T00:00:00Z", "2028-02"),
        ] {
            assert_eq!(period.start(time), at(start));
            assert_eq!(period.end(time), leap_days_end);
            assert_eq!(period.start(leap_days_end), leap_days_end);
            assert_eq!(period.label(time), label);
        }
    }
}
