//! Which version of a list file is in force. Only a sound file takes an entry away.

use super::contents::{Contents, Fault};
use super::packed::Packed;
use crate::policy::Error;

/// The last sound version of a list file. If it never had one, the good lines of all the others.
#[derive(Clone)]
pub struct LastGood {
    pub(super) prefixes: Packed,
    pub(super) was_sound: bool,
    had_line_end: bool,
}

impl LastGood {
    /// What is in force once the file holds `new`, and why that is not `new`.
    pub(super) fn after(earlier: Option<&Self>, new: &Contents) -> (Option<Self>, Option<Fault>) {
        let fault = new.fault.clone().or_else(|| earlier?.cut_in(new));
        let of = |prefixes| Self {
            prefixes,
            was_sound: fault.is_none(),
            had_line_end: new.open_line.is_none(),
        };
        let in_force = match earlier {
            _ if fault.is_none() => Some(of(new.prefixes.clone())),
            None => (new.prefixes.count() > 0).then(|| of(new.prefixes.clone())),
            Some(earlier) if earlier.was_sound => Some(earlier.clone()),
            Some(earlier) => Some(Self {
                prefixes: Packed::new(earlier.prefixes.iter().chain(new.prefixes.iter()).collect()),
                ..earlier.clone()
            }),
        };
        (in_force, fault)
    }

    /// `192.0.2.12` may be all that arrived of `192.0.2.123`. Many files have no last line end, so
    /// that alone says nothing: entries must be gone too, and the line end or the rest of the line.
    fn cut_in(&self, new: &Contents) -> Option<Fault> {
        let (line, text) = new.open_line.as_ref()?;
        let mut gone = self.prefixes.without(&new.prefixes);
        gone.any(|it| self.had_line_end || it.to_string().starts_with(text)).then(|| {
            let cause = "it stops within this line and lacks entries, as if it were cut; download it again, or end the line";
            Fault::at(*line, 1, Error::new(cause))
        })
    }

    /// As the state directory holds it, so a change here is a new format there.
    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = [self.was_sound, self.had_line_end].map(u8::from);
        [&flags, self.prefixes.as_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([was_sound, had_line_end], prefixes) = bytes.split_first_chunk()?;
        Some(Self {
            prefixes: Packed::from_bytes(prefixes)?,
            was_sound: *was_sound != 0,
            had_line_end: *had_line_end != 0,
        })
    }
}
