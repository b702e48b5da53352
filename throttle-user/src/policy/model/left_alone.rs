//! A port that discovery found, and does not protect.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::keywords;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftAlone {
    /// What its service would be called.
    pub name: String,
    pub port: u16,
    pub reason: Why,
    /// For a proxy, the applications that are protected in its place.
    pub in_front_of: Vec<String>,
}

keywords! {
    Why {
        Management = "management",
        Forwarder = "forwarder",
        Proxy = "proxy",
        NoRoom = "no_room",
    }
}

impl LeftAlone {
    pub fn new(name: String, port: u16, reason: Why) -> Self {
        Self {
            name,
            port,
            reason,
            in_front_of: Vec::new(),
        }
    }

    /// For people.
    pub fn explanation(&self) -> String {
        match self.reason {
            Why::Management => "for management".to_owned(),
            Why::Forwarder => "its container is protected instead".to_owned(),
            Why::Proxy => format!(
                "a proxy in front of {}",
                printable(&self.in_front_of.join(", "))
            ),
            Why::NoRoom => "there are too many services, and others are busier".to_owned(),
        }
    }
}

impl fmt::Display for LeftAlone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} ({})",
            printable(&self.name),
            self.explanation()
        )
    }
}
