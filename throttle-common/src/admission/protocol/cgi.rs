//! The variables of CGI (RFC 3875), in which FastCGI and uwsgi hand over the head of a request.
//!
//! Those protocols say where names and values end. This says what they mean, and when the request is
//! judged: once all have come, since they are in no order.

use bytemuck::Zeroable;

use super::word::Word;
use super::{Declared, Event, HEAD, Head, MAX_PENDING_BYTES, Scan, Source, State};
use crate::admission::layout::rules::{MAX_HEADER_NAME_BYTES, method_step};
use crate::masked;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Variable {
    #[default]
    Other = 0,
    Method,
    Uri,
    RemoteAddress,
    ContentLength,
    Accept,
    ForwardedFor,
    Forwarded,
    Tenant,
}

const NAMES: [(&[u8], Variable); 7] = [
    (b"REQUEST_METHOD", Variable::Method),
    (b"REQUEST_URI", Variable::Uri),
    (b"REMOTE_ADDR", Variable::RemoteAddress),
    (b"CONTENT_LENGTH", Variable::ContentLength),
    (b"HTTP_ACCEPT", Variable::Accept),
    (b"HTTP_X_FORWARDED_FOR", Variable::ForwardedFor),
    (b"HTTP_FORWARDED", Variable::Forwarded),
];

/// A power of two, and more than the longest name has.
const NAME_BYTES: usize = 32;

/// Byte `n` of word `i` is letter `i` of name `n`, or zero. So a letter is compared with all at once.
static LETTERS: [u64; NAME_BYTES] = {
    let (mut letters, mut cell) = ([0; NAME_BYTES], 0);
    while cell < NAMES.len() * NAME_BYTES {
        let (name, place) = (cell / NAME_BYTES, cell % NAME_BYTES);
        if place < NAMES[name].0.len() {
            letters[place] |= (NAMES[name].0[place] as u64) << (8 * name);
        }
        cell += 1;
    }
    letters
};

/// What the name of a header's variable begins with.
const HEADER_PREFIX: Word = Word {
    bits: u64::from_le_bytes(*b"HTTP_\0\0\0"),
    length: 5,
};
/// Ends a value, for the readers that HTTP/1 shares.
const END: u8 = b'\n';

/// What `REMOTE_ADDR` has named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Remote {
    #[default]
    Nobody = 0,
    /// A listed one, so its header names the client.
    Proxy,
    Client,
}

#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub(super) struct Variables {
    present: Variable,
    is_no_tenant_header: bool,
    remote: Remote,
    has_method: bool,
    is_classified: bool,
}

impl Scan {
    #[inline(always)]
    pub(super) fn begin_variables(&mut self) {
        self.head = Head::default();
        self.path.forget();
        self.reader.enter(State::Head);
        (self.reader.count, self.reader.code) = (self.reader.count.wrapping_add(1), 0);
        self.found.begun += 1;
    }

    #[inline(always)]
    pub(super) fn begin_variable(&mut self) {
        self.reader.enter(State::Head);
        let variables = &mut self.head.variables;
        (variables.present, variables.is_no_tenant_header) = (Variable::Other, false);
    }

    /// The reader's `recent` has a byte for each of [`NAMES`], which stays zero while that matches.
    #[inline(always)]
    pub(super) fn read_variable_name(&mut self, source: &impl Source, byte: u8) {
        self.compare_letter(source, if byte == 0 { u8::MAX } else { byte });
    }

    /// Zero is the name's end.
    #[inline(always)]
    fn compare_letter(&mut self, source: &impl Source, letter: u8) {
        let position = u32::from(self.reader.position);
        self.reader.position = self.reader.position.saturating_add(1);
        let letters = LETTERS[masked(position.min(NAME_BYTES as u32 - 1), NAME_BYTES)];
        self.reader.recent |= letters ^ Word::repeat(letter).bits;

        let in_header = position.wrapping_sub(HEADER_PREFIX.length);
        let expected = if position < HEADER_PREFIX.length {
            HEADER_PREFIX.byte(position)
        } else if in_header < MAX_HEADER_NAME_BYTES as u32 {
            match source.rules().tenant_header[masked(in_header, MAX_HEADER_NAME_BYTES)] {
                b'-' => b'_',
                other => other.to_ascii_uppercase(),
            }
        } else {
            0
        };
        self.head.variables.is_no_tenant_header |= expected != letter;
    }

