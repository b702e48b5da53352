//! Whether a request's first `Accept` names HTML. Only a refusal needs to know, so this is a pass of
//! its own over the head, and no part of the scan that every request pays for.

use bytemuck::Zeroable;

use crate::admission::protocol::word::Word;
use crate::masked;

static SOUGHT: [u8; 32] = crate::padded(b"accept:text/html;q=");
/// Places in [`SOUGHT`].
const PAST_NAME: u8 = 7;
const PAST_TYPE: u8 = 16;
const AT_WEIGHT: u8 = 19;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum State {
    #[default]
    OtherLine = 0,
    Matching,
    OtherType,
    Html,
    NoHtml,
}

/// Begins in the request line.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Accept {
    state: State,
    /// Bytes of [`SOUGHT`].
    matched: u8,
}

impl Accept {
    #[inline(always)]
    pub fn is_html(self) -> bool {
        self.state == State::Html
    }

    #[inline(always)]
    pub fn is_known(self) -> bool {
        matches!(self.state, State::Html | State::NoHtml)
    }

    /// Returns how many bytes it has read. Not once it [is known](Self::is_known).
    #[inline(always)]
    pub(in crate::admission::protocol) fn read(&mut self, word: Word) -> u32 {
        if self.state != State::OtherLine {
            self.read_byte(word.byte(0).to_ascii_lowercase());
            return 1;
        }
        let Some(index) = word.position(b'\n') else {
            return word.length;
        };
        (self.state, self.matched) = (State::Matching, 0);
        index + 1
    }

    /// For a protocol that finds the header for itself.
    #[inline(always)]
    pub fn begin_value(&mut self) {
        (self.state, self.matched) = (State::Matching, PAST_NAME);
    }

    /// No more of the head will be read for it.
    #[inline(always)]
    pub(in crate::admission::protocol) fn settle(&mut self) {
        if !self.is_known() {
            self.state = State::NoHtml;
        }
    }

    /// In lower case.
    #[inline(always)]
    pub fn read_byte(&mut self, byte: u8) {
        let (matched, is_matching) = (self.matched, self.state == State::Matching);
        let is_next = matched < AT_WEIGHT && byte == SOUGHT[masked(matched.into(), SOUGHT.len())];
        match byte {
            b'\r' => {}
            _ if is_matching && is_next => self.matched += 1,
            b'\n' if matched == 0 => self.state = State::NoHtml,
            b'\n' if matched < PAST_NAME => self.matched = 0,
            _ if matched < PAST_NAME => self.state = State::OtherLine,
            b' ' | b'\t' => {}
            b',' | b'\n' if is_matching && (PAST_TYPE..AT_WEIGHT).contains(&matched) => {
                self.state = State::Html;
            }
            b',' => (self.state, self.matched) = (State::Matching, PAST_NAME),
            b'\n' => self.state = State::NoHtml,
            _ if matched <= PAST_TYPE => self.state = State::OtherType,
            // A weight of zero says that HTML is not wanted.
            b'0' | b'.' if matched == AT_WEIGHT => {}
            _ => self.state = State::Html,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_accept_that_names_html_counts_however_it_is_cut() {
        for (fields, is_html) in [
            ("Accept: text/html,application/xhtml+xml,*/*;q=0.8", true),
            ("Accept-Language: de\r\nA\r\nACCEPT:\tText/HTML ", true),
            ("accept:application/json , text/html ; q=0.05", true),
            ("Accept: text/html;charset=utf-8", true),
            ("Accept: text/html;q=1", true),
            ("Accept: text/html; q=0.000, */*", false),
            ("Accept: text/html;q=0", false),
            ("Accept: */*", false),
            ("Accept: text/*, text/htmlx, xtext/html, text/htm", false),
            ("Accept: a/b;c=text/html", false),
            ("Accept:", false),
            ("Accept: a/b\r\nContent-Type: text/html", false),
            ("X-Accept: text/html\r\nAccepts: text/html", false),
            ("Host: a\r\n\r\nAccept: text/html", false),
        ] {
            let head = format!("GET /accept:text/html HTTP/1.1\r\n{fields}\r\n\r\n");
            for most in 1..=8 {
                let (mut accept, mut rest) = (Accept::default(), head.as_bytes());
                while !accept.is_known() {
                    let bytes = &rest[..rest.len().min(most)];
                    let bits = u64::from_le_bytes(crate::padded(bytes));
                    assert!(!bytes.is_empty(), "{fields}");
                    rest = &rest[accept.read(Word::new(bits, bytes.len() as u32)) as usize..];
                }
                assert_eq!(accept.is_html(), is_html, "{fields}");
            }
        }
    }
}
