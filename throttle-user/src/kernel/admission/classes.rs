//! The classes that the programs have learned, by name.

use std::fmt::Write;

use throttle_common::admission::layout::classes::{CLASSES_PER_SERVICE, Class, first_class};
use throttle_common::admission::layout::rules::method_id;
use throttle_common::atomic::Word;

use super::Budgets;

const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "QUERY",
];

/// An entry of `CLASSES` that is in use.
#[derive(Clone, Copy)]
pub struct LearnedClass<'a> {
    pub id: u16,
    /// Changes when the id is given to another shape; 0 for a service's first class.
    pub key: u64,
    pub words: &'a Class,
}

impl Budgets {
    /// The service's first class, then those that it has learned.
    pub fn classes_of(&self, service: u16) -> impl Iterator<Item = LearnedClass<'_>> {
        let first = first_class(service);
        (first..first + CLASSES_PER_SERVICE as u16)
            .map(|id| self.learned_class(id))
            .filter(move |class| class.id == first || class.key != 0)
    }

    pub fn learned_class(&self, id: u16) -> LearnedClass<'_> {
        let words = &self.classes[usize::from(id)];
        let key = words.key.load();
        LearnedClass { id, key, words }
    }
}

impl LearnedClass<'_> {
    /// Such as `GET /items/*`, in printable ASCII; `other` for a service's first class.
    pub fn name(&self) -> String {
        if self.key == 0 {
            return "other".to_owned();
        }
        let id = self.words.method.load() as u32;
        let method = METHODS.iter().find(|it| method_id(it.as_bytes()) == id);
        let mut name = format!("{} ", method.unwrap_or(&"OTHER"));
        let shape = self.words.shape.iter().map(Word::load);
        for byte in shape.flat_map(u64::to_ne_bytes).take_while(|it| *it != 0) {
            if byte.is_ascii_graphic() {
                name.push(byte.into());
            } else {
                write!(name, "%{byte:02X}").ok();
            }
        }
        name
    }
}
