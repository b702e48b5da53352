//! Reads a header block (RFC 7541) a byte at a time. Values that do not matter are skipped.

use bytemuck::Zeroable;

use super::fields::{Entry, Field, Status, Table, Text, index};
use super::huffman::Decoder;
use crate::admission::layout::rules::{MAX_HEADER_NAME_BYTES, ServiceRules};
use crate::masked;

/// Follows the last letter of a string. No valid field holds it.
pub const END: u8 = b'\n';

/// Of the field that is being read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Part {
    #[default]
    Start = 0,
    /// The index of a whole field, or of a name.
    FieldIndex,
    NameIndex,
    TableSize,
    NameLength,
    ValueLength,
    Name,
    Value,
    /// The block made no sense.
    Broken,
}

/// The size of the sender's dynamic table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Size {
    #[default]
    Unstated = 0,
    Zero,
    More,
}

/// What a block is read with.
pub struct Context<'a> {
    pub rules: &'a ServiceRules,
    /// The server's.
    pub table: &'a mut Table,
    pub is_request: bool,
    /// No earlier block of the sender is still to be read.
    pub is_in_order: bool,
}

#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Block {
    decoder: Decoder,
    pub text: Text,
    /// The integer that is being read, and then the bytes left of a string.
    number: u32,
    /// Of the integer's next seven bits, plus 1; 0 between integers.
    shift: u8,
    part: Part,
    pub field: Field,
    is_huffman: bool,
    /// Of the latest field.
    pub is_inserted: bool,
    may_be_tenant_header: bool,

    /// Of the latest size update in it.
    pub size: Size,
    /// A field has begun, after which no size update may come.
    pub has_fields: bool,
    pub has_insertions: bool,
    /// It refers to the dynamic table of a client, which is not kept.
    pub is_partial: bool,
    /// gRPC's if it has one, and else HTTP's.
    pub status: Status,
    pub has_grpc_status: bool,
    /// Its first field is one byte, and says that.
    pub begins_with_success: bool,
}

impl Block {
    #[inline(always)]
    pub fn is_interim(&self) -> bool {
        self.status == Status::Interim
    }

    /// Whether the next byte is the first of a field, or of a size update.
    #[inline(always)]
    pub fn is_between_fields(&self) -> bool {
        self.part == Part::Start
    }

    /// The next letter of a string, if that takes no further byte.
    #[inline(always)]
    pub fn next_letter(&mut self) -> Option<u8> {
        if !matches!(self.part, Part::Name | Part::Value) {
            return None;
        }
        match self.decoder.take() {
            None if self.number == 0 => Some(END),
            letter => letter,
        }
    }

