//! The file: gzip members of about a second each, which `zcat` reads as JSON lines.
//!
//! A member has a header line and then entries. It stands alone, so that the oldest can be cut off,
//! a later daemon can append, and damage costs only the members that it touches.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, GzBuilder, bufread::GzDecoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::text::printable;

const FORMAT: u32 = 1;
const COMMENT: &str = "throttle recording";
/// How each member begins: gzip's header, with [`COMMENT`].
const MAGIC: &[u8] = b"\x1f\x8b\x08\x10\0\0\0\0\0\xffthrottle recording\0";
/// Unpacked. A window with every slot in use takes a few megabytes.
const MAX_MEMBER_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    time: Timestamp,
}

pub struct RecordingFile {
    path: PathBuf,
    pub(super) max_bytes: u64,
}

impl RecordingFile {
    pub const MIN_BYTES: u64 = 20_000;
    /// A replay reads it whole.
    pub const MAX_BYTES: u64 = 1 << 30;

    /// Creates the file, unless it is a recording already. Any other is left alone.
    pub fn open(path: &Path, max_bytes: u64) -> Result<Self> {
        let open = || {
            ensure!(path.is_file() || !path.exists(), "it is not a regular file");
            let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            open_to_append(&path)?;
            Ok(Self { path, max_bytes })
        };
        open().with_context(|| cannot_record(path))
    }

    /// Adds `lines` as one member, and returns the file's size before and after. The file is opened
    /// anew each time, since it may have been moved away.
    pub(super) fn append(&self, time: Timestamp, lines: &[u8]) -> Result<(u64, u64)> {
        (pack(time, lines).and_then(|member| self.append_member(&member)))
            .with_context(|| cannot_record(&self.path))
    }

    fn append_member(&self, member: &[u8]) -> Result<(u64, u64)> {
        let (added, half) = (member.len() as u64, self.max_bytes / 2);
        ensure!(added <= half, "one window takes over half of --record-size");
        let mut file = open_to_append(&self.path)?;
        if file.metadata()?.len() + added > self.max_bytes {
            file = self.keep_newest(&file, half)?;
        }
        let before = file.metadata()?.len();
        if let Err(error) = file.write_all(member) {
            file.set_len(before).ok();
            return Err(error.into());
        }
        Ok((before, before + added))
    }

    /// Replaces the file with the members that lie within its last `bytes`.
    fn keep_newest(&self, mut file: &File, bytes: u64) -> Result<File> {
        let mut start = file.seek(SeekFrom::End(-bytes.cast_signed()))?;
        let (mut rest, mut latest) = (BufReader::new(file).bytes(), [0; MAGIC.len()]);
        while let Some(byte) = rest.next().transpose()? {
            latest.rotate_left(1);
            (latest[MAGIC.len() - 1], start) = (byte, start + 1);
            if latest == MAGIC {
                start -= MAGIC.len() as u64;
                break;
            }
        }
        file.seek(SeekFrom::Start(start))?;
        // A fixed name, so that crashes cannot pile up drafts.
        let draft = self.path.with_added_extension("new");
        let mut newest = open_to_append(&draft)?;
        let replaced = (newest.set_len(0))
            .and_then(|()| io::copy(&mut file, &mut newest))
            .and_then(|_| fs::rename(&draft, &self.path));
        if replaced.is_err() {
            fs::remove_file(&draft).ok();
        }
        replaced?;
        Ok(newest)
    }
}

fn cannot_record(path: &Path) -> String {
    format!("cannot record to {}", printable(&path.to_string_lossy()))
}

fn open_to_append(path: &Path) -> Result<File> {
    let file = (OpenOptions::new().read(true).append(true).create(true))
        .mode(0o640)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    let mut start = Vec::new();
    (&file).take(MAGIC.len() as u64).read_to_end(&mut start)?;
    ensure!(
        MAGIC.starts_with(&start),
        "{} exists and is not a recording; move it away",
        printable(&path.to_string_lossy())
    );
    Ok(file)
}

fn pack(time: Timestamp, lines: &[u8]) -> Result<Vec<u8>> {
    let mut member = (GzBuilder::new().comment(COMMENT)).write(Vec::new(), Compression::default());
    let version = FORMAT;
    writeln!(member, "{}", serde_json::json!(Header { version, time }))?;
    member.write_all(lines)?;
    Ok(member.finish()?)
}

