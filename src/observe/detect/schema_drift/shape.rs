//! The fields of one kind of payload, which are checked as they are parsed.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Rule;
use super::field::{Field, Found};
use crate::model::text::shorten;

const MAX_FIELDS: usize = 256;
/// An object with more keys is a map, whose further keys are data.
const MAX_KEYS: usize = 48;
const MAX_KEY_BYTES: usize = 64;
const MAX_DEPTH: usize = 6;
const MAX_ITEMS: usize = 4;
const ITEM: &str = "[]";

pub struct Shape {
    /// The payload itself comes first.
    fields: Vec<Field>,
    visits: u64,
}

impl Default for Shape {
    fn default() -> Self {
        Self { fields: vec![Field::new("payload", 0, false)], visits: 0 }
    }
}

impl Shape {
    pub fn heap(&self) -> usize {
        self.fields.capacity() * (size_of::<Field>() + size_of::<usize>())
    }

    /// Says how `payload` drifts, if it does. With `lenient`, any field may be absent.
    pub fn check(&mut self, payload: &str, rule: &Rule, lenient: bool) -> Option<String> {
        let mut walk = Walk { shape: self, rule, lenient, drift: None };
        let mut parser = serde_json::Deserializer::from_str(payload);
        if payload.is_empty() {
            walk.note(0, Found::Nothing);
        } else if (At { walk: &mut walk, field: 0, depth: 0 }).deserialize(&mut parser).is_err() {
            return None;
        }
        walk.drift
    }

    fn path(&self, index: usize) -> String {
        let Field { key, parent, .. } = &self.fields[index];
        match index {
            0 => key.to_string(),
            _ if key == ITEM => self.path(*parent) + ITEM,
            _ => format!("{}.{key}", self.path(*parent)),
        }
    }

    /// `hint` is where the key stands if the sender keeps to one order.
    fn child(&mut self, parent: usize, key: &str, hint: usize, optional: bool) -> Option<usize> {
        let children = &self.fields[parent].children;
        let mut candidates = children.get(hint).into_iter().chain(children);
        if let Some(found) = candidates.find(|&&child| self.fields[child].key == key) {
            return Some(*found);
        }
        let index = self.fields.len();
        (children.len() < MAX_KEYS && index < MAX_FIELDS && key.len() <= MAX_KEY_BYTES).then(|| {
            self.fields.push(Field::new(key, parent, optional));
            self.fields[parent].children.push(index);
            index
        })
    }
}

struct Walk<'a> {
    shape: &'a mut Shape,
    rule: &'a Rule,
    lenient: bool,
    drift: Option<String>,
}

impl Walk<'_> {
    fn note(&mut self, field: usize, found: Found) {
        if !(self.lenient && found == Found::Nothing)
            && let Some(how) = self.shape.fields[field].check(found, self.rule.min_events.0)
            && self.drift.is_none()
        {
            let path = self.shape.path(field);
            let counts = !self.rule.ignore_fields.matches(&path);
            self.drift = counts.then(|| format!("{} {how}", shorten(&path, 80)));
        }
    }
}

/// Reads the value of one field.
struct At<'a, 'b> {
    walk: &'a mut Walk<'b>,
    field: usize,
    depth: usize,
}

impl<'b> At<'_, 'b> {
    fn inner(&mut self, field: usize) -> At<'_, 'b> {
        At { walk: self.walk, field, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for At<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.depth > MAX_DEPTH {
            return deserializer.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.walk.note(self.field, Found::Nothing);
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.walk.note(self.field, Found::Boolean);
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.walk.note(self.field, Found::String);
        Ok(())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.walk.note(self.field, Found::Number(number));
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.walk.note(self.field, Found::Array);
        if let Some(item) = self.walk.shape.child(self.field, ITEM, 0, true) {
            for _ in 0..MAX_ITEMS {
                if items.next_element_seed(self.inner(item))?.is_none() {
                    return Ok(());
                }
            }
        }
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        // A key that the first object lacked is optional.
        let optional = !self.walk.shape.fields[self.field].is_new();
        self.walk.note(self.field, Found::Object);
        self.walk.shape.visits += 1;
        let (visit, parent) = (self.walk.shape.visits, self.field);
        for hint in 0.. {
            let key = Key { shape: self.walk.shape, parent, hint, optional };
            match entries.next_key_seed(key)? {
                Some(Some(child)) => {
                    self.walk.shape.fields[child].visit = visit;
                    entries.next_value_seed(self.inner(child))?;
                }
                Some(None) => drop(entries.next_value::<IgnoredAny>()?),
                None => break,
            }
        }
        for position in 0..self.walk.shape.fields[parent].children.len() {
            let child = self.walk.shape.fields[parent].children[position];
            if self.walk.shape.fields[child].visit != visit {
                self.walk.note(child, Found::Nothing);
            }
        }
        Ok(())
    }
}

/// Reads a key as the index of its field.
struct Key<'a> {
    shape: &'a mut Shape,
    parent: usize,
    hint: usize,
    optional: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.shape.child(self.parent, key, self.hint, self.optional))
    }
}
