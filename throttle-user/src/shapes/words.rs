//! Tells words from random letters.

use std::collections::HashSet;
use std::sync::LazyLock;

/// The words that routes are usually made of, in the singular. None is a usual name of a person.
static COMMON: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("common.txt").split_whitespace().collect());

/// Few words are longer, and few tokens are as short.
const MAX_LETTERS: usize = 12;
/// As in `length`.
const MAX_CONSONANTS_IN_A_ROW: usize = 4;
const VOWELS: [char; 6] = ['a', 'e', 'i', 'o', 'u', 'y'];

/// For each letter from `a` to `z`, those that often follow it in English.
const FOLLOWERS: [&str; 26] = [
    "bcdfghiklmnpqrstuvwxyz",
    "abeijlorsuy",
    "acehikloqrstuy",
    "abdegijlmorsuvy",
    "abcdefghiklmnopqrstuvwxy",
    "aefilorstuy",
    "aeghilmnorsuy",
    "abeimorstuy",
    "abcdefgklmnopqrstvxz",
    "aeiou",
    "aefilnosuy",
    "abcdefiklmopstuvy",
    "abeimnopsuy",
    "acdefgiklnopstuvy",
    "abcdefgijklmnoprstuvwxy",
    "adehiloprstuy",
    "u",
    "abcdefgiklmnoprstuvwy",
    "acefhiklmnopqstuwy",
    "acefhilmorstuwy",
    "abcdefgilmnoprstz",
    "aeio",
    "aehilnors",
    "aceipty",
    "abcelmnoprstw",
    "aeioz",
];

/// At `-`, `_` and `.`, and at the capitals of `getIAMPolicy`.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(['-', '_', '.']).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let bytes = rest.as_bytes();
            let begins_word = |&at: &usize| {
                bytes[at].is_ascii_uppercase()
                    && (!bytes[at - 1].is_ascii_uppercase()
                        || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let word;
            (word, rest) = rest.split_at((1..bytes.len()).find(begins_word).unwrap_or(bytes.len()));
            (!word.is_empty()).then_some(word)
        })
    })
}

/// The word itself, and whatever it may be the plural of.
pub fn singulars(word: &str) -> impl Iterator<Item = String> {
    let endings = [("", ""), ("s", ""), ("es", ""), ("ies", "y")].into_iter();
    endings.filter_map(|(plural, singular)| Some(word.strip_suffix(plural)?.to_owned() + singular))
}

pub fn is_common(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    is_version(&word) || singulars(&word).any(|it| COMMON.contains(&*it))
}

/// In lower case.
pub fn is_pronounceable(word: &str) -> bool {
    let follows =
        |pair: &[u8]| FOLLOWERS[usize::from(pair[0] - b'a')].contains(char::from(pair[1]));
    word.len() <= MAX_LETTERS
        && word.bytes().all(|it| it.is_ascii_lowercase())
        && word.contains(VOWELS)
        && (word.split(VOWELS)).all(|it| it.len() <= MAX_CONSONANTS_IN_A_ROW)
        && word.as_bytes().windows(2).all(follows)
}

/// Whether over half of a name in a program is words. The rest may be abbreviations.
pub fn is_mostly_words(identifier: &str) -> bool {
    let is_word = |word: &&str| {
        let letters = word.trim_end_matches(|it: char| it.is_ascii_digit());
        is_common(word) || (letters.len() > 2 && is_pronounceable(&letters.to_ascii_lowercase()))
    };
    2 * split(identifier)
        .filter(is_word)
        .map(str::len)
        .sum::<usize>()
        > identifier.len()
}

/// `v2`, or `v1beta1`.
fn is_version(word: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let number = word.strip_prefix('v').filter(|it| it.starts_with(is_digit));
    number.is_some_and(|it| matches!(it.trim_matches(is_digit), "" | "alpha" | "beta"))
}
