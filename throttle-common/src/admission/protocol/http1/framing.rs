//! The framing of HTTP/1.x messages (RFC 9112, sections 6 and 7).

use crate::admission::protocol::word::{Word, hex_digit};
use crate::admission::protocol::{Reader, Scan, Source, Speaks, State};

impl Scan {
    /// A step costs the kernel more than what is done in it, so the long parts of a head go by words.
    #[inline(always)]
    pub(super) fn read_http_word(&mut self, source: &impl Source) -> u32 {
        match self.reader.state {
            State::RestOfLine => self.skip_to_line_feed(self.next_word()),
            State::LineStart | State::Name => self.read_name_word(source, self.next_word()),
            State::Value => self.read_value_word(source),
            State::Version => self.read_version_word(self.next_word()),
            State::Idle if !self.is_from_client() => self.read_version_word(self.next_word()),
            _ => 0,
        }
    }

    #[inline(always)]
    pub(super) fn skip_to_line_feed(&mut self, word: Word) -> u32 {
        let (state, length) = match word.position(b'\n') {
            Some(index) => (State::LineStart, index + 1),
            None => (State::RestOfLine, word.length),
        };
        self.reader.state = state;
        length
    }

    #[inline(always)]
    pub(super) fn read_http(&mut self, source: &impl Source, byte: u8) {
        match self.reader.state {
            State::Idle if byte == b'\r' || byte == b'\n' => {}
            State::Idle | State::StatusLine if !self.is_from_client() => {
                self.read_status_line(byte);
            }
            State::Idle | State::Method => self.read_method(byte),
            State::TargetStart
            | State::Scheme
            | State::Authority
            | State::Path
            | State::RestOfTarget => self.read_target(byte),
            State::Version => self.read_version(byte),
            State::LineStart if byte == b'\r' => {}
            State::LineStart if byte == b'\n' => self.end_head(),
            State::LineStart | State::Name => self.read_name(source, byte),
            State::Value => self.read_value(source, byte),
            _ => self.reader.read_chunk_frame(byte),
        }
    }

    #[inline(always)]
    fn end_head(&mut self) {
        let is_request = self.is_from_client();
        let reader = &mut self.reader;
        if is_request {
            self.events.heads += 1;
        } else if reader.code == 101 {
            reader.end_message();
            // The client's preface follows, as on a new connection.
            return self.switch_to(Speaks::Undetected);
        } else {
            let answers_head = self.peer.own.http1.bodiless >> (reader.count % u32::BITS) & 1 != 0;
            if answers_head || reader.code < 200 || reader.code == 204 || reader.code == 304 {
                return reader.end_message();
            }
            if !reader.own.http1.is_chunked && !reader.own.http1.has_length {
                reader.remaining = Reader::UNTIL_CLOSE;
            }
        }
        if reader.own.http1.is_chunked {
            reader.remaining = 0;
            reader.enter(State::ChunkSize);
        } else {
            reader.expect_body();
        }
    }
}

impl Reader {
    #[inline(always)]
    fn read_chunk_frame(&mut self, byte: u8) {
        match (self.state, byte) {
            (State::ChunkSize | State::ChunkExtension, b'\n') => match self.remaining {
                _ if self.position == 0 => self.lose(),
                0 => self.enter(State::TrailerStart),
                _ => self.enter(State::Chunk),
            },
            (State::ChunkSize, _) => match hex_digit(byte) {
                Some(_) if self.remaining >> 56 != 0 => self.lose(),
                Some(digit) => {
                    self.remaining = self.remaining << 4 | u64::from(digit);
                    self.position = 1;
                }
                None => self.state = State::ChunkExtension,
            },
            (_, b'\r') => {}
            (State::ChunkEnd, b'\n') => self.enter(State::ChunkSize),
            (State::ChunkEnd, _) => self.lose(),
            (State::TrailerStart, b'\n') => self.end_message(),
            (State::TrailerStart, _) => self.state = State::Trailer,
            (State::Trailer, b'\n') => self.state = State::TrailerStart,
            _ => {}
        }
    }
}
