//! Finds the schema of a message, and reads and writes its data under that schema.

use std::sync::Arc;

use bytes::Bytes;
use prost_reflect::MessageDescriptor;
use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::frame::{Frame, has_schema_header, take_indexes};
use super::{Codec, Lookup, Schema, protobuf};
use crate::decode::{Body, json};
use crate::model::{Header, Message, SchemaKey, SchemaType};

/// The header that marks a decoded message, with a value such as `Avro acme.Claim`. It is never
/// published to a bus.
const DECODED_HEADER: &str = "faultdeck.decoded";
/// An event must be an object, so any other value is wrapped as `{"value": …}`.
const WRAPPER: (&str, &str) = (r#"{"value":"#, "}");
/// A varint byte with its continuation bit set, which leaves the number incomplete.
const UNFINISHED_NUMBER: u8 = 0x80;

pub struct Decoded {
    /// The original with its body as JSON, and its key as text if that has a schema too.
    pub message: Message,
    pub encoding: Encoding,
}

/// How the body of one message is written.
#[derive(Clone)]
pub struct Encoding {
    key: SchemaKey,
    schema: Arc<Schema>,
    /// Which of the schema's messages it is, for Protobuf.
    descriptor: Option<MessageDescriptor>,
    /// The bytes of the body that come before the data.
    frame: Bytes,
    /// How many bytes of `frame` are the magic byte and the id. The rest are Protobuf's indexes.
    id_length: usize,
}

/// Whether the body is absent or looks like a JSON object, and no header names a schema. This is
/// the fast path for nearly all traffic.
#[inline]
pub fn is_plain_json(message: &Message) -> bool {
    matches!(message.body.as_deref(), None | Some([b'{', .., b'}'])) && !has_schema_header(message)
}

/// Whether `body` holds a JSON object, which can be read without its schema.
fn holds_json(body: &[u8]) -> bool {
    Body::open(body).is_some_and(|opened| {
        opened.json.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(&opened.json).is_ok()
    })
}

/// The schemas that [`decode`] would look for.
pub fn keys_needed(message: &Message, topic_has_schema: bool) -> SmallVec<[SchemaKey; 3]> {
    let of_topic = topic_has_schema.then(|| SchemaKey::Topic(message.topic.clone()));
    let of_value = Frame::of_value(message).map(|frame| frame.key);
    if is_plain_json(message) || (of_topic.is_none() && of_value.is_none()) {
        return SmallVec::new();
    }
    let of_key = Frame::of_key(message).map(|frame| frame.key);
    [of_topic, of_value, of_key].into_iter().flatten().collect()
}

/// `None` if the message needs no schema, or if `schemas` knows nothing of the one that it names.
/// The error says why its schema is unavailable, or how it does not fit.
///
/// `topic` is the topic that the message came from. It differs from `message.topic` only when a
/// relay is forwarding the message.
pub fn decode(
    message: &Message,
    topic: &str,
    schemas: &dyn Lookup,
) -> Option<Result<Decoded, String>> {
    let is_done = is_plain_json(message) || decoded_as(message).is_some();
    let body = message.body.as_ref().filter(|_| !is_done)?;
    let (encoding, json) = match read_body(body, Frame::of_value(message), topic, schemas)? {
        Ok(read) => read,
        Err(_) if holds_json(body) => return None,
        Err(reason) => return Some(Err(reason)),
    };
    let value = Some(encoding.describe(body).into());
    let mut message = Message { body: Some(wrapped(json).into()), ..message.clone() };
    message.key = read_key(&message, schemas).or(message.key);
    message.headers.push(Header { name: DECODED_HEADER.into(), value });
    Some(Ok(Decoded { message, encoding }))
}

/// For a message that [`decode`] made: its format, and the full name of its type if it has one.
#[inline]
pub fn decoded_as(message: &Message) -> Option<(SchemaType, &str)> {
    let header = message.headers.last().filter(|header| header.name == DECODED_HEADER)?;
    let text = std::str::from_utf8(header.value.as_ref()?).ok()?;
    let mut formats = SchemaType::ALL.into_iter();
    formats.find_map(|format| Some((format, text.strip_prefix(format.name())?.trim_start())))
}

/// Decodes a body to JSON. If the topic has its own schema, that is first tried on the whole body,
/// since unframed data can look like a frame. Next comes the schema that the frame names. If that
/// is unavailable, the topic's schema is tried on the data after the frame.
fn read_body(
    body: &Bytes,
    frame: Option<Frame>,
    topic: &str,
    schemas: &dyn Lookup,
) -> Option<Result<(Encoding, String), String>> {
    let read = |key: &SchemaKey, schema, frame: Option<&Frame>| {
        let encoding = Encoding::new(key, schema, frame, body)?;
        encoding.read(body).map(|json| (encoding, json))
    };
    let topic = SchemaKey::Topic(topic.into());
    let of_topic = schemas.find(&topic).and_then(Result::ok);
    let is_bare = frame.as_ref().is_none_or(|frame| !frame.is_in_header);
    let bare = of_topic.clone().filter(|_| is_bare).map(|schema| read(&topic, schema, None));
    let Some(frame) = frame.filter(|_| !matches!(bare, Some(Ok(_)))) else { return bare };
    Some(match (schemas.find(&frame.key), of_topic) {
        (Some(Ok(schema)), _) => read(&frame.key, schema, Some(&frame)),
        (_, Some(schema)) => read(&topic, schema, Some(&frame)),
        (Some(Err(reason)), None) => Err(format!("{} is unavailable: {reason}", frame.key)),
        (None, None) => return None,
    })
}

/// Decodes the message's key. A key that is a single string loses its quotes, so that it equals the
/// same key on other topics.
fn read_key(message: &Message, schemas: &dyn Lookup) -> Option<Bytes> {
    let (frame, key) = (Frame::of_key(message)?, message.key.as_ref()?);
    let schema = schemas.find(&frame.key)?.ok()?;
    let json = Encoding::new(&frame.key, schema, Some(&frame), key).ok()?.read(key).ok()?;
    Some(json::string(&json).map_or_else(|| json.clone(), |text| text.into_owned()).into())
}

fn needs_wrapper(json: &str) -> bool {
    !matches!(json.as_bytes(), [b'{', ..] | [b'[', b'{', ..] | [b'"', b'{', .., b'}', b'"'])
}

fn wrapped(json: String) -> String {
    if needs_wrapper(&json) { [WRAPPER.0, &json, WRAPPER.1].concat() } else { json }
}

impl Encoding {
    fn new(
        key: &SchemaKey,
        schema: Arc<Schema>,
        frame: Option<&Frame>,
        body: &Bytes,
    ) -> Result<Self, String> {
        let mut rest = frame.map_or(&body[..], |frame| &frame.rest);
        let is_in_body = frame.is_some_and(|frame| !frame.is_in_header);
        let length_before = |rest: &[u8]| if is_in_body { body.len() - rest.len() } else { 0 };
        let id_length = length_before(rest);
        let descriptor = match (&schema.codec, frame) {
            (Codec::Protobuf(codec), Some(_)) => Some(
                take_indexes(&mut rest)
                    .and_then(|indexes| codec.message_at(&indexes))
                    .ok_or_else(|| format!("Protobuf that names no message of {key}"))?,
            ),
            (Codec::Protobuf(codec), None) => codec.usual_message(),
            (Codec::Avro(_) | Codec::Json(_), _) => None,
        };
        let frame = body.slice(..length_before(rest));
        Ok(Self { key: key.clone(), schema, descriptor, frame, id_length })
    }

    pub fn is_binary(&self) -> bool {
        self.schema.source.schema_type != SchemaType::Json
    }

    fn data<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        body.get(self.frame.len()..).unwrap_or_default()
    }

    fn describe(&self, body: &[u8]) -> String {
        let name = match &self.schema.codec {
            Codec::Avro(codec) => codec.name_of(self.data(body)),
            Codec::Protobuf(_) => self.descriptor.as_ref().map(MessageDescriptor::full_name),
            Codec::Json(_) => None,
        };
        let format = self.schema.source.schema_type.name();
        name.map_or_else(|| format.to_owned(), |name| format!("{format} {name}"))
    }

    fn read(&self, body: &[u8]) -> Result<String, String> {
        let data = self.data(body);
        let read = match (&self.schema.codec, &self.descriptor) {
            (Codec::Avro(codec), _) => codec.read(data),
            (Codec::Protobuf(_), Some(descriptor)) => protobuf::read(descriptor, data),
            (Codec::Protobuf(_), None) => Err("the schema has no message"),
            (Codec::Json(_), _) => serde_json::from_slice::<&serde_json::value::RawValue>(data)
                .map(|json| json.get().to_owned())
                .map_err(|_| "it is not JSON"),
        };
        let format = self.schema.source.schema_type.name();
        read.map_err(|cause| format!("a record that does not fit {} ({format}): {cause}", self.key))
    }

    /// The JSON of `body`, which must be this message's body or an edited version of it.
    pub fn json(&self, body: &[u8]) -> Result<String, String> {
        self.read(body).map(wrapped)
    }

    /// Encodes `json` as a replacement for `body`. Values that have not changed keep their
    /// encoding.
    pub fn write(&self, body: &[u8], json: &str) -> Result<Vec<u8>, String> {
        let (data, before) = (self.data(body), self.read(body)?);
        let refuse = |misfit: &dyn std::fmt::Display| {
            format!("{} cannot hold the change: {misfit}", self.key)
        };
        let after = match json::members(json)[..] {
            [ref only] if needs_wrapper(&before) && only.key == "value" => only.value,
            _ if needs_wrapper(&before) => return Err(refuse(&"the record is one bare value")),
            _ => json,
        };
        if after == before {
            return Ok(body.to_vec());
        }
        let written = match (&self.schema.codec, &self.descriptor) {
            (Codec::Avro(codec), _) => codec.write(data, after),
            (Codec::Protobuf(_), Some(message)) => protobuf::write(message, data, &before, after),
            (Codec::Json(Ok(validator)), _) => {
                validator.check(&before, after).map(|()| after.into())
            }
            (Codec::Json(Err(reason)), _) => return Err(format!("{}: {reason}", self.key)),
            (Codec::Protobuf(_), None) => return Err(refuse(&"it has no message")),
        };
        let body = [&self.frame[..], &written.map_err(|misfit| refuse(&misfit))?].concat();
        if self.read(&body)? == before {
            return Err(refuse(&"the record would be read just as before"));
        }
        Ok(body)
    }

    /// Truncates `body` so that no reader accepts it. With `emptied`, it first tries cutting right
    /// after the schema id.
    pub fn damage(&self, body: &[u8], emptied: bool) -> Result<Vec<u8>, String> {
        let cut = [&self.frame[..], &self.data(body)[..self.data(body).len() * 2 / 3]].concat();
        // Protobuf is still valid if it is empty or cut between two fields. In that case, end it
        // with an incomplete varint.
        let unfinished = [&cut[..], &[UNFINISHED_NUMBER]].concat();
        let empty = self.frame[..self.id_length].to_vec();
        let is_refused = |it: &Vec<u8>| it.len() < self.frame.len() || self.read(it).is_err();
        (emptied.then_some(empty).into_iter().chain([cut, unfinished]).find(is_refused))
            .ok_or_else(|| format!("any bytes are a whole record under {}", self.key))
    }
}
