//! FastCGI 1.0, as web servers speak it: one request at a time on a connection.

use bytemuck::Zeroable;

use super::word::Word;
use super::{
    Conversation, Declared, Envelope, Event, Protocol, Reader, RefusalKind, Scan, Source, State,
};

pub const VERSION: u8 = 1;
pub const HEADER_BYTES: u8 = 8;
/// Of the records that begin and end a request.
pub const BODY_BYTES: u8 = 8;

/// The types of records.
pub const BEGIN_REQUEST: u8 = 1;
pub const END_REQUEST: u8 = 3;
pub const PARAMS: u8 = 4;
pub const STDIN: u8 = 5;
pub const STDOUT: u8 = 6;
const STDERR: u8 = 7;
const GET_VALUES: u8 = 9;
const UNKNOWN_TYPE: u8 = 11;

/// In the first byte of a length, it says that three more follow.
const IS_LONG: u8 = 0x80;
const STATUS: Word = Word {
    bits: u64::from_le_bytes(*b"Status: "),
    length: Word::BYTES,
};
const STATUS_DIGITS: u32 = 3;

/// Of a request's parameters, which may be cut into records anywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Part {
    #[default]
    Outside = 0,
    NameLength,
    ValueLength,
    Name,
    Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Records {
    /// What is left of a parameter's name and of its value.
    name: u32,
    value: u32,
    /// Of the latest request, and of the present record.
    request_id: u16,
    id: u16,
    /// What is left of the record, unless it is skipped as a payload.
    content: u16,
    padding: u8,
    kind: u8,
    /// Read so far; [`HEADER_BYTES`] while the rest of the record is.
    header_bytes: u8,
    part: Part,
    /// Still due of a long length.
    length_bytes: u8,
    /// More of the request, or of the response, is to come.
    is_open: bool,
}

impl super::Progress for Records {}

pub(super) struct FastCgi;

impl Protocol for FastCgi {
    type Progress = Records;

    #[inline(always)]
    fn opens(start: Word, declared: Declared) -> bool {
        let begins =
            start.byte(1) == BEGIN_REQUEST && (start.byte(4), start.byte(5)) == (0, BODY_BYTES);
        let asks = start.byte(1) == GET_VALUES && (start.byte(2), start.byte(3)) == (0, 0);
        start.byte(0) == VERSION && (begins || asks || declared == Declared::FastCgi)
    }

