//! Single values as people type them, in configs and on command lines.
//!
//! Every error quotes the text and says what to write instead.

mod address;
mod amount;

use std::time::Duration;

pub use address::{address, port, prefix, prefix_with_host_bits};
pub use amount::{Unit, amount, rate, share};

use super::error::{quoted, suggestion};
use super::{Error, Protocol};

/// Ten years: for ever in practice, and far from overflowing a clock in nanoseconds.
const MAX_DURATION: Duration = Duration::from_hours(10 * 366 * 24);

/// Such as `250ms`, `1.5s` or `1h 30min`.
pub fn duration(text: &str) -> Result<Duration, Error> {
    let text = text.trim();
    let wrong = |advice: &str| Error::new(format!("{} {advice}", quoted(text)));
    if text.ends_with('M') {
        return Err(wrong("could be minutes or months; write `min` or `days`"));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(wrong("is too long; the most is 10 years")),
        Err(_) if text.parse::<u32>().is_ok() => Err(wrong(&format!(
            "has no unit; write \"{text}s\" or \"{text}ms\""
        ))),
        Err(_) => Err(wrong(
            "is not a duration; write one like \"250ms\", \"10s\" or \"1h\"",
        )),
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, Error> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(Error::new(format!(
            "{} is neither true nor false",
            quoted(text)
        ))),
    }
}

/// One of an enum's words, in any letter case.
pub(super) fn keyword<T: clap::ValueEnum>(text: &str) -> Result<T, Error> {
    T::from_str(text, true).map_err(|_| {
        let words: Vec<_> = T::value_variants()
            .iter()
            .filter_map(T::to_possible_value)
            .collect();
        let words = words.iter().map(clap::builder::PossibleValue::get_name);
        unknown(text, &suggestion(text, words))
    })
}

fn unknown(text: &str, advice: &str) -> Error {
    Error::new(format!("{} is not known; {advice}", quoted(text)))
}

/// Also takes the names of protocols that people reach for, to say which of ours they are.
pub(super) fn protocol(text: &str) -> Result<Protocol, Error> {
    let (word, all) = (text.to_ascii_lowercase(), Protocol::ALL.iter());
    if let Some(protocol) = all.clone().find(|it| it.words().contains(&&*word)) {
        return Ok(*protocol);
    }
    let ours = match word.as_str() {
        "https" | "ssl" => "`tls`",
        "http/2" | "h2" | "h2c" => "`http2`, or `tls` inside TLS",
        "quic" | "http3" | "http/3" | "dns" => "`udp`",
        "redis" | "postgres" | "postgresql" | "mysql" => "`tcp`",
        _ => return Err(unknown(text, &suggestion(text, all.map(|it| it.as_str())))),
    };
    Err(unknown(text, &format!("use {ours}")))
}

/// What an entry is called: any script, but one printable line.
pub(super) fn name(text: &str) -> Result<String, Error> {
    let most = super::limits::MAX_NAME_BYTES;
    if text.is_empty() || text.len() > most || text.chars().any(crate::text::is_unprintable) {
        let advice = format!("use 1 to {most} bytes and no control characters");
        return Err(Error::new(format!(
            "{} cannot be a name; {advice}",
            quoted(text)
        )));
    }
    Ok(text.into())
}

/// By the kernel's rule for device names, which is `dev_valid_name`.
pub(super) fn interface(text: &str) -> Result<String, Error> {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '/' | ':');
    if !(1..16).contains(&text.len()) || text.contains(forbidden) || matches!(text, "." | "..") {
        let advice = "`ip link` lists this host's";
        return Err(Error::new(format!(
            "{} cannot name an interface; {advice}",
            quoted(text)
        )));
    }
    Ok(text.into())
}

/// As `etcdctl` takes one: without a scheme it is plain HTTP.
pub fn etcd_url(text: &str) -> Result<String, Error> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    reqwest::Url::parse(&format!("{scheme}{}", text.trim()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| Error::new("write a URL like https://10.0.0.1:2379, with no user or path"))
}

/// A host's label, written `KEY=VALUE`.
pub fn label(text: &str) -> Result<(String, String), Error> {
    let (key, value) = (text.split_once('=')).ok_or_else(|| {
        Error::new(format!(
            "{} is not a label; write one like ring=canary",
            quoted(text)
        ))
    })?;
    Ok((name(key.trim())?, name(value.trim())?))
}

/// The part of etcd's keys that a fleet lives under. It gets a final `/`.
pub fn key_prefix(text: &str) -> Result<String, Error> {
    Ok(format!("{}/", name(text)?.trim_end_matches('/')))
}

#[cfg(test)]
mod tests;
