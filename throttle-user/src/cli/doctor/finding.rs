//! One line of the report. Whatever is not in order comes with its fix.

use std::fmt::{self, Display};

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Ok,
    /// It runs, but not as well as it could.
    Warning,
    /// `throttle run` would fail.
    Problem,
}

pub struct Finding {
    pub grade: Grade,
    subject: String,
    found: String,
    fix: Option<String>,
}

impl Finding {
    pub fn ok(subject: &str, found: impl Display) -> Self {
        Self {
            grade: Grade::Ok,
            subject: subject.to_owned(),
            found: found.to_string(),
            fix: None,
        }
    }

    pub fn warning(subject: &str, found: impl Display, fix: impl Display) -> Self {
        Self {
            grade: Grade::Warning,
            fix: Some(fix.to_string()),
            ..Self::ok(subject, found)
        }
    }

    pub fn problem(subject: &str, found: impl Display, fix: impl Display) -> Self {
        Self {
            grade: Grade::Problem,
            ..Self::warning(subject, found, fix)
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let grade = match self.grade {
            Grade::Ok => "ok",
            Grade::Warning => "warning",
            Grade::Problem => "problem",
        };
        write!(
            f,
            "{grade:8} {}: {}",
            printable(&self.subject),
            printable(&self.found)
        )?;
        (self.fix.iter()).try_for_each(|fix| write!(f, "\n{:8} fix: {}", "", printable(fix)))
    }
}
