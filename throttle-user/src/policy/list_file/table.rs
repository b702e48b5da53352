//! Lists with a header row, whose names say which columns hold the entry.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::line::{self, Entry};
use super::name::{END_WORDS, Name, PREFIX_WORDS, START_WORDS};
use super::{feeds, meaning};
use crate::policy::error::quoted;
use crate::policy::{Error, Verdict, parse};

/// Room for a title and a few notes. A longer text without an address is no list.
const MAX_LINES_BEFORE_ROWS: usize = 10;
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

pub(super) struct Header<'a> {
    text: &'a str,
    /// Counted from 1.
    pub line: usize,
    /// All that follows its line.
    pub rows: &'a str,
}

/// Where a row holds the parts of its entry.
struct Columns {
    address: usize,
    end: Option<usize>,
    length: Option<usize>,
}

impl<'a> Header<'a> {
    /// The last line before the first address that names a column of addresses. One in a
    /// comment counts only if the rows cannot be read without it.
    pub fn find(text: &'a str, verdict: Verdict) -> Option<Self> {
        let (mut plain, mut commented, mut rows) = (Vec::new(), None, text);
        for (line, whole) in (1..).zip(text.split_inclusive('\n')) {
            rows = &rows[whole.len()..];
            let text = whole.trim_matches(|c| line::is_blank(c) && c != '\t');
            if line::is_comment(text) {
                let text = text.trim_start_matches(['#', ';', '/', ' ']);
                commented = Some(Self { text, line, rows })
                    .filter(Self::names_addresses)
                    .or(commented);
            } else if line::holds_address(text) {
                let needs_header = plain.is_empty() && feeds::read(text, verdict).is_err();
                let commented = commented.filter(|it| needs_header && it.delimiter().is_some());
                return plain.into_iter().rfind(Self::names_addresses).or(commented);
            } else if !text.chars().all(line::is_separator) {
                if plain.len() == MAX_LINES_BEFORE_ROWS || feeds::read(text, verdict).is_ok() {
                    return None;
                }
                plain.push(Self { text, line, rows });
            }
        }
        // With no rows to bear it out, it must not be the message of a failed download.
        let [only] = plain.try_into().ok()?;
        let is_sure = only
            .names()
            .iter()
            .any(|it| it.is_plain_address() || it.is_start());
        is_sure.then_some(only)
    }

    /// None if the header has one column, or columns that only spaces set apart.
    pub fn delimiter(&self) -> Option<char> {
        let counts = DELIMITERS.map(|it| (self.text.matches(it).count(), it));
        counts
            .into_iter()
            .max()
            .filter(|(count, _)| *count > 0)
            .map(|(_, it)| it)
    }

    /// Hands over each row's entry or mistake, with its line. Fails if the header is unclear.
    pub fn read_rows(
        &self,
        verdict: Verdict,
        mut take: impl FnMut(usize, Result<Entry, Error>),
    ) -> Result<(), Error> {
        let Some(sample) = self.sample() else {
            return Ok(());
        };
        let names = self.names();
        let columns = Columns::choose(&names, &sample)?;
        for (line, row) in self.numbered_rows() {
            let with_cells = |entry| {
                (names.iter().zip(&row)).try_fold(entry, |entry, (name, cell)| {
                    meaning::with_cell(entry, name, cell, verdict)
                })
            };
            take(line, columns.read(&row).and_then(with_cells));
        }
        Ok(())
    }

    /// The first cell of each column that is not empty, since only some rows may have an end or a
    /// length. A row with no address is bad, and tells nothing. `None` if there is no other row.
    fn sample(&self) -> Option<Vec<String>> {
        let rows = self
            .numbered_rows()
            .filter(|(_, row)| row.iter().any(line::holds_address));
        let mut rows = rows.peekable();
        rows.peek()?;
        let mut sample = vec![String::new(); self.names().len()];
        for (_, row) in rows {
            for (known, cell) in sample.iter_mut().zip(&row) {
                if known.is_empty() {
                    known.push_str(cell);
                }
            }
            if !sample.iter().any(String::is_empty) {
                break;
            }
        }
        Some(sample)
    }

    /// Each with its line, and without remarks and empty rows.
    fn numbered_rows(&self) -> impl Iterator<Item = (usize, StringRecord)> {
        let (mut line, mut counted) = (self.line + 1, 0);
        self.records(self.rows).filter_map(move |row| {
            // A record's position is that of the blank lines and comments before it.
            let start = row.position().map_or(0, |it| it.byte() as usize);
            let passed = self.rows[start..].split_inclusive('\n');
            let passed = passed.take_while(|it| it.starts_with(['\n', '#']));
            let start = start + passed.map(str::len).sum::<usize>();
            line += self.rows[counted..start].matches('\n').count();
            counted = start;
            let is_remark = line::is_comment(&row[0]) || self.rows[start..].starts_with("; ");
            (!is_remark && !row.iter().all(str::is_empty)).then_some((line, row))
        })
    }

