//! Avro, turned straight into JSON and back.
//!
//! Apache's library is not used, for two reasons. Its values lose the order of maps. And its size
//! limits are one setting for the whole process, whereas ours depend on the size of each record.

mod decimal;
mod parse;
mod read;
mod write;

use super::output::{Output, Reading};
use super::{WriteError, take_zigzag};
use crate::model::SchemaSource;

/// An index into [`Codec::types`], so that a type can contain itself.
type TypeId = usize;

enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// Avro's `bytes`, or its `fixed` if a size is given.
    Bytes(Option<usize>, Notation),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record {
        name: String,
        fields: Vec<(String, TypeId)>,
    },
}

/// How bytes are written in JSON.
#[derive(Clone, Copy)]
enum Notation {
    Base64,
    Uuid,
    Decimal { precision: usize, scale: usize },
}

pub struct Codec {
    types: Vec<Type>,
    root: TypeId,
}

impl Codec {
    pub fn new(source: &SchemaSource) -> Result<Self, String> {
        let mut table = parse::Table::default();
        let mut add = |text: &str| {
            table.add(&serde_json::from_str(text).map_err(|error| error.to_string())?, "")
        };
        source.references.iter().try_for_each(|reference| add(&reference.text).map(drop))?;
        let root = add(&source.text)?;
        Ok(Self { types: table.finish()?, root })
    }

    /// Whether the whole schema is just `bytes`. Confluent writes such a record without a length.
    fn is_raw(&self) -> bool {
        matches!(self.types[self.root], Type::Bytes(None, Notation::Base64))
    }

    /// The full name of the record in `data`. A topic of several types has a union at the top.
    pub fn name_of(&self, mut data: &[u8]) -> Option<&str> {
        let id = match &self.types[self.root] {
            Type::Union(branches) => {
                *branches.get(usize::try_from(take_zigzag(&mut data)?).ok()?)?
            }
            _ => self.root,
        };
        if let Type::Record { name, .. } = &self.types[id] { Some(name) } else { None }
    }

    pub fn read(&self, mut data: &[u8]) -> Reading<String> {
        let mut output = Output::for_record(data);
        if self.is_raw() {
            output.bytes(std::mem::take(&mut data));
        } else {
            read::value(&self.types, self.root, &mut data, &mut output, 0)?;
        }
        // Left-over bytes are the usual sign of the wrong schema.
        if data.is_empty() { Ok(output.finish()) } else { Err("bytes are left over at its end") }
    }

    /// Encodes `json`, which is a changed version of the record `data`.
    pub fn write(&self, data: &[u8], json: &str) -> Result<Vec<u8>, WriteError> {
        if self.is_raw() {
            return write::bytes_of(json, None, Notation::Base64);
        }
        write::record(&self.types, self.root, data, json)
    }
}
