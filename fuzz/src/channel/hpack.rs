//! HPACK for the model's peers. The decoder is strict, and its table never has to evict.

use throttle_common::admission::protocol::http2::huffman::{Decoder, code_of};

pub type Fields = Vec<(String, String)>;

const FIRST_DYNAMIC: usize = 62;
/// As much of the static table as the peers and the kernel use.
const STATIC: [(usize, &str, &str); 12] = [
    (1, ":authority", ""),
    (2, ":method", "GET"),
    (3, ":method", "POST"),
    (4, ":path", "/"),
    (6, ":scheme", "http"),
    (8, ":status", "200"),
    (14, ":status", "500"),
    (15, "accept-charset", ""),
    (23, "authorization", ""),
    (31, "content-type", ""),
    (33, "date", ""),
    (53, "retry-after", ""),
];

pub fn fields(pairs: &[(&str, &str)]) -> Fields {
    let owned = pairs.iter().map(|it| (it.0.to_owned(), it.1.to_owned()));
    owned.collect()
}

#[derive(Default)]
pub struct Table {
    /// Newest first.
    dynamic: Fields,
    is_off: bool,
}

impl Table {
    fn entries(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let dynamic = (FIRST_DYNAMIC..).zip(&self.dynamic);
        let fixed = STATIC
            .iter()
            .map(|&(index, name, value)| (index, name, value));
        fixed.chain(dynamic.map(|(index, it)| (index, &*it.0, &*it.1)))
    }

    fn insert(&mut self, field: &(String, String)) {
        if !self.is_off {
            self.dynamic.insert(0, field.clone());
        }
    }

    fn resize(&mut self, size: usize) {
        self.is_off = size == 0;
        if self.is_off {
            self.dynamic.clear();
        }
    }

    pub fn decode(&mut self, mut block: &[u8]) -> Fields {
        let mut fields = Fields::new();
        while let Some(&first) = block.first() {
            let prefix = match first {
                0x80.. => 0x7f,
                0x40.. => 0x3f,
                0x20.. => 0x1f,
                _ => 0x0f,
            };
            let index = take_number(&mut block, prefix);
            if prefix == 0x1f {
                assert!(fields.is_empty(), "a size update follows a field");
                self.resize(index);
                continue;
            }
            let mut field = if index == 0 {
                (take_string(&mut block), String::new())
            } else {
                let entry = self.entries().find(|it| it.0 == index);
                let (_, name, value) = entry.expect("an index names no entry");
                (name.to_owned(), value.to_owned())
            };
            if prefix != 0x7f {
                field.1 = take_string(&mut block);
            }
            if prefix == 0x3f {
                self.insert(&field);
            }
            fields.push(field);
        }
        fields
    }
}

#[derive(Default)]
pub struct Encoder {
    table: Table,
    new_size: Option<usize>,
    pub uses_huffman: bool,
    /// Like gRPC's C core, it marks fields for a table that has no room, and spells their names.
    pub is_eager: bool,
}

impl Encoder {
    pub fn resize(&mut self, size: usize) {
        self.new_size = Some(size);
    }

    pub fn encode(&mut self, fields: &Fields) -> Vec<u8> {
        let mut block = Vec::new();
        if let Some(size) = self.new_size.take() {
            put_number(&mut block, 0x20, 0x1f, size);
            self.table.resize(size);
        }
        for field @ (name, value) in fields {
            let mut named = self.table.entries().filter(|it| it.1 == name).peekable();
            let name_index = named.peek().filter(|_| !self.is_eager).map_or(0, |it| it.0);
            let whole = named.find(|it| it.2 == value).map(|it| it.0);
            drop(named);
            if let Some(index) = whole {
                put_number(&mut block, 0x80, 0x7f, index);
                continue;
            }
            if value.len() < 40 && (self.is_eager || !self.table.is_off) {
                put_number(&mut block, 0x40, 0x3f, name_index);
                self.table.insert(field);
            } else {
                put_number(&mut block, 0, 0x0f, name_index);
            }
            if name_index == 0 {
                self.put_string(&mut block, name);
            }
            self.put_string(&mut block, value);
        }
        block
    }

    fn put_string(&self, block: &mut Vec<u8>, text: &str) {
        if !self.uses_huffman {
            put_number(block, 0, 0x7f, text.len());
            return block.extend(text.bytes());
        }
        let codes = text.bytes().map(|it| code_of(it).expect("it is ASCII"));
        let bits: Vec<u8> = codes
            .flat_map(|(code, length)| (0..length).rev().map(move |bit| (code >> bit & 1) as u8))
            .collect();
        let byte = |bits: &[u8]| (0..8).fold(0, |byte, at| byte << 1 | bits.get(at).unwrap_or(&1));
        put_number(block, 0x80, 0x7f, bits.len().div_ceil(8));
        block.extend(bits.chunks(8).map(byte));
    }
}

fn put_number(block: &mut Vec<u8>, marks: u8, prefix: usize, number: usize) {
    block.push(marks | number.min(prefix) as u8);
    if let Some(mut rest) = number.checked_sub(prefix) {
        while rest >= 0x80 {
            block.push(0x80 | rest as u8);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
}

fn take_number(block: &mut &[u8], prefix: usize) -> usize {
    let mut take = || usize::from(*block.split_off_first().expect("a number is cut short"));
    let mut number = take() & prefix;
    let (mut shift, mut goes_on) = (0, number == prefix);
    while goes_on {
        let byte = take();
        number += (byte & 0x7f) << shift;
        (shift, goes_on) = (shift + 7, byte >= 0x80);
    }
    number
}

fn take_string(block: &mut &[u8]) -> String {
    let is_huffman = block[0] >= 0x80;
    let length = take_number(block, 0x7f);
    let bytes = block.split_off(..length).expect("a string is cut short");
    let (mut decoder, mut text) = (Decoder::default(), Vec::new());
    for &byte in bytes {
        if is_huffman {
            decoder.push(byte);
            text.extend(std::iter::from_fn(|| decoder.take()));
        } else {
            text.push(byte);
        }
    }
    assert!(text.iter().all(|it| (b' '..=b'~').contains(it)));
    String::from_utf8_lossy(&text).into_owned()
}
