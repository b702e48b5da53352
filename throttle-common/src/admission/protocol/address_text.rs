//! Parses an address, perhaps with a port, as its bytes arrive.

use bytemuck::Zeroable;

use super::word::hex_digit;
use crate::{address::Address, masked};

const GROUPS: u8 = 8;

#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub(super) struct AddressText {
    /// The groups before `::`, in place; after [`Self::finish`], all of them.
    address: Address,
    /// The groups after `::`, shifted in from the right.
    tail: [u64; 2],
    /// The finished parts of a dotted quad.
    quad: u32,
    /// The present run of digits, read in both bases.
    hex: u16,
    decimal: u16,
    digits: u8,
    groups: u8,
    dots: u8,
    colons_in_a_row: u8,
    is_past_gap: bool,
    /// Only a port follows.
    is_closed: bool,
    is_invalid: bool,
}

impl AddressText {
    #[inline(never)]
    pub fn push(&mut self, byte: u8) {
        match byte {
            _ if self.is_closed => {}
            ..=b' ' | b'[' => {}
            b']' => self.is_closed = true,
            b':' if self.dots != 0 => self.is_closed = true,
            b':' => {
                if self.digits != 0 {
                    self.add_group(self.hex);
                }
                self.colons_in_a_row += 1;
                if self.colons_in_a_row > 1 {
                    self.is_invalid |= self.is_past_gap;
                    (self.is_past_gap, self.colons_in_a_row) = (true, 1);
                }
            }
            b'.' => self.add_octet(),
            _ => match hex_digit(byte) {
                Some(digit) if self.digits < 4 => {
                    self.hex = self.hex << 4 | u16::from(digit);
                    // A letter puts the run beyond every octet.
                    let decimal = if digit < 10 { digit.into() } else { 256 };
                    self.decimal = (self.decimal * 10 + decimal).min(256);
                    (self.digits, self.colons_in_a_row) = (self.digits + 1, 0);
                }
                _ => self.is_invalid = true,
            },
        }
    }

    #[inline(never)]
    pub fn finish(&mut self) -> Option<&Address> {
        if self.dots != 0 {
            self.add_octet();
            self.is_invalid |= self.dots != 4;
            if self.groups == 0 && !self.is_past_gap {
                self.is_past_gap = true;
                self.add_group(0xffff);
            }
            self.add_group((self.quad >> 16) as u16);
            self.add_group(self.quad as u16);
        } else if self.digits != 0 {
            self.add_group(self.hex);
        }
        self.address.words[0] |= self.tail[0].to_be();
        self.address.words[1] |= self.tail[1].to_be();
        let is_whole = self.is_past_gap || self.groups == GROUPS;
        (is_whole && !self.is_invalid).then_some(&self.address)
    }

    #[inline(always)]
    fn add_octet(&mut self) {
        self.is_invalid |= self.digits == 0 || self.decimal > 255 || self.dots > 3;
        self.quad = self.quad << 8 | u32::from(self.decimal);
        self.dots = self.dots.saturating_add(1);
        (self.hex, self.decimal, self.digits) = (0, 0, 0);
    }

    #[inline(always)]
    fn add_group(&mut self, group: u16) {
        if self.groups >= GROUPS {
            self.is_invalid = true;
        } else if self.is_past_gap {
            self.tail = [
                self.tail[0] << 16 | self.tail[1] >> 48,
                self.tail[1] << 16 | u64::from(group),
            ];
        } else {
            let groups: &mut [u16; 8] = bytemuck::cast_mut(&mut self.address.words);
            groups[masked(self.groups.into(), 8)] = group.to_be();
        }
        self.groups = self.groups.saturating_add(1);
        (self.hex, self.decimal, self.digits) = (0, 0, 0);
    }
}
