//! The operator's own page for refused browsers.

use std::path::{Path, PathBuf};

use throttle_common::admission::layout::rules::MAX_HTML_BYTES;

use super::Error;
use super::error::Mistake;
use super::text_file::{NOT_UTF8, read_text};

#[derive(Clone)]
pub(super) struct PageFile {
    pub path: PathBuf,
    /// Where the config names it, in bytes.
    pub named_at: usize,
}

impl PageFile {
    pub fn read(&self) -> Result<String, Mistake> {
        html(&self.path).map_err(|error| Mistake {
            at: self.named_at,
            error: error.within(format_args!("busy_page: {}", self.path.display())),
        })
    }
}

/// A page there passes `check`, and yet the packaged daemon does not find it.
fn hidden_folder(path: &Path) -> Option<&'static str> {
    let hidden = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];
    hidden.into_iter().find(|folder| path.starts_with(folder))
}

/// Without a byte order mark and carriage returns, which a browser drops too.
fn html(path: &Path) -> Result<String, Error> {
    /// Enough for any page that fits, even as UTF-16.
    const MOST_READ: usize = 4 * MAX_HTML_BYTES;
    let too_large = |bytes| {
        Error::new(format!(
            "it is too large, at {bytes} bytes; the most is {MAX_HTML_BYTES}, \
             since the reply is one packet"
        ))
    };
    match path.metadata() {
        // To open a pipe could take for ever.
        Ok(found) if !found.is_file() => return Err(Error::new("it is not a regular file")),
        Ok(found) if found.len() > MOST_READ as u64 => return Err(too_large(found.len())),
        Ok(_) => {}
        Err(error) => {
            let hint = hidden_folder(path)
                .map(|it| format!("; the systemd unit hides {it} from the daemon"));
            return Err(Error::new(format!(
                "cannot read it: {error}{}",
                hint.unwrap_or_default()
            )));
        }
    }
    let text = String::from_utf8(read_text(path, MOST_READ)?).map_err(|_| Error::new(NOT_UTF8))?;
    let html = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if html.len() > MAX_HTML_BYTES {
        Err(too_large(html.len() as u64))
    } else if html.trim().is_empty() {
        Err(Error::new("it is empty"))
    } else {
        Ok(html)
    }
}
