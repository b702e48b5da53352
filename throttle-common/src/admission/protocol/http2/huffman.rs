//! The Huffman code of HPACK (RFC 7541, appendix B). It is canonical, so the order of the symbols
//! and the lengths of their codes define it.

use bytemuck::Zeroable;

use crate::masked;

/// The symbols with codes of up to 15 bits, by length: all of printable ASCII but the backslash.
const SYMBOLS: [(u32, &[u8]); 10] = [
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\0$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
];

/// The lengths of the other codes, which all begin with 15 ones, and how many have each.
const RARE: [(u32, u32); 11] = [
    (19, 3),
    (20, 8),
    (21, 13),
    (22, 26),
    (23, 29),
    (24, 12),
    (25, 4),
    (26, 15),
    (27, 19),
    (28, 29),
    (30, 4),
];
/// Stands for every control character and every byte beyond ASCII.
const UNUSUAL: u8 = 0xff;

/// A symbol and the length of its code: by the code's first 8 bits and, in the second half, by the
/// 8 that follow 7 ones. The last entry is empty.
static LOOKUP: [[u8; 2]; 512] = {
    let mut table = [[0; 2]; 512];
    let mut symbol = 0;
    while symbol < 128 {
        if let Some((code, length)) = code_of(symbol) {
            let (first, spare_bits) = match length {
                ..=8 => (code << (8 - length), 8 - length),
                _ => (256 + ((code << (15 - length)) & 0xff), 15 - length),
            };
            let mut index = first;
            while index < first + (1 << spare_bits) {
                table[index as usize] = [symbol, length as u8];
                index += 1;
            }
        }
        symbol += 1;
    }
    table
};

/// The code and its length, for printable ASCII.
pub const fn code_of(symbol: u8) -> Option<(u32, u32)> {
    let (mut code, mut last_length, mut row) = (0, 5, 0);
    while row < SYMBOLS.len() {
        let (length, symbols) = SYMBOLS[row];
        code <<= length - last_length;
        let mut column = 0;
        while column < symbols.len() {
            if symbols[column] == symbol {
                return Some((code, length));
            }
            (code, column) = (code + 1, column + 1);
        }
        (last_length, row) = (length, row + 1);
    }
    None
}

/// The bits that have come and are not yet a symbol.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Decoder {
    /// From the top.
    bits: u64,
    count: u32,
}

impl Decoder {
    /// One that will give `text`, whose codes fit in 64 bits.
    pub const fn holding(mut text: &[u8]) -> Self {
        let (mut bits, mut count) = (0, 0);
        while let [symbol, rest @ ..] = text {
            let (code, length) = code_of(*symbol).unwrap();
            count += length;
            bits |= (code as u64) << (u64::BITS - count);
            text = rest;
        }
        Self { bits, count }
    }

    /// Only once [`Self::take`] has given all that it can.
    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.bits |= (u64::from(byte) << 56).wrapping_shr(self.count);
        self.count = self.count.wrapping_add(8);
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<u8> {
        let index = match (self.bits >> 56) as u32 {
            first @ ..0xfe => first,
            _ => 256 + ((self.bits >> 49) as u32 & 0xff),
        };
        let (symbol, length) = match LOOKUP[masked(index, LOOKUP.len())] {
            [_, 0] => rare((self.bits >> 34) as u32 & 0x7fff),
            [symbol, length] => (symbol, length.into()),
        };
        self.count = self.count.checked_sub(length)?;
        self.bits = self.bits.wrapping_shl(length);
        Some(symbol)
    }
}

/// By the 15 bits after the ones.
#[inline(always)]
fn rare(bits: u32) -> (u8, u32) {
    const BACKSLASH_END: u32 = 1 << (30 - 19);
    let (mut end, mut found) = (0, 0);
    for (length, codes) in RARE {
        found = length;
        end += codes << (30 - length);
        if bits < end {
            break;
        }
    }
    (if bits < BACKSLASH_END { b'\\' } else { UNUSUAL }, found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(hex: &str) -> Vec<u8> {
        let (mut decoder, mut text) = (Decoder::default(), Vec::new());
        for at in (0..hex.len()).step_by(2) {
            decoder.push(u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
            text.extend(core::iter::from_fn(|| decoder.take()));
        }
        text
    }

    #[test]
    fn the_examples_of_the_rfc_decode() {
        assert_eq!(decode("f1e3c2e5f23a6ba0ab90f4ff"), b"www.example.com");
        assert_eq!(
            decode("d07abe941054d444a8200595040b8166e082a62d1bff"),
            b"Mon, 21 Oct 2013 20:13:21 GMT"
        );
        assert_eq!(
            decode(
                "94e7821dd7f2e6c7b335dfdfcd5b3960d5af27087f3672c1ab270fb5291f9587316065c003ed4ee5b1063d5007"
            ),
            b"foo=ASDJKHQKBZXOQWEOPIUAXQWEOIU; max-age=3600; version=1"
        );
    }

    #[test]
    fn a_rare_symbol_does_not_hide_those_after_it() {
        // A backslash has 19 bits, byte 128 has 20 and a line feed 30.
        assert_eq!(decode("fffe03"), b"\\a");
        assert_eq!(decode("fffe61ff"), [UNUSUAL, b'a']);
        assert_eq!(decode("fffffff07f"), [UNUSUAL, b'a']);
    }

    #[test]
    fn the_codes_leave_no_gap() {
        let common = SYMBOLS.map(|(length, symbols)| (length, symbols.len() as u32));
        let all = common.into_iter().chain(RARE);
        let room: u32 = all.map(|(length, codes)| codes << (30 - length)).sum();
        assert_eq!(room, 1 << 30);
    }
}
