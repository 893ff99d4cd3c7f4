//! A user's JSON Schema.

use std::sync::Arc;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde::Deserialize;
use serde_json::Value;

use crate::model::text::shorten;

const LOCATION: &str = "faultdeck:///schema.json";

/// A compiled schema. The config gives either JSON text or a file name. A file name deserializes to
/// `None`, and the config loader replaces it with the file's text.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Contract(Option<Arc<(Schemas, SchemaIndex)>>);

impl std::fmt::Debug for Contract {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Contract")
    }
}

impl TryFrom<String> for Contract {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if Self::is_inline(&text) { Self::compile(&text) } else { Ok(Self(None)) }
    }
}

impl Contract {
    pub fn is_inline(text: &str) -> bool {
        text.trim_start().starts_with('{')
    }

    pub fn compile(text: &str) -> Result<Self, String> {
        let schema: Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // A loader with no URL schemes keeps a `$ref` from reading the disk or the network.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let explain = |error| format!("it is not a self-contained JSON Schema: {error:#}");
        compiler.add_resource(LOCATION, schema).map_err(explain)?;
        let index = compiler.compile(LOCATION, &mut schemas).map_err(explain)?;
        Ok(Self(Some(Arc::new((schemas, index)))))
    }

    pub(super) fn violation(&self, payload: &[u8]) -> Option<String> {
        let (schemas, index) = self.0.as_deref()?;
        let value = serde_json::from_slice(payload).unwrap_or(Value::Null);
        let error = schemas.validate(&value, *index).err()?;
        let mut cause = &error;
        while let Some(deeper) = cause.causes.first() {
            cause = deeper;
        }
        let path = cause.instance_location.to_string().replace('/', ".");
        Some(format!("payload{path} breaks its schema: {}", shorten(&cause.kind.to_string(), 100)))
    }
}
