//! A JSON object whose members stay unparsed until they are needed.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::Text;
use crate::model::encoding::unmarked;

/// Members beyond this many are ignored. No model request has nearly as many, but the body of a
/// tool call may have millions.
const MAX_MEMBERS: usize = 256;

#[derive(Default)]
pub struct Object<'a>(Vec<(Text, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Empty unless `body` is a JSON object.
    pub fn read(body: &'a [u8]) -> Self {
        serde_json::from_slice(unmarked(body)).unwrap_or_default()
    }

    /// The unparsed member `name`. `None` if it is missing or null.
    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        let (_, value) = self.0.iter().rfind(|(key, _)| key == name)?;
        Some(*value).filter(|value| value.get() != "null")
    }

    /// The member `name`, parsed. `None` if it is missing, null or not a valid `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(8)))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() < MAX_MEMBERS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}

pub fn value(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_default()
}

/// The elements of an array. Any other value counts as an array of one.
pub fn elements(raw: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(raw.get()).unwrap_or_else(|_| vec![raw])
}
