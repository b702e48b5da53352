//! A request's path in the form that routes are matched with.

use bytemuck::Zeroable;

use super::Shape;
use crate::admission::layout::rules::{MAX_PATH_BYTES, RouteKey};
use crate::admission::protocol::word::hex_digit;
use crate::masked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Progress {
    /// It began in another segment, or servers disagree on what it names.
    Unreadable = 0,
    Reading,
    Read,
}

/// A key of the trie `ROUTES`.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct RouteQuery {
    pub prefix_bits: u32,
    pub key: RouteKey,
}

/// Escapes are decoded, repeated slashes folded and parameters (`;a=b`) left out. All of it is
/// checked for dot segments, since `/health/../export` is no health check. Only its start is kept,
/// with a zero after it if that is the whole.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Path {
    pub query: RouteQuery,
    pub shape: Shape,
    length: u32,
    progress: Progress,
    /// Digits still due after a `%`, and the value of those that came.
    escape_digits: u8,
    escape_value: u8,
    /// The length of the present segment while it is one or two dots.
    dots: u8,
    is_in_parameters: bool,
}

const NOT_DOTS: u8 = 3;

impl Path {
    /// The kept bytes' count, if the whole path was read.
    #[inline(always)]
    pub fn readable_length(&self) -> Option<u32> {
        (self.progress == Progress::Read).then_some(self.length)
    }

    #[inline(always)]
    pub(in crate::admission::protocol) fn forget(&mut self) {
        self.progress = Progress::Unreadable;
    }

    /// At the first slash.
    #[inline(always)]
    pub(in crate::admission::protocol) fn begin(&mut self) {
        self.query.key.path[0] = b'/';
        (self.length, self.progress) = (1, Progress::Reading);
        (self.escape_digits, self.dots, self.is_in_parameters) = (0, 0, false);
        self.shape.begin();
    }

    #[inline(always)]
    pub(in crate::admission::protocol) fn end(&mut self) {
        if self.progress != Progress::Reading || self.escape_digits != 0 || self.is_dot_segment() {
            return self.forget();
        }
        self.progress = Progress::Read;
        self.shape.end_segment();
        self.keep(0);
    }

    #[inline(always)]
    pub(in crate::admission::protocol) fn push(&mut self, mut byte: u8) {
        if self.escape_digits != 0 {
            let Some(digit) = hex_digit(byte) else {
                return self.forget();
            };
            self.escape_value = self.escape_value << 4 | digit;
            self.escape_digits -= 1;
            if self.escape_digits != 0 {
                return;
            }
            byte = self.escape_value;
        } else if byte == b'%' {
            self.escape_digits = 2;
            return;
        }
        match byte {
            b'\\' | 0 => return self.forget(),
            // Servlet containers read `..;x` as `..`.
            b'/' | b';' if self.is_dot_segment() => return self.forget(),
            b';' => return self.is_in_parameters = true,
            b'/' => {
                self.is_in_parameters = false;
                if core::mem::take(&mut self.dots) == 0 {
                    return;
                }
                self.shape.next_segment();
                return self.keep(byte);
            }
            _ if self.is_in_parameters => return,
            b'.' if self.dots < NOT_DOTS => self.dots += 1,
            _ => self.dots = NOT_DOTS,
        }
        self.shape.push(byte);
        self.keep(byte);
    }

    #[inline(always)]
    fn keep(&mut self, byte: u8) {
        let index = masked(self.length, MAX_PATH_BYTES.next_power_of_two());
        if let Some(place) = self.query.key.path.get_mut(index) {
            *place = byte;
            self.length += 1;
        }
    }

    #[inline(always)]
    fn is_dot_segment(&self) -> bool {
        self.dots != 0 && self.dots != NOT_DOTS
    }
}
