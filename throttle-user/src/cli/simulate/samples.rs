//! Reads samples from CSV, as programs and spreadsheets write it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord, Trim};

use crate::text::{excerpt, printable};

pub const COLUMNS: [&str; 3] = ["latency_us", "in_flight", "dropped"];
const MAX_BYTES: u64 = 256 << 20;
const MAX_LATENCY_US: f64 = 86_400e6;
/// Room for a title and notes above the header.
const MAX_HEADER_ROW: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub latency_us: f64,
    pub in_flight: u32,
    pub dropped: bool,
}

pub fn read(path: &Path) -> Result<Vec<Row>> {
    load(path)
        .and_then(|bytes| parse(&String::from_utf8_lossy(&bytes)))
        .with_context(|| printable(&path.to_string_lossy()).into_owned())
}

fn load(path: &Path) -> Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "larger than {} MiB",
        MAX_BYTES >> 20
    );
    Ok(bytes)
}

fn parse(text: &str) -> Result<Vec<Row>> {
    let Some(mut table) = b",;\t|"
        .iter()
        .find_map(|&separator| Table::find(text, separator))
    else {
        bail!(
            "found no header with the columns {}; the file must be CSV in UTF-8",
            COLUMNS.join(", ")
        );
    };
    let mut rows = Vec::new();
    let mut record = StringRecord::new();
    ensure!(
        table.names_are_unique,
        "the header names one of {} twice",
        COLUMNS.join(", ")
    );
    while table.reader.read_record(&mut record)? {
        if record.iter().any(|cell| !cell.is_empty()) {
            let offset = record
                .position()
                .map_or(0, |position| position.byte() as usize);
            rows.push(
                table
                    .row(&record)
                    .with_context(|| format!("line {}", line_at(text, offset)))?,
            );
        }
    }
    Ok(rows)
}

/// The reader places a record at the end of the one before, ahead of any line breaks.
fn line_at(text: &str, offset: usize) -> usize {
    let rest = text
        .get(offset..)
        .unwrap_or_default()
        .trim_start_matches(['\r', '\n']);
    let before = &text[..text.len() - rest.len()];
    1 + before
        .matches('\n')
        .count()
        .max(before.matches('\r').count())
}

/// A reader just past the header.
struct Table<'a> {
    reader: Reader<&'a [u8]>,
    separator: u8,
    /// Where each of [`COLUMNS`] is.
    positions: [usize; 3],
    width: usize,
    names_are_unique: bool,
}

impl<'a> Table<'a> {
    fn find(text: &'a str, separator: u8) -> Option<Self> {
        let mut reader = ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let (positions, names) =
            reader
                .records()
                .take(MAX_HEADER_ROW)
                .flatten()
                .find_map(|header| {
                    let names: Vec<_> = header
                        .iter()
                        .map(|name| name.to_lowercase().replace([' ', '-'], "_"))
                        .collect();
                    let [latency, in_flight, dropped] =
                        COLUMNS.map(|column| names.iter().position(|name| name == column));
                    Some(([latency?, in_flight?, dropped?], names))
                })?;
        Some(Self {
            reader,
            separator,
            positions,
            width: names.len(),
            names_are_unique: names
                .iter()
                .filter(|name| COLUMNS.contains(&name.as_str()))
                .count()
                == COLUMNS.len(),
        })
    }

    fn row(&self, record: &StringRecord) -> Result<Row> {
        ensure!(
            record.iter().skip(self.width).all(str::is_empty),
            "more cells than the header has; write numbers without separators"
        );
        let [latency, in_flight, dropped] = self
            .positions
            .map(|position| record.get(position).unwrap_or_default());
        let shown = |cell| excerpt(cell, 40);
        Ok(Row {
            latency_us: self
                .number(latency)?
                .filter(|us| (0.001..=MAX_LATENCY_US).contains(us))
                .with_context(|| {
                    format!(
                        "latency_us is \"{}\"; write microseconds, above 0 and up to a day",
                        shown(latency)
                    )
                })?,
            in_flight: self
                .number(in_flight)?
                .filter(|count| count.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(count))
                .with_context(|| {
                    format!(
                        "in_flight is \"{}\"; write a whole number, 0 or more",
                        shown(in_flight)
                    )
                })? as u32,
            dropped: self
                .flag(dropped)?
                .with_context(|| format!("dropped is \"{}\"; write 0 or 1", shown(dropped)))?,
        })
    }

    /// A point marks decimals where commas separate the cells. Elsewhere either sign may.
    fn number(&self, cell: &str) -> Result<Option<f64>> {
        let may_group: &[char] = if self.separator == b',' {
            &[',']
        } else {
            &[',', '.']
        };
        if let Some((whole, rest)) = cell.split_once(may_group) {
            let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
            ensure!(
                !(whole.len() <= 3
                    && !whole.starts_with('0')
                    && rest.len() == 3
                    && is_digits(whole)
                    && is_digits(rest)),
                "\"{cell}\" could have decimals or thousands; write it without a separator"
            );
        }
        Ok(cell.replacen(',', ".", 1).parse().ok())
    }

    fn flag(&self, cell: &str) -> Result<Option<bool>> {
        Ok(match cell.to_ascii_lowercase().as_str() {
            "true" | "yes" => Some(true),
            "false" | "no" => Some(false),
            _ => self
                .number(cell)?
                .filter(|value| [0.0, 1.0].contains(value))
                .map(|value| value > 0.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spreadsheet_forms_give_the_same_rows() {
        let expected = parse("latency_us,in_flight,dropped\n1500.5,3,0\n20000,4,1\n").unwrap();
        assert_eq!(
            expected[0],
            Row {
                latency_us: 1500.5,
                in_flight: 3,
                dropped: false
            }
        );
        for text in [
            "\u{feff}latency_us,in_flight,dropped\r\n1500.5,3,0\r\n,,\r\n\r\n20000,4,1",
            "sep=;\nLatency_us;In flight;DROPPED\n1500,5;3;FALSE\n2E+04;4,0;TRUE\n",
            "Samples, Monday\n\nnote\tdropped\tin_flight\tlatency_us\na\t0\t3\t1500.5\nb\t1\t4\t20000\n",
            "\"latency_us\", in_flight, dropped,limit\r\"1500.5\", 3, 0,9\r20000, 4, 1,9,\r",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_line_and_cause() {
        for (row, cause) in [
            ("0,1,0", "latency_us is \"0\""),
            ("NaN,1,0", "latency_us is \"NaN\""),
            ("5,1.5,0", "in_flight is \"1.5\""),
            ("5,-1,0", "in_flight is \"-1\""),
            ("5,1", "dropped is \"\""),
            ("5,1,\x1b[2J", "dropped is \"\\u{1b}[2J\""),
            (
                "\"19,002\",1,0",
                "\"19,002\" could have decimals or thousands",
            ),
            ("19,002,1,0", "more cells than the header"),
        ] {
            let error = parse(&format!(
                "latency_us,in_flight,dropped\r\n7,1,0\r\n\r\n{row}\r\n"
            ))
            .unwrap_err();
            assert!(
                format!("{error:#}").starts_with(&format!("line 4: {cause}")),
                "{error:#}"
            );
        }
    }

    #[test]
    fn a_missing_or_repeated_column_is_refused() {
        for text in [
            "",
            "latency_us,dropped\n1,0\n",
            "latency_us,in_flight,dropped,dropped\n",
        ] {
            assert!(
                parse(text).unwrap_err().to_string().contains("header"),
                "{text}"
            );
        }
    }
}
