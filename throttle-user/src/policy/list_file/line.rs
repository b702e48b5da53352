//! One line of a list: an entry, and then perhaps a comment or further columns.
//!
//! What follows the entry is ignored, unless it could be more of it. Then it is read or refused.

use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use crate::policy::error::quoted;
use crate::policy::{Error, parse};

pub(super) const COLUMN_ENDS: [char; 6] = [',', ';', '\t', '|', '"', '\''];
const RANGE_WORDS: [&str; 4] = ["to", "through", "thru", "until"];
const MASK_WORDS: [&str; 7] = [
    "mask",
    "netmask",
    "subnet",
    "wildcard",
    "prefix",
    "prefixlen",
    "cidr",
];

#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// With the host bits that it was written with.
    Prefix(IpNet),
    Range(IpSubnets),
    /// An address and then a bare number: a count of reports, or the length or size of a network.
    Numbered(IpAddr, u32),
}

impl Entry {
    /// With the host bits that they were written with.
    pub fn prefixes(self) -> impl Iterator<Item = IpNet> {
        let (one, range) = match self {
            Self::Prefix(prefix) => (Some(prefix), None),
            Self::Numbered(address, _) => (Some(address.into()), None),
            Self::Range(range) => (None, Some(range)),
        };
        one.into_iter().chain(range.into_iter().flatten())
    }

    pub fn is_ipv6(self) -> bool {
        self.prefixes().any(|it| it.addr().is_ipv6())
    }
}

pub(super) fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';']) || line.starts_with("//")
}

/// Spaces, and the marks of no width that come along when text is copied.
pub(super) fn is_blank(character: char) -> bool {
    character.is_whitespace()
        || matches!(character, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}')
}

pub(super) fn is_separator(character: char) -> bool {
    is_blank(character) || COLUMN_ENDS.contains(&character)
}

/// `None` for a comment or a blank line.
pub(super) fn read(line: &str) -> Result<Option<Entry>, Error> {
    let text = line.split('#').next().unwrap_or_default();
    let text = text.trim_start_matches(is_separator);
    if text.is_empty() || is_comment(line) {
        return Ok(None);
    }
    let (first, rest) = split_field(text);
    let prefix = parse::prefix_with_host_bits(first)
        .map_err(|error| Error::new(format!("{error}, or put # before the line")))?;
    let is_bare = !first.contains('/');
    let following = rest.trim_start_matches(is_separator);
    let end = strip_range_mark(following)
        .map(|end| split_field(end.trim_start_matches(is_separator)))
        .and_then(|(end, rest)| Some((parse::address(end).ok()?, rest)));
    let (entry, rest) = match (end, split_field(following).0.parse()) {
        (Some((end, rest)), _) if is_bare => (range(prefix.addr(), end)?, rest),
        (_, Ok(number)) if is_bare && !following.starts_with('-') => {
            (Entry::Numbered(prefix.addr(), number), rest)
        }
        _ => (Entry::Prefix(prefix), rest),
    };
    if could_continue(rest, prefix.addr().is_ipv6()) {
        let advice = "write one entry on each line, like 192.0.2.0/24 or 192.0.2.1-192.0.2.9, and # before a remark";
        let more = quoted(rest.trim_matches(is_separator));
        return Err(Error::new(format!("{more} follows an address; {advice}")));
    }
    Ok(Some(entry))
}

pub(super) fn range(start: IpAddr, end: IpAddr) -> Result<Entry, Error> {
    match (start, end) {
        (IpAddr::V4(start), IpAddr::V4(end)) if start <= end => {
            Ok(Entry::Range(Ipv4Subnets::new(start, end, 0).into()))
        }
        (IpAddr::V6(start), IpAddr::V6(end)) if start <= end => {
            Ok(Entry::Range(Ipv6Subnets::new(start, end, 0).into()))
        }
        _ => Err(Error::new(format!(
            "`{start}-{end}` is not a range; put the lower address first"
        ))),
    }
}

/// Whether any word of `text` is an address, or a mistyped one.
pub(super) fn holds_address(text: &str) -> bool {
    words(text).any(is_like_address)
}

