//! The text of one list file, to the prefixes of its good lines and its first fault.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ipnet::IpNet;

use super::feeds::{self, Sets};
use super::line::{self, Entry};
use super::packed::Packed;
use super::table::Header;
use super::width::{self, Numbers};
use crate::policy::error::quoted;
use crate::policy::limits::{MAX_FILE_PREFIXES, MAX_LIST_FILE_BYTES};
use crate::policy::text_file::read_text;
use crate::policy::{Error, Verdict};

/// Published lists overlap, so repeats may take the count this far before they are removed.
const MAX_WITH_REPEATS: usize = 4 * MAX_FILE_PREFIXES;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A last line that says that nothing is missing. A download that was cut cannot have it.
const END_MARK: &str = "# end";

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub prefixes: Packed,
    pub fault: Option<Fault>,
    /// The number and text of the last line, if it has no line end.
    pub open_line: Option<(usize, String)>,
}

#[derive(Clone)]
pub(super) struct Fault {
    /// The line and the column.
    pub place: Option<(usize, usize)>,
    pub cause: Error,
    /// A list that has yet to be filled is no mistake in the config.
    pub is_empty: bool,
}

impl Fault {
    pub fn at(line: usize, column: usize, cause: Error) -> Self {
        Self {
            place: Some((line, column)),
            ..cause.into()
        }
    }

    pub fn too_many() -> Self {
        Error::new(format!(
            "the list files hold too many prefixes; the most is {MAX_FILE_PREFIXES}"
        ))
        .into()
    }

    fn empty() -> Self {
        let cause = format!(
            "it is empty, with no entry; download it again, or make `{END_MARK}` its last line if that is meant"
        );
        Self {
            is_empty: true,
            ..Error::new(cause).into()
        }
    }
}

impl From<Error> for Fault {
    fn from(cause: Error) -> Self {
        Self {
            place: None,
            cause,
            is_empty: false,
        }
    }
}

/// Fails where no line of the file can be trusted.
pub(super) fn read(path: &Path, verdict: Verdict) -> Result<Contents, Fault> {
    let mut magic = [0; 2];
    if File::open(path)
        .and_then(|mut it| it.read_exact(&mut magic))
        .is_ok()
        && magic == GZIP_MAGIC
    {
        return Err(Error::new("it is compressed; unpack it with gunzip").into());
    }
    let bytes = read_text(path, MAX_LIST_FILE_BYTES)?;
    // Comments come in any encoding, and prefixes are ASCII in all of them.
    let mut text = String::from_utf8_lossy(&bytes);
    if text.contains('\r') {
        text = Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        verdict,
        list: Vec::new(),
        fault: None,
        numbers: Numbers::default(),
    };
    reader.read(text)?;
    if reader.list.len() > MAX_WITH_REPEATS {
        return Err(Fault::too_many());
    }
    let is_marked = (text.trim_end().lines().next_back()).is_some_and(|it| it.trim() == END_MARK);
    let last_line = text.rsplit('\n').next().unwrap_or_default().trim();
    let doubt = || {
        reader
            .numbers
            .doubt()
            .map(|(line, cause)| Fault::at(line, 1, cause))
    };
    let emptiness = (reader.list.is_empty() && !is_marked).then(Fault::empty);
    Ok(Contents {
        fault: reader.fault.or_else(doubt).or(emptiness),
        prefixes: Packed::new(reader.list),
        open_line: (!last_line.is_empty() && !is_marked)
            .then(|| (text.lines().count(), last_line.to_owned())),
    })
}

struct Reader {
    verdict: Verdict,
    list: Vec<IpNet>,
    fault: Option<Fault>,
    numbers: Numbers,
}

impl Reader {
    fn read(&mut self, text: &str) -> Result<(), Fault> {
        // An error page may show the address that asked for it, on a line of its own.
        if let Some(tag) = text
            .split_whitespace()
            .next()
            .filter(|it| it.starts_with('<'))
        {
            let cause = format!(
                "{} begins a web page, not a list; download it again",
                quoted(tag)
            );
            return Err(Fault::at(1, 1, Error::new(cause)));
        }
        match Header::find(text, self.verdict) {
            Some(header) if header.delimiter().is_some() => header
                .read_rows(self.verdict, |line, entry| self.take(line, 1, entry))
                .map_err(|cause| Fault::at(header.line, 1, cause)),
            Some(header) => self.read_lines(header.line + 1, header.rows),
            None => self.read_lines(1, text),
        }
    }

    fn read_lines(&mut self, first_number: usize, text: &str) -> Result<(), Fault> {
        let mut sets = Sets::default();
        for (number, whole) in (first_number..).zip(text.lines()) {
            let text = whole.trim_start_matches(line::is_blank);
            let column = whole[..whole.len() - text.len()].chars().count() + 1;
            (sets.note(text, self.verdict)).map_err(|cause| Fault::at(number, column, cause))?;
            if let Some(entry) = feeds::read(text, self.verdict).transpose() {
                self.take(number, column, entry);
            }
        }
        Ok(())
    }

    fn take(&mut self, line: usize, column: usize, entry: Result<Entry, Error>) {
        if let Err(cause) = entry.and_then(|entry| self.add(line, entry)) {
            self.fault
                .get_or_insert_with(|| Fault::at(line, column, cause));
        }
    }

    fn add(&mut self, line: usize, entry: Entry) -> Result<(), Error> {
        entry.prefixes().try_for_each(width::check)?;
        if let Entry::Numbered(address, number) = entry {
            self.numbers.note(line, address, number);
        }
        if self.list.len() <= MAX_WITH_REPEATS {
            self.list.extend(entry.prefixes().map(|it| it.trunc()));
        }
        Ok(())
    }
}
