//! What stands beside an entry can turn it into its opposite, or into more than one address.

use super::line::{self, COLUMN_ENDS, Entry};
use super::name::Name;
use crate::policy::error::quoted;
use crate::policy::{Error, Verdict};

#[rustfmt::skip]
const ALLOW_WORDS: [&str; 12] = [
    "allow", "allowed", "allowlist", "accept", "permit", "permitted", "trust", "trusted", "unblock",
    "white", "whitelist", "whitelisted",
];
#[rustfmt::skip]
const BLOCK_WORDS: [&str; 13] = [
    "block", "blocked", "blocklist", "deny", "denied", "denylist", "drop", "reject", "ban", "banned",
    "black", "blacklist", "blacklisted",
];
const ACTION_NAMES: [&str; 2] = ["action", "verdict"];
const YES_WORDS: [&str; 4] = ["true", "yes", "y", "1"];
const NO_WORDS: [&str; 4] = ["false", "no", "n", "0"];

/// `entry`, in the light of another cell of its row or another key of its object.
pub(super) fn with_cell(
    entry: Entry,
    name: &Name,
    cell: &str,
    verdict: Verdict,
) -> Result<Entry, Error> {
    check_action(name, cell, verdict)?;
    let (Entry::Prefix(prefix), Ok(number)) = (entry, cell.parse()) else {
        return Ok(entry);
    };
    if prefix.prefix_len() < prefix.max_prefix_len() {
        Ok(entry)
    } else if number > 1 && name.is_size() {
        Err(Error::new(format!(
            "{} could be how many addresses the entry holds; write it whole, like 192.0.2.0/24",
            quoted(&name.text)
        )))
    } else if name.is_count() {
        Ok(Entry::Numbered(prefix.addr(), number))
    } else {
        Ok(entry)
    }
}

/// The same for a line with no header, by the first word of each column.
pub(super) fn check_line(text: &str, verdict: Verdict) -> Result<(), Error> {
    if line::is_comment(text) || !text.contains(char::is_alphabetic) {
        return Ok(());
    }
    let before_remark = ["#", "//", " ;"].iter().fold(text, |text, mark| {
        text.split(mark).next().unwrap_or_default()
    });
    let is_word = |it: &&str| it.starts_with(char::is_alphabetic) && !it.contains(':');
    let columns = before_remark.split(COLUMN_ENDS);
    let mut words = columns.filter_map(|it| it.split(line::is_blank).find(is_word));
    words.try_for_each(|word| {
        let (name, value) = word.split_once('=').unwrap_or(("", word));
        check_action(&Name::new(name), value, verdict)
    })
}

/// Whether a set of this name is likely to be for the opposite of `verdict`.
pub(super) fn names_opposite(set: &str, verdict: Verdict) -> bool {
    let set = set.to_lowercase();
    words(verdict).1.iter().any(|word| set.contains(word))
}

fn check_action(name: &Name, value: &str, verdict: Verdict) -> Result<(), Error> {
    let (same, opposite) = words(verdict);
    let is_one_of = |words: &[&str]| words.iter().any(|it| value.eq_ignore_ascii_case(it));
    let is_flag = |words| name.has(words) && name.is_only(&[words, &["is"]]);
    let disagrees = is_one_of(opposite)
        || name.is_only(&[&ACTION_NAMES]) && !value.is_empty() && !is_one_of(same)
        || is_one_of(&YES_WORDS) && is_flag(opposite)
        || is_one_of(&NO_WORDS) && is_flag(same);
    if !disagrees {
        return Ok(());
    }
    let said = match &*name.text {
        "" => quoted(value),
        name => quoted(&format!("{name}={value}")),
    };
    Err(Error::new(format!(
        "{said} does not say to {verdict} this entry; keep only those to {verdict} in this file"
    )))
}

/// Those that agree with `verdict`, and those that say the opposite.
fn words(verdict: Verdict) -> (&'static [&'static str], &'static [&'static str]) {
    match verdict {
        Verdict::Block => (&BLOCK_WORDS, &ALLOW_WORDS),
        Verdict::Allow | Verdict::Unlisted => (&ALLOW_WORDS, &BLOCK_WORDS),
    }
}
