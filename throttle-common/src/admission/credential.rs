//! The digest by which a header's value names a tenant. The maps never hold the value itself.

use bytemuck::Zeroable;

use crate::hash::Key;

/// Digests a value as its bytes arrive. Blanks never count; nor do a host name's letter case,
/// final dot and port, or the letter case of a scheme such as `Bearer`, since servers ignore them too.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Digest {
    pub value: u64,
    /// Of the first word in lower case, which is a scheme if another follows.
    folded: u64,
    words: Words,
    held_dot: u8,
    in_brackets: u8,
    in_port: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Words {
    #[default]
    None = 0,
    InFirst,
    PastFirst,
    Several,
}

impl Digest {
    #[inline(always)]
    pub fn push(&mut self, secret: &Key, is_host: bool, byte: u8) {
        if byte <= b' ' {
            if self.words == Words::InFirst {
                self.words = Words::PastFirst;
            }
            return;
        }
        if !is_host {
            return self.push_key(secret, byte);
        }
        match byte {
            _ if self.in_port != 0 => return,
            b':' if self.in_brackets == 0 => return self.in_port = 1,
            b'.' => return self.held_dot = 1,
            b'[' => self.in_brackets = 1,
            b']' => self.in_brackets = 0,
            _ => {}
        }
        // The marks keep host names apart from keys, and `a.b` from `ab`.
        let marks = 0x100 | u64::from(self.held_dot) << 9;
        self.value = secret.hash(self.value, marks | u64::from(byte.to_ascii_lowercase()));
        self.held_dot = 0;
    }

    /// As `push` does for each of a key's `bytes`, lowest first, that goes on with the present word.
    /// `folded` is the same in lower case. Gives how many those were.
    #[inline(always)]
    pub fn push_key_word(&mut self, secret: &Key, mut bytes: u64, mut folded: u64) -> u32 {
        if !matches!(self.words, Words::InFirst | Words::Several) {
            return 0;
        }
        let mut count = 0;
        while count < 8 && bytes as u8 > b' ' {
            self.value = secret.hash(self.value, bytes & 0xff);
            // Past the first word it is never read again.
            self.folded = secret.hash(self.folded, folded & 0xff);
            (bytes, folded, count) = (bytes >> 8, folded >> 8, count + 1);
        }
        count
    }

    #[inline(always)]
    fn push_key(&mut self, secret: &Key, byte: u8) {
        match self.words {
            Words::None | Words::InFirst => {
                self.words = Words::InFirst;
                self.folded = secret.hash(self.folded, byte.to_ascii_lowercase().into());
            }
            Words::PastFirst => (self.value, self.words) = (self.folded, Words::Several),
            Words::Several => {}
        }
        self.value = secret.hash(self.value, byte.into());
    }
}

pub fn digest(secret: &Key, is_host: bool, value: &[u8]) -> u64 {
    let mut digest = Digest::default();
    for &byte in value {
        digest.push(secret, is_host, byte);
    }
    digest.value
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Key = Key([
        3 << 40,
        0x51ed_2701_9e37_79b9,
        7 << 33,
        0x2545_f491_4f6c_dd1d,
    ]);

    #[test]
    fn spellings_of_one_host_have_one_digest() {
        let host = |name: &str| digest(&SECRET, true, name.as_bytes());
        for spelling in [
            "Shop.Example",
            " shop.example. ",
            "shop.example:8080",
            "shop.example.:80",
        ] {
            assert_eq!(host(spelling), host("shop.example"), "{spelling}");
        }
        assert_eq!(host("[2001:DB8::1]:80"), host("[2001:db8::1]"));
        assert_ne!(host("[2001:db8::1]"), host("[2001:db8::2]"));
        assert_ne!(host("sho.pexample"), host("shop.example"));
    }

    #[test]
    fn a_scheme_has_no_letter_case_but_its_token_has() {
        let key = |value: &str| digest(&SECRET, false, value.as_bytes());
        for spelling in ["bearer abc", " BEARER   abc ", "bEaReR\tabc"] {
            assert_eq!(key(spelling), key("Bearer abc"), "{spelling}");
        }
        assert_ne!(key("Bearer ABC"), key("Bearer abc"));
        assert_ne!(key("Basic abc"), key("Bearer abc"));
        assert_ne!(key("ABC "), key("abc "));
    }

    #[test]
    fn a_key_keeps_its_case_and_is_never_a_host() {
        assert_ne!(
            digest(&SECRET, false, b"abc"),
            digest(&SECRET, false, b"ABC")
        );
        assert_ne!(
            digest(&SECRET, false, b"abc"),
            digest(&SECRET, true, b"abc")
        );
    }
}