    #[inline(always)]
    fn resumes(scan: &Scan) -> bool {
        let start = scan.next_word();
        start.byte(0) == VERSION && matches!(start.byte(1), STDOUT | STDERR) && start.byte(2) == 0
    }

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        let reader = &mut scan.reader;
        if reader.state == State::Lost {
            reader.guess_boundary();
            let records = &mut reader.own.fastcgi;
            (records.header_bytes, records.part) = (0, Part::Outside);
            (reader.is_late, scan.head.is_pending) = (true, false);
        }
        scan.found.was_inside_message = reader.own.fastcgi.is_open;
        scan.path.forget();
    }

    /// Skips the padding after parameters, and the values that do not matter.
    #[inline(always)]
    fn read_word(scan: &mut Scan, _source: &impl Source) -> u32 {
        let (available, is_wanted) = (scan.remaining(), scan.wants_value());
        let records = &mut scan.reader.own.fastcgi;
        if records.header_bytes != HEADER_BYTES {
            return 0;
        }
        let mut length = 0;
        if records.content == 0 {
            length = available.min(records.padding.into());
            records.padding -= length as u8;
        } else if records.part == Part::Value && !is_wanted {
            length = available.min(records.value).min(records.content.into());
            (records.content, records.value) =
                (records.content - length as u16, records.value - length);
            if records.value == 0 {
                records.part = Part::NameLength;
                scan.begin_variable();
            }
        }
        scan.reader.own.fastcgi.end_if_whole();
        length
    }

    #[inline(always)]
    fn read(scan: &mut Scan, source: &impl Source, byte: u8) {
        let records = &mut scan.reader.own.fastcgi;
        if records.header_bytes != HEADER_BYTES {
            return read_header(scan, byte);
        }
        records.content = records.content.wrapping_sub(1);
        if scan.is_from_client() {
            read_parameters(scan, source, byte);
        } else {
            read_status(scan, byte);
        }
        scan.reader.own.fastcgi.end_if_whole();
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, _source: &impl Source) {
        let is_open = scan.reader.own.fastcgi.is_open;
        if scan.is_from_client() {
            return scan.finish_variables(!is_open);
        }
        let (found, events) = (&scan.found, &mut scan.events);
        let is_responding = found.begun != 0 || found.was_inside_message;
        events.responses = found.begun;
        events.has_failed = found.has_failed();
        events.emit_if(found.begun != 0, Event::FirstByte);
        events.emit_if(is_responding, Event::Body);
        events.emit_if(is_responding && !is_open, Event::End);
    }

    #[inline(always)]
    fn is_at_end(reader: &Reader) -> bool {
        !reader.own.fastcgi.is_open
    }

    /// A client that multiplexes would lose its other requests with the connection.
    #[inline(always)]
    fn refusal_kind(
        Conversation { client, server, .. }: &Conversation,
        _scan: &Scan,
    ) -> RefusalKind {
        let is_inside_head = client.own.fastcgi.part != Part::Outside;
        let is_alone = client.count.wrapping_sub(is_inside_head.into()) == server.count;
        let records = &server.own.fastcgi;
        if is_alone && server.state == State::Idle && records.header_bytes == 0 && !records.is_open
        {
            RefusalKind::Reply
        } else {
            RefusalKind::NoReply
        }
    }

    /// One record of output, with `Status:` in place of HTTP's version; its end; and the request's.
    #[inline(always)]
    fn wrap(client: &Reader, length: u32, first_word: &mut u64, envelope: &mut Envelope) {
        let id = client.own.fastcgi.request_id;
        let header = |kind, length| u64::from_ne_bytes(record_header(kind, id, length));
        *first_word = STATUS.bits.to_le();
        envelope.before = header(STDOUT, length as u16);
        // Zeros say that the request is complete.
        envelope.after = [header(STDOUT, 0), header(END_REQUEST, BODY_BYTES.into()), 0];
        envelope.is_used = true;
    }
}

/// With no padding.
#[inline(always)]
pub fn record_header(kind: u8, request_id: u16, length: u16) -> [u8; HEADER_BYTES as usize] {
    let ([id_high, id_low], [high, low]) = (request_id.to_be_bytes(), length.to_be_bytes());
    [VERSION, kind, id_high, id_low, high, low, 0, 0]
}

impl Records {
    #[inline(always)]
    fn end_if_whole(&mut self) {
        if self.content == 0 && self.padding == 0 {
            self.header_bytes = 0;
        }
    }
}

#[inline(always)]
fn read_header(scan: &mut Scan, byte: u8) {
    let records = &mut scan.reader.own.fastcgi;
    records.header_bytes += 1;
    match (records.header_bytes, byte) {
        (1, VERSION) => {}
        (2, BEGIN_REQUEST..=UNKNOWN_TYPE) => records.kind = byte,
        (1 | 2, _) => scan.reader.lose(),
        (3 | 4, _) => records.id = records.id << 8 | u16::from(byte),
        (5 | 6, _) => records.content = records.content << 8 | u16::from(byte),
        (7, _) => records.padding = byte,
        _ => begin_record(scan),
    }
}

