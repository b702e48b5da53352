//! Small values that several tables share.

use std::fmt;

/// Declares an enum whose variants each have one word in configs, flags and JSON.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, clap::ValueEnum)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] #[value(name = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }
    };
}
pub(super) use keywords;

keywords! {
    /// Ordered from the first refused to the last.
    #[derive(Default)]
    Priority {
        Low = "low",
        #[default]
        Normal = "normal",
        High = "high",
        Critical = "critical",
    }
}

/// Packets, bytes, connections or requests over time.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rate {
    /// Positive and finite.
    pub per_second: f64,
    /// How many may come at once; at least 1.
    pub burst: u64,
}

impl Rate {
    /// As `N/s` is read: with a burst of N.
    pub fn per_second(per_second: f64) -> Self {
        Self {
            per_second,
            burst: (per_second.ceil() as u64).max(1),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, period) = [(1.0, "s"), (60.0, "min"), (3_600.0, "h")]
            .into_iter()
            .map(|(seconds, period)| (self.per_second * seconds, period))
            .find(|(count, _)| *count >= 1.0)
            .unwrap_or((self.per_second * 86_400.0, "day"));
        write!(formatter, "{}/{period}", (count * 100.0).round() / 100.0)
    }
}

/// Text that must not be shown. It has no `Display` and no `Serialize`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Box<str>);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}
