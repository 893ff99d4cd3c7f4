//! Turns an OTLP export from Protobuf into OTLP's own JSON, so that the rest has one form to read.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::Value;

use crate::model::MAX_MESSAGE_BYTES;

/// How deeply Protobuf messages may be nested. Each becomes at most two levels of JSON, and the
/// decoder reads 100 levels.
const MAX_DEPTH: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an OTLP export of traces in Protobuf")]
    Malformed,
    #[error("its attributes are nested too deep")]
    TooDeep,
    #[error("it is larger than {} MiB as JSON; send smaller batches", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
}

#[derive(Clone, Copy)]
enum Type {
    Text,
    /// Bytes of this length, or none, written in hexadecimal.
    Id(usize),
    Bytes,
    Bool,
    Int32,
    Int64,
    Fixed64,
    Double,
    One(Message),
    Many(Message),
}

/// The messages of `opentelemetry.proto.collector.trace.v1`.
#[derive(Clone, Copy)]
enum Message {
    Request,
    ResourceSpans,
    Resource,
    ScopeSpans,
    Scope,
    Span,
    Event,
    Status,
    KeyValue,
    AnyValue,
    Array,
    KeyValueList,
}

impl Message {
    /// The number, the JSON name and the type of each field that is of use here.
    fn fields(self) -> &'static [(u32, &'static str, Type)] {
        use Type::{Bool, Bytes, Double, Fixed64, Id, Int32, Int64, Many, One, Text};
        match self {
            Self::Request => &[(1, "resourceSpans", Many(Self::ResourceSpans))],
            Self::ResourceSpans => {
                &[(1, "resource", One(Self::Resource)), (2, "scopeSpans", Many(Self::ScopeSpans))]
            }
            Self::Resource => &[(1, "attributes", Many(Self::KeyValue))],
            Self::ScopeSpans => &[(1, "scope", One(Self::Scope)), (2, "spans", Many(Self::Span))],
            Self::Scope => &[(1, "name", Text), (2, "version", Text)],
            Self::Span => &[
                (1, "traceId", Id(16)),
                (2, "spanId", Id(8)),
                (4, "parentSpanId", Id(8)),
                (5, "name", Text),
                (6, "kind", Int32),
                (7, "startTimeUnixNano", Fixed64),
                (8, "endTimeUnixNano", Fixed64),
                (9, "attributes", Many(Self::KeyValue)),
                (10, "droppedAttributesCount", Int32),
                (11, "events", Many(Self::Event)),
                (15, "status", One(Self::Status)),
            ],
            Self::Event => &[
                (1, "timeUnixNano", Fixed64),
                (2, "name", Text),
                (3, "attributes", Many(Self::KeyValue)),
            ],
            Self::Status => &[(2, "message", Text), (3, "code", Int32)],
            Self::KeyValue => &[(1, "key", Text), (2, "value", One(Self::AnyValue))],
            Self::AnyValue => &[
                (1, "stringValue", Text),
                (2, "boolValue", Bool),
                (3, "intValue", Int64),
                (4, "doubleValue", Double),
                (5, "arrayValue", One(Self::Array)),
                (6, "kvlistValue", One(Self::KeyValueList)),
                (7, "bytesValue", Bytes),
            ],
            Self::Array => &[(1, "values", Many(Self::AnyValue))],
            Self::KeyValueList => &[(1, "values", Many(Self::KeyValue))],
        }
    }
}

#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub fn to_json(export: &[u8]) -> Result<String, Error> {
    let mut json = String::new();
    write_message(Message::Request, export, 0, &mut json)?;
    Ok(json)
}

/// Converts a message from a bus to JSON, if it is an OTLP export. Only the content can show that,
/// and other Protobuf may parse too, so it must hold a span with a trace id and a span id.
pub fn recognise(body: &[u8]) -> Option<String> {
    // An export starts with the tag of field 1, which is the byte 0x0a, a newline.
    let json = body.starts_with(b"\n").then(|| to_json(body).ok())??;
    (json.contains(r#"{"traceId":""#) && json.contains(r#","spanId":""#)).then_some(json)
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Wire<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let value = match wire_type {
        WireType::Varint => Wire::Number(decode_varint(bytes).ok()?),
        WireType::SixtyFourBit => {
            Wire::Number(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))
        }
        WireType::ThirtyTwoBit => Wire::Bytes(bytes.split_off(..4)?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            Wire::Bytes(bytes.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, value))
}

/// Writes one message as a JSON object. Fields may come in any order, so this scans `bytes` once
/// for each known field.
fn write_message(
    message: Message,
    bytes: &[u8],
    depth: usize,
    json: &mut String,
) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    json.push('{');
    for &(wanted, name, kind) in message.fields() {
        let (mut rest, mut count) = (bytes, 0);
        let is_list = matches!(kind, Type::Many(_));
        while !rest.is_empty() {
            let (number, value) = next_field(&mut rest).ok_or(Error::Malformed)?;
            if number != wanted || (count > 0 && !is_list) {
                continue;
            }
            json.push_str(if json.ends_with('{') { "" } else { "," });
            if count == 0 {
                json.extend(["\"", name, if is_list { "\":[" } else { "\":" }]);
            }
            count += 1;
            write_value(kind, value, depth, json)?;
            if json.len() > MAX_MESSAGE_BYTES {
                return Err(Error::TooLarge);
            }
        }
        json.push_str(if is_list && count > 0 { "]" } else { "" });
    }
    json.push('}');
    Ok(())
}

fn write_value(kind: Type, value: Wire<'_>, depth: usize, json: &mut String) -> Result<(), Error> {
    let value: Value = match (kind, value) {
        (Type::One(message) | Type::Many(message), Wire::Bytes(bytes)) => {
            return write_message(message, bytes, depth + 1, json);
        }
        (Type::Text, Wire::Bytes(bytes)) => String::from_utf8_lossy(bytes).into(),
        (Type::Id(length), Wire::Bytes(id)) if [0, length].contains(&id.len()) => {
            hex::encode(id).into()
        }
        (Type::Bytes, Wire::Bytes(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        (Type::Bool, Wire::Number(number)) => (number != 0).into(),
        (Type::Int32, Wire::Number(number)) => number.into(),
        (Type::Int64, Wire::Number(number)) => (number as i64).to_string().into(),
        (Type::Fixed64, Wire::Number(number)) => number.to_string().into(),
        (Type::Double, Wire::Number(bits)) => f64::from_bits(bits).into(),
        _ => return Err(Error::Malformed),
    };
    write!(json, "{value}").map_err(|_| Error::Malformed)
}