pub(super) fn begins_with_address(text: &str) -> bool {
    words(text).next().is_some_and(is_like_address)
}

/// Whether `rest`, which follows an entry, could hold a second one, the end of a range or a mask.
fn could_continue(rest: &str, is_ipv6: bool) -> bool {
    let rest = rest.split("//").next().unwrap_or_default();
    let same_column = rest.split(COLUMN_ENDS).next().unwrap_or_default();
    let following = rest.trim_start_matches(is_separator);
    rest.starts_with(is_dash)
        || holds_address(same_column)
        || begins_with_address(following)
        || strip_range_mark(same_column.trim_start_matches(is_blank))
            .is_some_and(|end| could_end_range(end, is_ipv6))
        || begins_with_mask(following)
}

/// As in `192.0.2.1 - 9`, or where the last address is mistyped or lost. Words and dates cannot.
fn could_end_range(text: &str, is_ipv6: bool) -> bool {
    let Some(word) = text.split(is_blank).find(|word| !word.is_empty()) else {
        return true;
    };
    let word = word.trim_matches(|c: char| !c.is_alphanumeric() && c != ':');
    let is_date = word.split(['-', '/']).count() >= 3;
    let is_hexadecimal = |c: char| c == ':' || c.is_ascii_hexdigit();
    word.starts_with(char::is_numeric) && !is_date
        || is_ipv6 && !word.is_empty() && word.chars().all(is_hexadecimal)
}

fn begins_with_mask(text: &str) -> bool {
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let text = text.trim_start_matches(['(', '[']);
    if let Some(length) = text.strip_prefix(['/', '\\', '／', '⁄', '∕']) {
        let length = length.trim_start_matches(is_separator);
        return length.is_empty() || is_number(length);
    }
    let mut words = (text.split(|c: char| !c.is_alphanumeric())).filter(|word| !word.is_empty());
    let Some(first) = words.next() else {
        return false;
    };
    let is_mask_word = |word: &&str| MASK_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it));
    let is_hexadecimal = first.len() == "0xffffff00".len() && first.starts_with("0x");
    is_hexadecimal
        || text.starts_with("255.255.")
        || is_mask_word(&first) && words.find(|it| !is_mask_word(it)).is_some_and(is_number)
}

/// What comes after the dash, arrow or word that `text` begins with.
fn strip_range_mark(text: &str) -> Option<&str> {
    if text.starts_with(is_dash) || text.starts_with("..") {
        return Some(text.trim_start_matches(|c| is_dash(c) || matches!(c, '.' | '>')));
    }
    let (word, rest) = text.split_once(is_blank)?;
    (RANGE_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it))).then_some(rest)
}

/// Unicode's dashes and minus signs, and what other scripts write between the ends of a range.
fn is_dash(character: char) -> bool {
    const OTHERS: &str = "\u{ad}\u{58a}\u{5be}᐀᠆‐‑‒–—―…⁃⁓⁻₋→−─━➖⸗⸚⸺⸻⹀\u{2e5d}〜〰゠ー︱︲﹘﹣－～";
    matches!(character, '-' | '~') || !character.is_ascii() && OTHERS.contains(character)
}

/// Splits before a separator, or before a dash that follows a digit or a colon of an address.
fn split_field(text: &str) -> (&str, &str) {
    let field = text.split(is_separator).next().unwrap_or_default();
    let before_dash = field.split(is_dash).next().unwrap_or_default();
    let is_entry = before_dash.len() < field.len() && parse::prefix(before_dash).is_ok();
    text.split_at(if is_entry { before_dash } else { field }.len())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | ':'));
    words
        .map(|word| word.trim_matches('.'))
        .filter(|word| !word.is_empty())
}

fn is_like_address(word: &str) -> bool {
    // A label or a port may stand beside it, behind a colon.
    let is_dotted_quad = |part: &str| {
        let is_group =
            |group: &str| !group.is_empty() && group.bytes().all(|it| it.is_ascii_digit());
        part.split('.').count() == 4 && part.split('.').all(is_group)
    };
    word.split(':').any(is_dotted_quad) || word.len() > 2 && word.parse::<IpAddr>().is_ok()
}