#[inline(always)]
fn begin_record(scan: &mut Scan) {
    let is_request = scan.is_from_client();
    let records = &mut scan.reader.own.fastcgi;
    let is_empty = records.content == 0;
    let is_parameters = records.part != Part::Outside && records.id == records.request_id;
    match (is_request, records.kind) {
        (true, BEGIN_REQUEST) => {
            (records.request_id, records.is_open) = (records.id, true);
            (records.part, records.length_bytes) = (Part::NameLength, 0);
            scan.begin_variables();
        }
        (true, PARAMS) if is_parameters && !is_empty => return,
        (true, PARAMS) if is_parameters => {
            records.part = Part::Outside;
            scan.end_variables();
        }
        (true, STDIN) if is_empty => records.is_open = false,
        (false, STDOUT) if !records.is_open && !is_empty => {
            records.is_open = true;
            scan.found.begun += 1;
            scan.reader.code = 0;
            return scan.reader.enter(State::Head);
        }
        (false, END_REQUEST) => {
            scan.found.begun += u32::from(!core::mem::take(&mut records.is_open));
            // Bytes that were missed may have ended others.
            scan.reader.count = if scan.reader.is_late {
                scan.peer.count
            } else {
                scan.reader.count.wrapping_add(1)
            };
        }
        _ => {}
    }
    skip_record(&mut scan.reader);
}

/// As a payload, so that its bytes may be missed.
#[inline(always)]
fn skip_record(reader: &mut Reader) {
    let records = &mut reader.own.fastcgi;
    reader.remaining = u64::from(records.content) + u64::from(records.padding);
    (records.content, records.padding, records.header_bytes) = (0, 0, 0);
    reader.expect_body();
}

#[inline(always)]
fn read_parameters(scan: &mut Scan, source: &impl Source, byte: u8) {
    let records = &mut scan.reader.own.fastcgi;
    match records.part {
        Part::Outside => {}
        Part::NameLength => {
            if read_length(&mut records.name, &mut records.length_bytes, byte) {
                records.part = Part::ValueLength;
            }
        }
        Part::ValueLength => {
            if read_length(&mut records.value, &mut records.length_bytes, byte) {
                records.part = if records.name == 0 {
                    Part::Value
                } else {
                    Part::Name
                };
            }
        }
        Part::Name => {
            records.name = records.name.wrapping_sub(1);
            scan.read_variable_name(source, byte);
            if scan.reader.own.fastcgi.name == 0 {
                scan.reader.own.fastcgi.part = Part::Value;
                scan.end_variable_name(source);
            }
        }
        Part::Value => {
            records.value = records.value.wrapping_sub(1);
            scan.read_variable_value(source, byte);
        }
    }
    let records = &scan.reader.own.fastcgi;
    if records.part == Part::Value && records.value == 0 {
        scan.reader.own.fastcgi.part = Part::NameLength;
        scan.end_variable(source);
    }
}

/// Reads a byte of a name's or a value's length, of which `due` more are to come. True at its last byte.
#[inline(always)]
pub fn read_length(length: &mut u32, due: &mut u8, byte: u8) -> bool {
    if *due == 0 {
        *length = (byte & !IS_LONG).into();
        *due = if byte & IS_LONG == 0 { 0 } else { 3 };
    } else {
        (*length, *due) = (*length << 8 | u32::from(byte), *due - 1);
    }
    *due == 0
}

/// PHP and Go put `Status` first. A response that has it elsewhere is taken for a success.
#[inline(always)]
fn read_status(scan: &mut Scan, byte: u8) {
    let reader = &mut scan.reader;
    let position = u32::from(reader.position);
    reader.position += 1;
    let fits = if position < STATUS.length {
        byte == STATUS.byte(position)
    } else {
        reader.code = reader.code * 10 + u32::from(byte.wrapping_sub(b'0'));
        byte.is_ascii_digit()
    };
    let is_whole = fits && position + 1 == STATUS.length + STATUS_DIGITS;
    if is_whole {
        scan.found.status = reader.code as u16;
    }
    if is_whole || !fits || reader.own.fastcgi.content == 0 {
        skip_record(reader);
    }
}
