//! A payload's fields and their types, as a flat list that is quick to compare with a shape.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::field::Found;
use crate::model::Text;
use crate::observe::prefetch::prefetch;

const MAX_DEPTH: usize = 6;
const MAX_ITEMS: usize = 4;
/// Values past this many are skipped. It is far more than a shape can learn.
const MAX_VALUES: usize = 16_384;
const MAX_KEY_BYTES: usize = 64;

pub struct Value {
    /// Empty for the payload itself, and for an item of an array.
    pub key: Text,
    pub found: Found,
    /// How many of the following values in the list are nested inside this one.
    pub inner: u32,
    /// It is an object, and some of its members are not listed.
    pub is_cut: bool,
}

/// The values in depth-first order: the payload itself first, and each value before its contents.
pub struct Outline(pub Vec<Value>);

impl Outline {
    pub fn of(payload: &str) -> Option<Self> {
        let mut values = Vec::with_capacity(4);
        let at = At { values: &mut values, key: Text::default(), depth: 0 };
        if payload.is_empty() {
            at.note(Found::Nothing);
        } else {
            at.deserialize(&mut serde_json::Deserializer::from_str(payload)).ok()?;
        }
        Some(Self(values))
    }

    pub fn prefetch(&self) {
        prefetch(&self.0[..]);
    }

    pub fn heap(&self) -> usize {
        self.0.capacity() * size_of::<Value>()
    }
}

/// Reads one value.
struct At<'a> {
    values: &'a mut Vec<Value>,
    key: Text,
    depth: usize,
}

impl<'a> At<'a> {
    fn note(self, found: Found) -> &'a mut Vec<Value> {
        self.values.push(Value { key: self.key, found, inner: 0, is_cut: false });
        self.values
    }

    #[expect(clippy::unnecessary_wraps, reason = "it ends each of the visitor's methods")]
    fn leaf<E>(self, found: Found) -> Result<(), E> {
        self.note(found);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for At<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.leaf(Found::Nothing)
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.leaf(Found::Boolean)
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.leaf(Found::String)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.leaf(Found::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.leaf(Found::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.leaf(Found::Number(number as f64))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (place, depth) = (self.values.len(), self.depth + 1);
        let (values, mut has_more) = (self.note(Found::Array), true);
        for _ in 0..MAX_ITEMS {
            if has_more && depth <= MAX_DEPTH && values.len() < MAX_VALUES {
                let item = At { values, key: Text::default(), depth };
                has_more = items.next_element_seed(item)?.is_some();
            }
        }
        values[place].inner = (values.len() - place - 1) as u32;
        if has_more { IgnoredAny.visit_seq(items).map(drop) } else { Ok(()) }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (place, depth) = (self.values.len(), self.depth + 1);
        let values = self.note(Found::Object);
        while let Some(key) = entries.next_key::<Text>()? {
            let has_room = depth <= MAX_DEPTH && values.len() < MAX_VALUES;
            if has_room && key.len() <= MAX_KEY_BYTES {
                entries.next_value_seed(At { values, key, depth })?;
            } else {
                values[place].is_cut |= !has_room;
                entries.next_value::<IgnoredAny>()?;
            }
        }
        values[place].inner = (values.len() - place - 1) as u32;
        Ok(())
    }
}
