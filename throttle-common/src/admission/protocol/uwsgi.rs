//! The uwsgi protocol: a block of variables and then the body. The answer is one of HTTP/1.

use bytemuck::Zeroable;

use super::http1::Http1;
use super::word::Word;
use super::{Conversation, Declared, Progress, Protocol, RefusalKind, Scan, Source, Speaks};

/// A modifier, the size of the block in two bytes, and a second modifier.
const HEADER_BYTES: u8 = 4;
/// Bit `n` is set if the first modifier `n` is that of a web request: WSGI, PSGI, Lua, Rack, the JVM,
/// CGI, Go, PHP and Mono.
const WEB_MODIFIERS: u32 =
    1 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 11 | 1 << 14 | 1 << 15;

/// What the next byte is. A size has its low byte first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Part {
    #[default]
    Header = 0,
    NameSize,
    NameSizeHigh,
    Name,
    ValueSize,
    ValueSizeHigh,
    Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    /// What is left of it, and of its present name or value.
    bytes: u16,
    text: u16,
    part: Part,
}

impl Progress for Block {
    #[inline(always)]
    fn end_message(&mut self) {
        self.part = Part::Header;
    }
}

pub(super) struct Uwsgi;

impl Protocol for Uwsgi {
    type Progress = Block;

    /// The header says little, so the first name must look like a variable's too.
    #[inline(always)]
    fn opens(start: Word, declared: Declared) -> bool {
        let is_web =
            u32::from(start.byte(0)) < u32::BITS && WEB_MODIFIERS >> start.byte(0) & 1 != 0;
        let (block, name) = ((start.bits >> 8) as u16, (start.bits >> 32) as u16);
        let has_name = start.byte(3) == 0
            && (1..block.min(u8::MAX.into())).contains(&name)
            && start.byte(6).is_ascii_uppercase()
            && start.byte(7).is_ascii_uppercase();
        has_name && is_web || declared == Declared::Uwsgi && (has_name || is_web)
    }

    #[inline(always)]
    fn answers_in() -> Option<Speaks> {
        Some(Speaks::Http1)
    }

    /// A reader that is lost stays so: web servers make a connection for each request.
    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        scan.path.forget();
    }

    /// Skips the values that do not matter, up to their last byte.
    #[inline(always)]
    fn read_word(scan: &mut Scan, _source: &impl Source) -> u32 {
        let (available, is_wanted) = (scan.remaining(), scan.wants_value());
        let block = &mut scan.reader.own.uwsgi;
        if block.part != Part::Value || is_wanted {
            return 0;
        }
        let length = available.min(block.text.min(block.bytes).saturating_sub(1).into()) as u16;
        (block.bytes, block.text) = (block.bytes - length, block.text - length);
        length.into()
    }

    #[inline(always)]
    fn read(scan: &mut Scan, source: &impl Source, byte: u8) {
        if scan.reader.own.uwsgi.part == Part::Header {
            return read_header(scan, byte);
        }
        read_block(scan, source, byte);
        let block = &scan.reader.own.uwsgi;
        if block.bytes != 0 {
            return;
        }
        if block.part != Part::NameSize {
            return scan.reader.lose();
        }
        scan.end_variables();
        scan.reader.note_method();
        scan.reader.expect_body();
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, _source: &impl Source) {
        scan.finish_variables(!scan.reader.is_inside_message());
    }

    #[inline(always)]
    fn refusal_kind(conversation: &Conversation, scan: &Scan) -> RefusalKind {
        Http1::refusal_kind(conversation, scan)
    }
}

#[inline(always)]
fn read_header(scan: &mut Scan, byte: u8) {
    let reader = &mut scan.reader;
    reader.remember(byte);
    reader.position += 1;
    if reader.position < HEADER_BYTES {
        return;
    }
    let bytes = ((reader.recent >> 8) as u16).swap_bytes();
    // What comes before an answer is more of a body whose length was not stated.
    if bytes == 0 || reader.count != scan.peer.count {
        return reader.lose();
    }
    (reader.own.uwsgi.bytes, reader.own.uwsgi.part) = (bytes, Part::NameSize);
    reader.is_counted = true;
    scan.begin_variables();
}

#[inline(always)]
fn read_block(scan: &mut Scan, source: &impl Source, byte: u8) {
    let block = &mut scan.reader.own.uwsgi;
    block.bytes = block.bytes.wrapping_sub(1);
    let high = block.text | u16::from(byte) << 8;
    let part = block.part;
    (block.part, block.text) = match part {
        Part::Header | Part::NameSize => (Part::NameSizeHigh, byte.into()),
        Part::NameSizeHigh => (Part::Name, high),
        Part::ValueSize => (Part::ValueSizeHigh, byte.into()),
        Part::ValueSizeHigh => (Part::Value, high),
        Part::Name | Part::Value => (part, block.text.wrapping_sub(1)),
    };
    match part {
        Part::Name => scan.read_variable_name(source, byte),
        Part::Value => scan.read_variable_value(source, byte),
        _ => {}
    }
    let block = &mut scan.reader.own.uwsgi;
    match (block.part, block.text) {
        (Part::Name, 0) => {
            block.part = Part::ValueSize;
            scan.end_variable_name(source);
        }
        (Part::Value, 0) => {
            block.part = Part::NameSize;
            scan.end_variable(source);
        }
        _ => {}
    }
}
