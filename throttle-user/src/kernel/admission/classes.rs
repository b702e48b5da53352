//! The classes that the programs have learned, by name.

use throttle_common::admission::layout::classes::{
    CLASSES_PER_SERVICE, Class, REQUESTS_TO_SHOW, first_class,
};
use throttle_common::admission::layout::rules::method_id;
use throttle_common::atomic::Word;

use super::Budgets;
use crate::shapes::Shape;

/// More addresses than one person's devices have.
const MANY_CLIENTS: u32 = 8;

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
    /// What may be shown, such as `GET /items/*`. Classes may share a name: a service's first, and
    /// all that have had few requests, are `other`.
    pub fn name(&self) -> String {
        // Before the counts, which start again before an entry gets another shape.
        let (method, path) = self.method_and_shape();
        if self.key == 0 || self.words.requests.load() < REQUESTS_TO_SHOW {
            return "other".to_owned();
        }
        let shape = Shape {
            method,
            path: &path,
            has_many_clients: self.words.clients.load().count_ones() >= MANY_CLIENTS,
        };
        shape.name()
    }

    /// The shape is a client's text, which may hold a secret.
    pub fn method_and_shape(&self) -> (&'static str, String) {
        let id = self.words.method.load() as u32;
        let method = METHODS.iter().find(|it| method_id(it.as_bytes()) == id);
        let words = self.words.shape.iter().map(Word::load);
        let bytes = words.flat_map(u64::to_ne_bytes).take_while(|it| *it != 0);
        (method.unwrap_or(&"OTHER"), bytes.map(char::from).collect())
    }
}
