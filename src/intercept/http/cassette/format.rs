//! The text of a cassette. Files of this version must stay readable for ever.
//!
//! A request is kept whole, and nothing that is derived from it is stored. So the rules of matching
//! can improve without a new version.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::fault::api::sse;
use crate::model::encoding;

const VERSION: u64 = 1;
const CALL_INDENT: &str = "\n    ";

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// The day, in UTC.
    pub recorded: String,
    /// The `--url-var` that it came through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    pub request: Asked,
    pub response: Answer,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    pub method: String,
    /// What follows the upstream's URL, with the query.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Content>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    #[serde(default)]
    pub took_ms: u64,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Content>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Json(Value),
    Text(String),
    /// The pieces of a stream of text, such as server-sent events with their blank lines.
    Events(Vec<String>),
    /// The frames of AWS's binary stream. Each has one member, which is named for its type.
    Frames(Vec<Map<String, Value>>),
    Base64(Binary),
    /// The hash of a request body that is not text, such as an upload.
    Sha256(String),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Binary(pub Vec<u8>);

impl TryFrom<String> for Binary {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl From<Binary> for String {
    fn from(binary: Binary) -> Self {
        BASE64_STANDARD.encode(binary.0)
    }
}

impl Content {
    /// JSON if it can be written back with the same meaning, else text. `None` if it is neither.
    pub fn readable(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?;
        Some(parse_exactly(text).map_or_else(|| Self::Text(text.to_owned()), Self::Json))
    }
}

/// The object or list in `text`, unless it holds an integer that parsing would round.
pub fn parse_exactly(text: &str) -> Option<Value> {
    fn is_exact(value: &Value) -> bool {
        match value {
            Value::Number(number) if number.is_f64() => {
                number.as_f64().is_some_and(|it| it.abs() < i64::MAX as f64)
            }
            Value::Array(items) => items.iter().all(is_exact),
            Value::Object(members) => members.values().all(is_exact),
            _ => true,
        }
    }
    let text =
        Some(encoding::unmarked_text(text).trim()).filter(|it| it.starts_with(['{', '[']))?;
    serde_json::from_str(text).ok().filter(is_exact)
}

impl Asked {
    pub fn json(&self) -> &Value {
        match &self.body {
            Some(Content::Json(value)) => value,
            _ => &Value::Null,
        }
    }
}

impl Answer {
    /// Its JSON-RPC message, or the last one of its stream. Otherwise null.
    pub fn last_message(&self) -> Value {
        let message = match &self.body {
            Some(Content::Json(value)) if value.get("jsonrpc").is_some() => Some(value.clone()),
            Some(Content::Events(events)) => {
                events.last().and_then(|event| parse_exactly(&sse::data(event.as_bytes())?))
            }
            _ => None,
        };
        message.filter(|it| it.get("jsonrpc").is_some()).unwrap_or_default()
    }
}

impl Call {
    pub fn read(text: &str) -> Result<Self> {
        let call: Self = serde_json::from_str(text)?;
        let Answer { status, body, .. } = &call.response;
        if !(200..600).contains(status) {
            bail!("{status} is not the status of an answer");
        }
        if matches!(body, Some(Content::Sha256(_))) {
            bail!("only a request's body can be a `sha256`");
        }
        Ok(call)
    }

    /// The call as JSON, indented for the file's `calls` list.
    pub fn write(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?.replace('\n', CALL_INDENT))
    }
}

/// The text of each call in a file. An empty file has none.
pub fn split(file: &[u8]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Document<'a> {
        faultdeck_cassette: Option<u64>,
        #[serde(borrow)]
        calls: Option<&'a RawValue>,
    }
    let text = encoding::decode(file).context("it is not text; save it as UTF-8")?;
    let text = encoding::unmarked_text(&text);
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let document: Document<'_> = serde_json::from_str(text).context("it is not a cassette")?;
    let calls = match document.faultdeck_cassette {
        Some(VERSION) => document.calls.context("it has no `calls`")?,
        Some(other) => bail!("it has version {other}, and this faultdeck reads {VERSION}; upgrade"),
        None => bail!("it is not a cassette, because it has no `faultdeck_cassette`"),
    };
    let calls: Vec<&RawValue> = serde_json::from_str(calls.get()).context("`calls` is no list")?;
    Ok(calls.iter().map(|call| call.get().replace("\r\n", "\n")).collect())
}

/// The pieces of a file that holds these calls.
pub fn join<'a>(calls: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let separated = calls
        .enumerate()
        .flat_map(|(index, call)| [if index == 0 { "" } else { "," }, CALL_INDENT, call]);
    let head = "{\n  \"faultdeck_cassette\": 1,\n  \"calls\": [";
    [head].into_iter().chain(separated).chain(["\n  ]\n}\n"])
}
