//! The text of one list file, to its prefixes.

use std::borrow::Cow;
use std::path::Path;

use ipnet::IpNet;

use super::line::{self, Entry};
use super::table::Header;
use super::{feeds, too_many};
use crate::policy::Error;
use crate::policy::document::read_text;
use crate::policy::limits::{MAX_FILE_PREFIXES, MAX_LIST_FILE_BYTES};
use crate::policy::warnings::{MOST_OF_A_KIND, doubt_prefix};
use crate::text::printable;

/// Published lists overlap, so repeats may take the count this far before they are removed.
const MAX_WITH_REPEATS: usize = 4 * MAX_FILE_PREFIXES;

/// Adds the prefixes of the file to `list`, and what looks like a slip to `warnings`.
pub(super) fn read(
    path: &Path,
    list: &mut Vec<IpNet>,
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let name = path.display().to_string();
    let bytes = read_text(path, MAX_LIST_FILE_BYTES).map_err(|error| error.within(&name))?;
    // Comments come in any encoding, and prefixes are ASCII in all of them.
    let mut text = String::from_utf8_lossy(&bytes);
    if text.contains('\r') {
        text = Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let header = Header::find(text);
    let count_before = list.len();
    let mut reader = Reader {
        name: &printable(&name),
        list,
        warnings,
        numbers: Numbers::NoneYet,
    };
    match &header {
        Some(header) if header.delimiter().is_some() => header
            .read_rows(|line, entry| reader.take(line, entry))
            .map_err(|(line, error)| error.within(format!("{name}:{line}:1"))),
        Some(header) => reader.read_lines(header.line + 1, header.rows),
        None => reader.read_lines(1, text),
    }?;
    reader.check_numbers()?;
    // A file of comments alone is kept empty on purpose.
    if list.len() == count_before && (header.is_some() || text.chars().all(line::is_blank)) {
        let name = printable(&name);
        warnings.push(format!(
            "the list {name} is empty; download it again, or put a # comment in it"
        ));
    }
    Ok(())
}

struct Reader<'a> {
    name: &'a str,
    list: &'a mut Vec<IpNet>,
    warnings: &'a mut Vec<String>,
    numbers: Numbers,
}

/// What the bare numbers behind addresses are. Feeds put a count of reports there, but so many
/// addresses are odd that one line soon shows a count not to be a length.
enum Numbers {
    NoneYet,
    /// Each so far fits its address as a length. This is the first, and its line.
    Lengths(IpNet, usize),
    Counts,
}

impl Reader<'_> {
    fn read_lines(&mut self, first_number: usize, text: &str) -> Result<(), Error> {
        for (number, whole) in (first_number..).zip(text.lines()) {
            let text = whole.trim_start_matches(line::is_blank);
            let taken = feeds::read(text)
                .and_then(|entry| entry.map_or(Ok(()), |it| self.take(number, it)));
            taken.map_err(|error| {
                let column = whole.chars().count() - text.chars().count() + 1;
                error.within(format!("{}:{number}:{column}", self.name))
            })?;
        }
        Ok(())
    }

    fn take(&mut self, line: usize, entry: Entry) -> Result<(), Error> {
        match entry {
            Entry::Prefix(prefix) => self.add(line, prefix),
            Entry::Range(prefixes) => prefixes.for_each(|prefix| self.add(line, prefix)),
            Entry::Numbered(address, number) => {
                let prefix = u8::try_from(number)
                    .ok()
                    .and_then(|it| IpNet::new(address, it).ok());
                match (prefix.filter(|it| it.network() == address), &self.numbers) {
                    (None, _) => self.numbers = Numbers::Counts,
                    (Some(prefix), Numbers::NoneYet) if prefix != address.into() => {
                        self.numbers = Numbers::Lengths(prefix, line);
                    }
                    _ => {}
                }
                self.add(line, address.into());
            }
        }
        if self.list.len() > MAX_WITH_REPEATS {
            return Err(too_many());
        }
        Ok(())
    }

    fn add(&mut self, line: usize, written: IpNet) {
        if self.warnings.len() <= MOST_OF_A_KIND
            && let Some(doubt) = doubt_prefix(written)
        {
            self.warnings.push(format!("{}:{line}: {doubt}", self.name));
        }
        self.list.push(written.trunc());
    }

    fn check_numbers(&self) -> Result<(), Error> {
        let Numbers::Lengths(prefix, line) = self.numbers else {
            return Ok(());
        };
        Err(Error::new(format!(
            "{}:{line}:1: `{}` follows an address, and could be its length; write {prefix}, or # before the number",
            self.name,
            prefix.prefix_len()
        )))
    }
}
