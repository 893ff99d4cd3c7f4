//! The schemas of records that are not plain JSON, as registries and recordings hold them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Text;
use super::text::shorten;

/// How a record names its schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaKey {
    Id(u32),
    /// In lower case, with hyphens.
    Guid(Text),
    /// The user gave one schema for all the records of this topic.
    Topic(Text),
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "schema {id}"),
            Self::Guid(guid) => write!(f, "schema {guid}"),
            Self::Topic(topic) => write!(f, "the schema of {}", shorten(topic, 80)),
        }
    }
}

/// Spelled as in a registry's `schemaType`, which is absent for Avro.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaType {
    #[default]
    Avro,
    Protobuf,
    Json,
}

impl SchemaType {
    pub const ALL: [Self; 3] = [Self::Avro, Self::Protobuf, Self::Json];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        }
    }
}

/// A schema together with everything that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaSource {
    #[serde(rename = "type")]
    pub schema_type: SchemaType,
    /// For Protobuf, the text of a `.proto` file or a `FileDescriptorProto` in base64.
    pub text: String,
    /// In dependency order: each comes after the schemas that it refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<SchemaReference>,
    /// The Protobuf message type of records that do not name one. The default is the schema's
    /// first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaReference {
    /// The import path, Avro type or `$ref` by which other schemas refer to this one.
    pub name: String,
    pub text: String,
}

/// The result of looking up one schema. It applies to the messages that follow it in the session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaNotice {
    #[serde(rename = "for")]
    pub key: SchemaKey,
    #[serde(flatten)]
    pub outcome: SchemaOutcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaOutcome {
    Found(Arc<SchemaSource>),
    /// The schema could not be found, for this reason.
    Missing(String),
}