    /// Passes over up to `available` bytes that need not be read, and returns how many.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        if self.part == Part::Broken {
            return available;
        }
        if self.part != Part::Value || !matches!(self.field, Field::Other | Field::Date) {
            return 0;
        }
        let length = available.min(self.number);
        self.number -= length;
        length
    }

    /// Only once [`Self::next_letter`] has none. Gives the byte back if it is a letter.
    #[inline(always)]
    pub fn read(&mut self, context: &mut Context, byte: u8) -> Option<u8> {
        if matches!(self.part, Part::Name | Part::Value) {
            self.number = self.number.wrapping_sub(1);
            if !self.is_huffman {
                // A line feed makes its message malformed, but does not end the string.
                return Some(if byte == END { 0 } else { byte });
            }
            self.decoder.push(byte);
        } else if self.read_number(byte) {
            self.end_number(context);
        }
        None
    }

    /// True if the letter is of a value, whose [`Self::field`] and [`Self::text`] are then current.
    #[inline(always)]
    pub fn take_letter(&mut self, context: &mut Context, letter: u8) -> bool {
        if self.part == Part::Name {
            self.read_name(context, letter);
            return false;
        }
        if letter == END {
            let (field, status) = (self.field, self.field.status(&self.text));
            self.end_field(context, Entry { field, status });
        } else {
            self.text.push(letter);
        }
        true
    }

    /// The block's last byte has been read.
    #[inline(always)]
    pub fn end(&mut self, table: &mut Table, is_request: bool) {
        if self.part != Part::Start {
            (self.size, self.has_insertions, self.is_partial) = (Size::More, true, true);
            if !is_request {
                table.forget();
            }
        }
    }

    /// True once the integer is whole.
    #[inline(always)]
    fn read_number(&mut self, byte: u8) -> bool {
        /// No index, size or length comes near 2 to this power.
        const MAX_BITS: u8 = 28;
        if self.shift != 0 {
            let bits = u32::from(byte & 0x7f).wrapping_shl(u32::from(self.shift) - 1);
            self.number = self.number.wrapping_add(bits);
            self.shift = self.shift.wrapping_add(7);
            if byte >= 0x80 && self.shift > MAX_BITS {
                self.part = Part::Broken;
            }
            return byte < 0x80;
        }
        let mut prefix = 0x7f;
        if self.part == Part::Start {
            self.is_inserted = byte & 0xc0 == 0x40;
            (self.part, prefix) = match byte {
                0x80.. => (Part::FieldIndex, 0x7f),
                0x40.. => (Part::NameIndex, 0x3f),
                0x20.. => (Part::TableSize, 0x1f),
                _ => (Part::NameIndex, 0x0f),
            };
        }
        (self.number, self.shift) = ((byte & prefix).into(), 1);
        self.is_huffman = byte >= 0x80;
        byte & prefix != prefix
    }

    #[inline(always)]
    fn end_number(&mut self, context: &mut Context) {
        (self.shift, self.text, self.decoder) = (0, Text::default(), Decoder::default());
        match self.part {
            Part::NameLength => (self.part, self.may_be_tenant_header) = (Part::Name, true),
            Part::ValueLength => self.part = Part::Value,
            Part::TableSize if self.has_fields => self.part = Part::Broken,
            Part::TableSize if self.number == 0 => {
                (self.part, self.size) = (Part::Start, Size::Zero);
            }
            Part::TableSize => (self.part, self.size) = (Part::Start, Size::More),
            _ => self.look_up(context),
        }
    }

    #[inline(always)]
    fn look_up(&mut self, context: &mut Context) {
        let index = core::mem::take(&mut self.number);
        if !core::mem::replace(&mut self.has_fields, true) && self.part == Part::FieldIndex {
            self.begins_with_success = (index::STATUS_200..index::STATUS_400).contains(&index);
        }
        if index == 0 {
            return self.part = match self.part {
                Part::NameIndex => Part::NameLength,
                _ => Part::Broken,
            };
        }
        let mut entry = Entry::default();
        if context.is_request {
            entry.field = Field::of_request_index(index, context.rules);
            self.is_partial |= index >= index::FIRST_DYNAMIC;
        } else if context.is_in_order || index < index::FIRST_DYNAMIC {
            entry = context.table.get(index);
        }
        self.field = entry.field;
        if self.part == Part::NameIndex {
            return self.part = Part::ValueLength;
        }
        // The few values of the static table that matter are read as if they had been sent.
        self.decoder = match index {
            index::GET => const { Decoder::holding(b"GET") },
            index::POST => const { Decoder::holding(b"POST") },
            index::ROOT => const { Decoder::holding(b"/") },
            index::INDEX_HTML => const { Decoder::holding(b"/index.html") },
            _ => return self.end_field(context, entry),
        };
        self.part = Part::Value;
    }

    #[inline(always)]
    fn read_name(&mut self, context: &Context, letter: u8) {
        let (rules, position) = (context.rules, self.text.length);
        let expected = match position as usize {
            MAX_HEADER_NAME_BYTES.. => 0,
            _ => rules.tenant_header[masked(position, MAX_HEADER_NAME_BYTES)],
        };
        if letter != END {
            self.may_be_tenant_header &= letter == expected && letter != 0;
            return self.text.push(letter);
        }
        self.field = if !context.is_request {
            Field::of_response_name(&self.text)
        } else if self.may_be_tenant_header && expected == 0 && position != 0 {
            Field::Tenant
        } else {
            Field::of_request_name(&self.text, rules)
        };
        self.part = Part::ValueLength;
    }

    #[inline(always)]
    fn end_field(&mut self, context: &mut Context, entry: Entry) {
        self.part = Part::Start;
        self.has_insertions |= self.is_inserted;
        if matches!(entry.field, Field::Status | Field::GrpcStatus) && self.status != Status::Failed
        {
            self.status = entry.status;
        }
        self.has_grpc_status |= entry.field == Field::GrpcStatus;
        if self.is_inserted && !context.is_request && context.is_in_order {
            context.table.insert(entry);
        }
    }
}
