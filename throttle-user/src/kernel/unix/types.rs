//! Finds functions and fields in the kernel's BTF. aya reads it too, but shows no structure's fields.

use std::{fs, iter};

use anyhow::{Context, Result};

const FILE: &str = "/sys/kernel/btf/vmlinux";

/// Values of `BTF_KIND_*`.
const STRUCT: u32 = 4;
const FUNCTION: u32 = 12;

/// Of `struct btf_type` and `struct btf_member`.
const TYPE_WORDS: usize = 3;
const MEMBER_WORDS: usize = 3;
/// Of a member's offset. A bit field has its width above them.
const OFFSET_MASK: u32 = (1 << 24) - 1;

pub struct Types {
    words: Vec<u32>,
    strings: Vec<u8>,
}

impl Types {
    pub fn read() -> Result<Self> {
        let bytes = fs::read(FILE).with_context(|| format!("cannot read {FILE}"))?;
        Self::parse(&bytes).with_context(|| format!("{FILE} is cut short"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let header: [u32; 6] = bytemuck::pod_read_unaligned(bytes.get(..size_of::<[u32; 6]>())?);
        let [_, start, types_at, types, strings_at, strings] = header.map(|it| it as usize);
        let words = bytes.get(start + types_at..)?.get(..types)?.as_chunks().0;
        Some(Self {
            words: words.iter().copied().map(u32::from_ne_bytes).collect(),
            strings: bytes.get(start + strings_at..)?.get(..strings)?.to_vec(),
        })
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(FUNCTION, name).map(|(id, _)| id)
    }

    /// In bytes.
    pub fn offset(&self, structure: &str, field: &str) -> Result<u16> {
        let members = self.find(STRUCT, structure).map_or(&[][..], |it| it.1);
        let mut members = members.as_chunks::<MEMBER_WORDS>().0.iter();
        let found = members.find(|[name, ..]| self.is_called(*name, field));
        (found.and_then(|[.., bits]| ((bits & OFFSET_MASK) / u8::BITS).try_into().ok()))
            .with_context(|| format!("the kernel's {structure} has no field {field}"))
    }

    /// A type's id, and the words that follow it.
    fn find(&self, wanted: u32, name: &str) -> Option<(u32, &[u32])> {
        let mut rest = &self.words[..];
        let types = iter::from_fn(|| {
            let (&[name, info, _], tail) = rest.split_first_chunk::<TYPE_WORDS>()?;
            let (kind, count) = (info >> 24 & 0x1f, usize::from(info as u16));
            let details;
            (details, rest) = tail.split_at_checked(detail_words(kind, count)?)?;
            Some((kind, name, details))
        });
        let (id, (.., details)) =
            ((1..).zip(types)).find(|(_, it)| it.0 == wanted && self.is_called(it.1, name))?;
        Some((id, details))
    }

    fn is_called(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..).unwrap_or_default();
        (text.strip_prefix(name.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
    }
}

/// By kind, as in the kernel's Documentation/bpf/btf.rst. None for a kind that is newer than this.
fn detail_words(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        // Pointers, declarations, qualifiers, functions, floats and type tags.
        2 | 7..=12 | 16 | 18 => 0,
        // Integers, variables and declaration tags.
        1 | 14 | 17 => 1,
        // Arrays.
        3 => 3,
        // Enumerations and prototypes.
        6 | 13 => 2 * count,
        // Structures, unions, sections and wide enumerations.
        4 | 5 | 15 | 19 => 3 * count,
        _ => return None,
    })
}