    fn records<'t>(&self, text: &'t str) -> impl Iterator<Item = StringRecord> + use<'t> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter().unwrap_or(',') as u8);
        builder
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .comment(Some(b'#'));
        let records = builder.from_reader(text.as_bytes()).into_records();
        records.map(|record| record.expect("any text is valid CSV when rows may differ in length"))
    }

    fn names(&self) -> Vec<Name> {
        let first = self.records(self.text).next().unwrap_or_default();
        first.iter().map(Name::new).collect()
    }

    fn names_addresses(&self) -> bool {
        self.names().iter().any(Name::is_address)
    }
}

impl Columns {
    fn choose(names: &[Name], sample: &[String]) -> Result<Self, Error> {
        let cells = || {
            (names.iter().zip(sample).enumerate())
                .map(|(at, (name, cell))| (at, name, cell.as_str()))
        };
        let end = cells()
            .find(|(_, name, cell)| name.has(&END_WORDS) && line::begins_with_address(cell))
            .map(|(at, ..)| at);
        let length = cells()
            .find(|(_, name, cell)| {
                let is_number = cell.trim_start_matches('/').parse::<u8>().is_ok();
                let is_length = is_number && (name.has(&PREFIX_WORDS) || cell.starts_with('/'));
                let is_netmask = cell.starts_with("255.") && !name.is_address();
                name.is_mask() || is_length || is_netmask
            })
            .map(|(at, ..)| at);
        let mut candidates: Vec<_> = cells()
            .filter(|(at, name, cell)| {
                let fits =
                    line::begins_with_address(cell) || cell.is_empty() && name.is_plain_address();
                name.is_address() && fits && ![end, length].contains(&Some(*at))
            })
            .collect();
        let all: Vec<_> = candidates
            .iter()
            .map(|(_, name, _)| quoted(&name.text))
            .collect();
        if end.is_some() {
            candidates.retain(|(_, name, _)| name.has(&START_WORDS) || name.has(&["network"]));
        }
        if candidates.len() > 1 {
            candidates.retain(|(_, name, _)| name.is_plain_address() != end.is_some());
        }
        match candidates[..] {
            [(address, ..)] => Self {
                address,
                end,
                length,
            }
            .unless_half_a_range(names, sample),
            _ => Err(Error::new(format!(
                "cannot tell which column holds the entry{}; call that one `ip` or `cidr`, or the ends of a range `start` and `end`",
                if all.len() > 1 {
                    format!(", of {}", all.join(", "))
                } else {
                    String::new()
                }
            ))),
        }
    }

    /// Where a row may tell of a range in a way that is not known, its start alone is wrong.
    fn unless_half_a_range(self, names: &[Name], sample: &[String]) -> Result<Self, Error> {
        let (None, None, Ok(start)) =
            (self.end, self.length, parse::address(&sample[self.address]))
        else {
            return Ok(self);
        };
        let could_end = |(name, cell): &(&Name, &String)| {
            !name.is_address()
                && parse::address(cell)
                    .is_ok_and(|end| end > start && end.is_ipv4() == start.is_ipv4())
        };
        let name = &names[self.address];
        let doubt = match names.iter().zip(sample).find(could_end) {
            Some((other, _)) => format!("{} could be the end of a range", quoted(&other.text)),
            None if name.is_start() => format!(
                "{} begins a range, and no column ends it",
                quoted(&name.text)
            ),
            None => return Ok(self),
        };
        Err(Error::new(format!(
            "{doubt}; give the ends as `start` and `end`, or keep only a column `ip`"
        )))
    }

    fn read(&self, row: &StringRecord) -> Result<Entry, Error> {
        let hides_rows = |cell: &str| {
            cell.split_once('\n')
                .is_some_and(|(_, rest)| line::holds_address(rest))
        };
        if row.iter().any(hides_rows) {
            return Err(Error::new(
                "a quote is not closed on this line, and hides the entries below it",
            ));
        }
        let cell = |at: Option<usize>| row.get(at?).filter(|cell| !cell.is_empty());
        let address = cell(Some(self.address)).unwrap_or_default();
        let length = cell(self.length).map(|it| it.trim_start_matches('/'));
        match (cell(self.end), length) {
            (Some(end), length) => match length.and_then(|it| feeds::netblock(address, end, it)) {
                Some(entry) => Ok(entry),
                None => line::range(parse::address(address)?, parse::address(end)?),
            },
            (None, Some(length)) if !address.contains('/') => {
                parse::prefix_with_host_bits(&format!("{address}/{length}")).map(Entry::Prefix)
            }
            (None, _) => feeds::whole_entry(address),
        }
    }
}
