//! Mistakes in a policy, worded for whoever made them.

use crate::text;

/// One line that is safe to print and to send: it holds no secret and no control character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// An error, and the byte of the text at which it was made.
pub struct Mistake {
    pub at: usize,
    pub error: Error,
}

impl Error {
    pub(super) fn new(message: impl AsRef<str>) -> Self {
        Self(text::printable(message.as_ref()).into_owned())
    }

    /// The same mistake, with where it was made in front.
    pub(super) fn within(self, place: impl std::fmt::Display) -> Self {
        Self::new(format!("{place}: {self}"))
    }
}

/// The user's text in a message, cut so that the rest of the line stays in sight.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", text::excerpt(text, 60))
}

/// Names the choice closest to `typed`, or else the first few of them.
pub(super) fn suggestion<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    /// Below this, two words of a few letters have little more in common than chance gives.
    const LEAST_SIMILARITY: f64 = 0.8;
    const MOST_LISTED: usize = 32;

    let typed = text::excerpt(typed, 60).to_lowercase();
    let choices: Vec<&str> = choices.into_iter().collect();
    let closest = choices
        .iter()
        .map(|choice| {
            let lower = choice.to_lowercase();
            let one_slip = strsim::osa_distance(&typed, &lower) == 1;
            (
                strsim::jaro_winkler(&typed, &lower) + f64::from(u8::from(one_slip)),
                choice,
            )
        })
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match (closest, choices.len()) {
        (Some((_, choice)), _) => format!("did you mean {}?", quoted(choice)),
        (None, 0) => "there is none".into(),
        (None, 1..=MOST_LISTED) => format!("use one of: {}", choices.join(", ")),
        (None, _) => format!("use one of: {}, …", choices[..MOST_LISTED].join(", ")),
    }
}
