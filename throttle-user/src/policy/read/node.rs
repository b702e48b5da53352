//! A TOML value with its place in the text, and the ways to read one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use toml::de::DeValue;

use crate::policy::error::{Mistake, quoted, suggestion};
use crate::policy::parse::{self, Unit};
use crate::policy::{Error, Rate};

pub type Read<T> = Result<T, Mistake>;

/// Runs the arm for each key of a table. Any other key is a mistake, with the arms' keys to
/// suggest from. A last arm `..KEYS => …` takes several keys.
macro_rules! for_each_key {
    ($table:expr, |$node:ident| { $($key:literal => $action:expr,)+ $(..$more:expr => $rest:expr,)? }) => {
        for $node in $table.fields()? {
            match $node.key {
                $($key => $action,)+
                $(key if $more.contains(&key) => $rest,)?
                _ => return Err($node.unknown_key(&[&[$($key),+], $(&$more)?])),
            }
        }
    };
}
pub(super) use for_each_key;

#[derive(Clone, Copy)]
pub struct Node<'a> {
    /// For an item of a list, the list's key.
    pub key: &'a str,
    pub key_at: usize,
    pub at: usize,
    pub value: &'a DeValue<'a>,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a DeValue<'a>) -> Self {
        Self {
            key: "config",
            key_at: 0,
            at: 0,
            value,
        }
    }

    pub fn mistake(self, message: impl AsRef<str>) -> Mistake {
        Mistake {
            at: self.at,
            error: Error::new(message).within(self.key),
        }
    }

    pub fn unknown_key(self, known: &[&[&str]]) -> Mistake {
        let known = known.concat();
        let advice = if super::TOP_LEVEL_KEYS.contains(&self.key) {
            "it belongs at the top of the file, above the first [table]".into()
        } else {
            suggestion(self.key, known)
        };
        let error = Error::new(format!("unknown key {}; {advice}", quoted(self.key)));
        Mistake {
            at: self.key_at,
            error,
        }
    }

    /// The keys of a table, in the order of the text.
    pub fn fields(self) -> Read<Vec<Self>> {
        let Some(table) = self.value.as_table() else {
            let key = self.key;
            return Err(self.wrong_type(&format!("a table, such as [{key}] or {key} = {{ … }}")));
        };
        let mut fields: Vec<Self> = table
            .iter()
            .map(|(key, value)| Self {
                key: key.get_ref(),
                key_at: key.span().start,
                at: value.span().start,
                value: value.get_ref(),
            })
            .collect();
        fields.sort_by_key(|field| field.key_at);
        Ok(fields)
    }

    pub fn field(self, key: &'a str) -> Option<Self> {
        let (found, value) = self.value.as_table()?.get_key_value(key)?;
        Some(Self {
            key,
            key_at: found.span().start,
            at: value.span().start,
            value: value.get_ref(),
        })
    }

    pub fn required(self, key: &'a str) -> Read<Self> {
        self.field(key).ok_or_else(|| {
            // A misspelt key is the likelier cause, and the better place to point at.
            let misspelt = |field: &Self| strsim::osa_distance(&field.key.to_lowercase(), key) <= 1;
            match self.fields() {
                Ok(fields) => fields.into_iter().find(misspelt).map_or_else(
                    || self.mistake(format!("`{key}` is missing; add it")),
                    |field| field.unknown_key(&[&[key]]),
                ),
                Err(mistake) => mistake,
            }
        })
    }

    /// The items of a list, of which there may be `most`. Any other value is a list of one.
    pub fn items(self, most: usize) -> Read<Vec<Self>> {
        let Some(items) = self.value.as_array() else {
            return Ok(vec![self]);
        };
        let node = |item: &'a toml::Spanned<DeValue<'a>>| Self {
            at: item.span().start,
            value: item.get_ref(),
            ..self
        };
        match items.get(most) {
            Some(extra) => {
                Err(node(extra)
                    .mistake(format!("there are {}, and the most is {most}", items.len())))
            }
            None => Ok(items.iter().map(node).collect()),
        }
    }

    pub fn list<T>(self, most: usize, parse: impl Fn(&str) -> Result<T, Error>) -> Read<Vec<T>> {
        self.items(most)?
            .into_iter()
            .map(|item| item.parse(&parse))
            .collect()
    }

    /// Any single value, so that `8080` and `"8080"` mean the same.
    pub fn text(self) -> Read<Cow<'a, str>> {
        Ok(match self.value {
            DeValue::String(text) => text.trim().into(),
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |decimal| decimal.to_string())
                .into(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(value) => value.to_string().into(),
            _ => return Err(self.wrong_type("one value")),
        })
    }

    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, Error>) -> Read<T> {
        parse(&self.text()?).map_err(|error| Mistake {
            at: self.at,
            error: error.within(self.key),
        })
    }

    /// `"none"` takes back what a lower layer set.
    pub fn optional<T>(self, read: impl FnOnce(Self) -> Read<T>) -> Read<Option<T>> {
        let is = |word: &str| {
            self.value
                .as_str()
                .is_some_and(|text| text.eq_ignore_ascii_case(word))
        };
        if is("none") || is("unlimited") {
            Ok(None)
        } else {
            read(self).map(Some)
        }
    }

    pub fn name(self) -> Read<String> {
        self.parse(parse::name)
    }

    pub fn keyword<T: clap::ValueEnum>(self) -> Read<T> {
        self.parse(parse::keyword)
    }

    /// A whole number from 1 to `most`.
    pub fn count(self, most: u32) -> Read<u32> {
        let count = self.parse(|text| parse::amount(text, Unit::Count))?;
        if count > most.into() {
            return Err(self.mistake(format!("`{count}` is too large; the most is {most}")));
        }
        Ok(count as u32)
    }

    /// A duration above zero.
    pub fn duration(self) -> Read<Duration> {
        match self.parse(parse::duration)? {
            Duration::ZERO => Err(self.mistake("`0` is too short; use a duration above zero")),
            duration => Ok(duration),
        }
    }

    /// Either form of a rate. A table with only `burst` keeps the rate of `lower`.
    pub fn rate(self, unit: Unit, lower: Option<Rate>) -> Read<Rate> {
        /// The kernel holds a burst as nanoseconds at the rate, and a year is far from overflow.
        const MAX_BURST_SECONDS: f64 = 366.0 * 86_400.0;

        let read = |node: Self| node.parse(|text| parse::rate(text, unit));
        if !self.value.is_table() {
            return read(self);
        }
        let (mut rate, mut burst) = (lower, None);
        for_each_key!(self, |node| {
            "rate" => rate = Some(read(node)?),
            "burst" => burst = Some(node.parse(|text| parse::amount(text, unit))?),
        });
        let rate = rate.ok_or_else(|| self.mistake("`rate` is missing; add rate = \"100/s\""))?;
        let burst = burst.unwrap_or(rate.burst);
        if burst as f64 > rate.per_second * MAX_BURST_SECONDS {
            return Err(self.mistake(format!(
                "a burst of `{burst}` is over a year's worth; lower it"
            )));
        }
        Ok(Rate { burst, ..rate })
    }

    pub fn update_rate(self, unit: Unit, rate: &mut Option<Rate>) -> Read<()> {
        *rate = self.optional(|node| node.rate(unit, *rate))?;
        Ok(())
    }

    /// Reads each table of this list onto the entry with the same name, or onto a new one.
    pub fn merge_by_name<T: Default>(
        self,
        most: usize,
        entries: &mut Vec<T>,
        name_in_table: impl Fn(Self) -> Read<String>,
        name_of_entry: impl Fn(&mut T) -> &mut String,
        read: impl Fn(Self, &mut T) -> Read<()>,
    ) -> Read<()> {
        let tables = self.items(most)?;
        let names: Vec<String> = tables
            .iter()
            .copied()
            .map(name_in_table)
            .collect::<Read<_>>()?;
        let mut positions = BTreeMap::new();
        for (table, name) in tables.iter().zip(&names) {
            if positions.insert(name.as_str(), None).is_some() {
                let message = format!("two are called {}; rename or remove one", quoted(name));
                let at = table.field("name").unwrap_or(*table).at;
                return Err(Self { at, ..*table }.mistake(message));
            }
        }
        for (index, entry) in entries.iter_mut().enumerate() {
            if let Some(position) = positions.get_mut(name_of_entry(entry).as_str()) {
                *position = Some(index);
            }
        }
        for (table, name) in tables.into_iter().zip(&names) {
            let index = positions[name.as_str()].unwrap_or_else(|| {
                let mut entry = T::default();
                name_of_entry(&mut entry).clone_from(name);
                entries.push(entry);
                entries.len() - 1
            });
            read(table, &mut entries[index])?;
        }
        Ok(())
    }

    /// Names the type alone: the value could hold a secret.
    fn wrong_type(self, expected: &str) -> Mistake {
        self.mistake(format!(
            "expected {expected}, not this {}",
            self.value.type_str()
        ))
    }
}