    #[inline(always)]
    pub(super) fn end_variable_name(&mut self, source: &impl Source) {
        self.compare_letter(source, 0);
        let (rules, variables) = (source.rules(), &mut self.head.variables);
        let mut found = Variable::Other;
        for (index, (_, variable)) in (0..).zip(NAMES) {
            if Word::new(self.reader.recent, Word::BYTES).byte(index) == 0 {
                found = variable;
            }
        }
        // Only a web server speaks these protocols. But under `auto` anybody may pretend to.
        let is_believed = self.believes_forwarded || self.declared != Declared::Auto;
        let may_forward = is_believed && variables.remote != Remote::Client;
        variables.present = match found {
            _ if !variables.is_no_tenant_header && rules.tenant_header[0] != 0 => Variable::Tenant,
            Variable::RemoteAddress if !is_believed => Variable::Other,
            Variable::ForwardedFor if !may_forward || rules.uses_forwarded != 0 => Variable::Other,
            Variable::Forwarded if !may_forward || rules.uses_forwarded == 0 => Variable::Other,
            Variable::Accept if self.head.accept.is_known() => Variable::Other,
            _ => found,
        };
        match variables.present {
            Variable::Method => self.reader.code = 0,
            Variable::ContentLength => self.reader.remaining = 0,
            Variable::Accept => self.head.accept.begin_value(),
            _ => {}
        }
        self.reader.enter(State::Head);
    }

    /// If not, the rest of it may be skipped.
    #[inline(always)]
    pub(super) fn wants_value(&self) -> bool {
        self.head.variables.present != Variable::Other
    }

    /// `CONTENT_LENGTH` is left in the reader's `remaining`.
    #[inline(always)]
    pub(super) fn read_variable_value(&mut self, source: &impl Source, byte: u8) {
        let (reader, head) = (&mut self.reader, &mut self.head);
        let is_first = core::mem::replace(&mut reader.position, 1) == 0;
        match (head.variables.present, byte) {
            (Variable::Method, _) => {
                reader.code = method_step(reader.code, byte.to_ascii_uppercase());
            }
            (Variable::Uri, b'/') if is_first => self.path.begin(),
            (Variable::Uri, _) if is_first => head.variables.present = Variable::Other,
            (Variable::Uri, b'?' | b'#') => {
                self.path.end();
                head.variables.present = Variable::Other;
            }
            (Variable::Uri, _) => self.path.push(byte),
            (Variable::RemoteAddress, _) => head.address.push(byte),
            (Variable::ContentLength, b'0'..=b'9') if reader.remaining >> 56 == 0 => {
                reader.remaining = reader.remaining * 10 + u64::from(byte - b'0');
            }
            _ => self.read_header_value(source, byte),
        }
    }

    #[inline(always)]
    fn read_header_value(&mut self, source: &impl Source, byte: u8) {
        let head = &mut self.head;
        match head.variables.present {
            Variable::Tenant => head.read_credential(source, byte),
            Variable::Accept if !head.accept.is_known() => {
                head.accept.read_byte(byte.to_ascii_lowercase());
            }
            Variable::ForwardedFor | Variable::Forwarded => {
                head.read_forwarded(source, &mut self.reader.recent, byte);
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn end_variable(&mut self, source: &impl Source) {
        match self.head.variables.present {
            Variable::Method => self.head.variables.has_method = true,
            Variable::Uri => self.path.end(),
            Variable::RemoteAddress => {
                self.head.variables.remote = if self.head.end_entry(source) {
                    Remote::Proxy
                } else {
                    Remote::Client
                };
            }
            _ => self.read_header_value(source, END),
        }
        self.begin_variable();
    }

    #[inline(always)]
    pub(super) fn end_variables(&mut self) {
        self.events.heads += 1;
        // With no remote address, nobody vouches for a header.
        self.head.is_forwarded &= self.head.variables.remote != Remote::Nobody;
    }

    /// Turns a client's batch into events.
    #[inline(always)]
    pub(super) fn finish_variables(&mut self, is_complete: bool) {
        let (head, events) = (&mut self.head, &mut self.events);
        if self.found.begun != 0 || head.is_pending {
            let bytes = u32::from(head.bytes) + self.at.wrapping_sub(self.start);
            let is_readable = self.reader.state != State::Lost || events.heads != 0;
            head.is_pending = is_readable && events.heads == 0 && bytes < MAX_PENDING_BYTES;
            head.bytes = bytes as u16;
            // A path is kept only for one batch.
            let is_routable = head.variables.has_method && self.path.readable_length().is_some();
            if !head.variables.is_classified && (is_routable || !head.is_pending) {
                if !is_routable {
                    self.path.forget();
                }
                (head.variables.is_classified, self.found.wants_class) = (true, true);
            }
            events.begun = u32::from(is_readable && !head.is_pending);
        }
        if !head.is_pending {
            head.accept.settle();
        }
        (events.is_bodiless, events.has_head) = (self.reader.code == HEAD, true);
        events.emit_if(events.begun != 0, Event::Begin);
        events.emit_if(events.heads != 0, Event::Head);
        events.emit(Event::More);
        events.emit_if(is_complete, Event::Complete);
    }
}