/// Gives `take` every entry that is whole, with its time to a second, and then fails with the first
/// fault, if there was one.
pub fn read(path: &Path, mut take: impl FnMut(Timestamp, Entry)) -> Result<()> {
    let (mut bytes, most) = (Vec::new(), RecordingFile::MAX_BYTES);
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= most, "it is larger than 1 GiB");
    // A pipe has no size.
    file.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "it is larger than 1 GiB");
    ensure!(!bytes.is_empty(), "it is empty");
    let mut starts: Vec<_> = (bytes.windows(MAGIC.len()).enumerate())
        .filter_map(|(start, it)| (it == MAGIC).then_some(start))
        .collect();
    ensure!(
        !starts.is_empty() || MAGIC.starts_with(&bytes),
        "it is not a recording as `throttle run --record` writes it"
    );
    starts.insert(0, 0);
    starts.push(bytes.len());
    starts.dedup();
    let mut outcome = Ok(());
    for (&start, &end) in starts.iter().zip(&starts[1..]) {
        let read = read_member(&bytes[start..end], &mut take);
        outcome = outcome.and(read.with_context(|| format!("the part from byte {start} to {end}")));
    }
    outcome
}

fn read_member(member: &[u8], take: &mut impl FnMut(Timestamp, Entry)) -> Result<()> {
    let (mut decoder, mut text) = (GzDecoder::new(member), String::new());
    match (&mut decoder)
        .take(MAX_MEMBER_BYTES)
        .read_to_string(&mut text)
    {
        Ok(length) => ensure!((length as u64) < MAX_MEMBER_BYTES, "it unpacks to too much"),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!("it is cut short"),
        Err(error) => bail!("it is damaged ({error})"),
    }
    let mut lines = text.lines();
    let Header { version, time } = parse(lines.next().unwrap_or_default())?;
    ensure!(
        version == FORMAT,
        "it has format {version}, and this throttle reads format {FORMAT}"
    );
    for line in lines {
        take(time, parse(line)?);
    }
    // What follows has lost its header.
    let rest = decoder.into_inner();
    ensure!(
        !MAGIC.starts_with(rest) || rest.is_empty(),
        "it is cut short"
    );
    ensure!(rest.is_empty(), "it is damaged");
    Ok(())
}

fn parse<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T> {
    serde_json::from_str(line)
        .or_else(|error| bail!("it is damaged ({})", printable(&error.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Step;

    fn add(file: &RecordingFile, number: u64) {
        let entry = Entry {
            pool: 0,
            port: 80,
            number,
            step: Step::ForgetClass(0),
        };
        let line = serde_json::to_vec(&entry).unwrap();
        file.append(Timestamp::UNIX_EPOCH, &line).unwrap();
    }

    fn numbers(path: &Path) -> (Vec<u64>, Option<String>) {
        let mut numbers = Vec::new();
        let outcome = read(path, |_, entry| numbers.push(entry.number));
        (numbers, outcome.err().map(|it| format!("{it:#}")))
    }

    #[test]
    fn the_file_never_passes_its_size_and_keeps_the_newest() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("trace");
        let file = RecordingFile::open(&path, 2000)?;
        for number in 0..100 {
            add(&file, number);
            let (kept, fault) = numbers(&path);
            assert!(fs::metadata(&path)?.len() <= 2000 && fault.is_none());
            assert!(kept.len() as u64 > number.min(5));
            assert!(kept.iter().copied().eq(kept[0]..=number));
        }
        assert_eq!(fs::read_dir(dir.path())?.count(), 1);
        Ok(())
    }

    #[test]
    fn a_cut_or_a_changed_byte_anywhere_costs_only_its_member_and_is_reported() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("trace");
        let file = RecordingFile::open(&path, 2000)?;
        let ends = [0, 1, 2].map(|number| {
            add(&file, number);
            fs::metadata(&path).unwrap().len() as usize
        });
        let whole = fs::read(&path)?;
        for at in ends[0] + 1..ends[1] {
            fs::write(&path, &whole[..at])?;
            let (kept, fault) = numbers(&path);
            assert!(
                kept == [0] && fault.is_some_and(|it| it.contains("cut short")),
                "{at}"
            );
            add(&file, 2);
            assert_eq!(numbers(&path).0, [0, 2], "{at}");

            let mut changed = whole.clone();
            changed[at] ^= 0xff;
            fs::write(&path, changed)?;
            let (kept, fault) = numbers(&path);
            assert!(kept == [0, 2] && fault.is_some(), "{at}");
        }
        Ok(())
    }

    #[test]
    fn another_format_is_named_rather_than_misread() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("trace");
        let mut member =
            (GzBuilder::new().comment(COMMENT)).write(File::create(&path)?, Compression::default());
        writeln!(member, r#"{{"version":2,"time":"2030-01-01T00:00:00Z"}}"#)?;
        member.finish()?;
        assert!(numbers(&path).1.unwrap().contains("has format 2"));
        Ok(())
    }
}
