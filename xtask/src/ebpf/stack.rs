//! The deepest calls of each program, as the verifier of Linux 6.1 counts them.
//!
//! Newer kernels are more lenient, so loading a program here says nothing of that one.

use std::collections::HashMap;

use anyhow::{Context, Result};

/// Each frame takes a whole number of these, and at least one.
const FRAME_UNIT_BYTES: u32 = 32;
const INSTRUCTION_BYTES: i64 = 8;
const HELPER_CALL: &str = "85 00";

/// A section, and the index of an instruction in it.
type Place<'a> = (&'a str, i64);

#[derive(Default)]
struct Function<'a> {
    name: &'a str,
    stack_bytes: u32,
    /// Callbacks too.
    callees: Vec<Callee<'a>>,
}

enum Callee<'a> {
    At(Place<'a>),
    Named(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    pub frames: u32,
    pub bytes: u32,
    /// The calls that make each of the two.
    pub most_frames: Vec<String>,
    pub most_bytes: Vec<String>,
}

pub struct CallGraph<'a>(HashMap<Place<'a>, Function<'a>>);

impl<'a> CallGraph<'a> {
    /// From the output of `llvm-objdump --disassemble --reloc --demangle`.
    pub fn read(listing: &'a str) -> Result<Self> {
        let mut functions = HashMap::new();
        let (mut section, mut start, mut frame_copies) = ("", 0, Vec::new());
        let mut lines = listing.lines().map(str::trim).peekable();
        while let Some(line) = lines.next() {
            if let Some(name) = line.strip_prefix("Disassembly of section ") {
                section = name.trim_end_matches(':');
            } else if let Some((address, name)) =
                line.strip_suffix(">:").and_then(|it| it.split_once(" <"))
            {
                start = i64::from_str_radix(address, 16)? / INSTRUCTION_BYTES;
                functions.insert(
                    (section, start),
                    Function {
                        name,
                        ..Function::default()
                    },
                );
            } else if let Some((index, text)) = line.split_once(":\t")
                && let Some(function) = functions.get_mut(&(section, start))
            {
                let relocation = lines.next_if(|next| next.contains("R_BPF_"));
                let symbol = relocation.and_then(|it| it.split_whitespace().next_back());
                let (bytes, text) = text.split_once('\t').context("no instruction")?;
                let words: Vec<&str> = text.split_whitespace().collect();
                if !bytes.starts_with(HELPER_CALL) {
                    (function.callees).extend(callee(&words, symbol, (section, index.parse()?)));
                }
                function.stack_bytes = function.stack_bytes.max(reach(&words, &mut frame_copies));
            }
        }
        Ok(Self(functions))
    }

    pub fn depth_of(&self, name: &str) -> Result<Depth> {
        self.depth(
            self.named(name)
                .with_context(|| format!("no function {name}"))?,
        )
    }

    fn named(&self, name: &str) -> Option<&Function<'a>> {
        self.0.values().find(|function| function.name == name)
    }

    fn depth(&self, function: &Function<'a>) -> Result<Depth> {
        let mut deepest = Depth::default();
        for callee in &function.callees {
            let callee = match callee {
                Callee::At(place) => self.0.get(place),
                Callee::Named(name) => self.named(name),
            };
            let below = self
                .depth(callee.with_context(|| format!("{} calls nothing known", function.name))?)?;
            if below.frames > deepest.frames {
                (deepest.frames, deepest.most_frames) = (below.frames, below.most_frames);
            }
            if below.bytes > deepest.bytes {
                (deepest.bytes, deepest.most_bytes) = (below.bytes, below.most_bytes);
            }
        }
        let bytes = function
            .stack_bytes
            .max(1)
            .next_multiple_of(FRAME_UNIT_BYTES);
        (deepest.frames, deepest.bytes) = (deepest.frames + 1, deepest.bytes + bytes);
        deepest.most_frames.insert(0, function.name.to_owned());
        (deepest.most_bytes).insert(0, format!("{} ({})", function.name, function.stack_bytes));
        Ok(deepest)
    }
}

fn callee<'a>(
    words: &[&str],
    symbol: Option<&'a str>,
    (section, index): Place<'a>,
) -> Option<Callee<'a>> {
    match (words, symbol) {
        (["call", offset, ..], Some(".text")) => Some(Callee::At((".text", number(offset)? + 1))),
        (["call", ..], Some(name)) => Some(Callee::Named(name)),
        (["call", offset, ..], None) => Some(Callee::At((section, index + number(offset)? + 1))),
        ([_, "=", offset, "ll"], Some(".text")) => {
            Some(Callee::At((".text", number(offset)? / INSTRUCTION_BYTES)))
        }
        _ => None,
    }
}

/// How far below the frame pointer an instruction reaches, or points a copy of it.
fn reach<'a>(words: &[&'a str], frame_copies: &mut Vec<&'a str>) -> u32 {
    let offset = match words {
        [register, "=", "r10"] => {
            frame_copies.push(register);
            None
        }
        [register, operator, operand] if frame_copies.contains(register) => {
            frame_copies.retain(|it| it != register);
            number(operand).filter(|_| *operator == "+=").map(|it| -it)
        }
        _ => (words.windows(3))
            .find(|it| it[0].ends_with("(r10") && it[1] == "-")
            .and_then(|it| number(it[2].trim_end_matches([')', ',']))),
    };
    offset.map_or(0, |it| it.max(0) as u32)
}

fn number(text: &str) -> Option<i64> {
    let magnitude =
        i64::from_str_radix(text.trim_start_matches('-').strip_prefix("0x")?, 16).ok()?;
    Some(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "Disassembly of section .text:
0000000000000000 <leaf>:
       0:\t7b 1a\t*(u64 *)(r10 - 0x28) = r1
       1:\t85 00\tcall 0x1
0000000000000010 <callback>:
       2:\t85 10\tcall -0x3
Disassembly of section classifier:
0000000000000000 <program>:
       0:\tbf a3\tr3 = r10
       1:\t07 03\tr3 += -0x48
       2:\t18 02\tr2 = 0x10 ll
\t\t0000000000000010:  R_BPF_64_64\t.text
       4:\t85 10\tcall -0x1
\t\t0000000000000020:  R_BPF_64_32\tleaf
";

    #[test]
    fn frames_are_rounded_up_and_callbacks_count() {
        let depth = CallGraph::read(LISTING)
            .unwrap()
            .depth_of("program")
            .unwrap();
        assert_eq!((depth.frames, depth.bytes), (3, 96 + 32 + 64));
        assert_eq!(depth.most_frames, ["program", "callback", "leaf"]);
    }
}
