//! Turns records in Avro, Protobuf and JSON Schema into JSON, and changed JSON back into records.
//!
//! A message is decoded before anything else looks at it, so the rest of faultdeck only ever reads
//! JSON. Where the schemas come from is left to a [`Lookup`].

mod avro;
mod frame;
mod json_schema;
mod known;
mod output;
mod protobuf;
mod record;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

pub use frame::{guid, has_schema_header, length_of_id};
pub use known::Schemas;
pub use record::{Decoded, Encoding, decode, decoded_as, is_plain_json, keys_needed};

use crate::model::text::shorten;
use crate::model::{SchemaKey, SchemaSource, SchemaType};

pub const MAX_REFERENCES: usize = 200;
/// The size limit for a schema and its references together.
pub const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_REASON_CHARS: usize = 200;

/// A schema, or the reason why there is none.
pub type Answer = Result<Arc<Schema>, String>;

pub trait Lookup {
    /// Returns `None` if the schema is unknown and there is no registry to ask.
    fn find(&self, key: &SchemaKey) -> Option<Answer>;
}

/// A schema that is ready to read and write records.
pub struct Schema {
    pub source: Arc<SchemaSource>,
    codec: Codec,
}

enum Codec {
    Avro(avro::Codec),
    Protobuf(protobuf::Codec),
    /// JSON can be read without its schema. If the schema does not compile, only writing fails.
    Json(Result<json_schema::Validator, String>),
}

impl Schema {
    pub fn compile(source: Arc<SchemaSource>) -> Answer {
        let references = source.references.iter().map(|reference| reference.text.len());
        if source.references.len() > MAX_REFERENCES {
            return Err(format!("it has more than {MAX_REFERENCES} references"));
        } else if source.text.len() + references.sum::<usize>() > MAX_SCHEMA_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_SCHEMA_BYTES >> 20));
        }
        let explain = |cause: String| {
            let name = source.schema_type.name();
            format!("it is not valid {name}: {}", shorten(&cause, MAX_REASON_CHARS))
        };
        let codec = match source.schema_type {
            SchemaType::Avro => Codec::Avro(avro::Codec::new(&source).map_err(explain)?),
            SchemaType::Protobuf => {
                Codec::Protobuf(protobuf::Codec::new(&source).map_err(explain)?)
            }
            SchemaType::Json => Codec::Json(json_schema::Validator::new(&source).map_err(explain)),
        };
        Ok(Arc::new(Self { source, codec }))
    }
}

/// Why a changed record cannot be written. It names fields and types but never a value, because
/// interceptors publish it.
struct WriteError {
    /// The fields that lead to the value, the innermost first.
    path: Vec<String>,
    problem: String,
}

impl WriteError {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: Vec::new(), problem: problem.into() }
    }

    fn must_be(wanted: &str) -> Self {
        Self::new(format!("must be {wanted}"))
    }

    fn unknown_field(name: &str) -> Self {
        Self::new("is not among its fields").within(name)
    }

    fn within(mut self, field: &str) -> Self {
        self.path.push(field.to_owned());
        self
    }
}

impl std::fmt::Display for WriteError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path: Vec<_> = self.path.iter().rev().map(String::as_str).collect();
        match path[..] {
            [] => write!(f, "the record {}", self.problem),
            _ => write!(f, "`{}` {}", shorten(&path.join("."), MAX_REASON_CHARS), self.problem),
        }
    }
}

/// Reads a varint from the front of `bytes`: up to ten bytes of seven bits each, the lowest first.
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    prost_reflect::prost::encoding::decode_varint(bytes).ok()
}

/// Reads a signed varint in zigzag encoding, as used by Avro and by the indexes in a frame.
fn take_zigzag(bytes: &mut &[u8]) -> Option<i64> {
    take_varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}
