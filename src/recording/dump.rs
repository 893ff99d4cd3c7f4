//! Turns one piece of a plain file into a message. A piece is either a bare event, or a Kafka
//! record as `kcat -J` or `rpk` prints it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use compact_str::ToCompactString;
use memchr::memmem;
use serde_json::Value;
use serde_json::value::RawValue;

use super::splitter::Piece;
use crate::credentials::mask_credentials;
use crate::model::{Entry, Header, Message, Position, Text, Timestamp};

static OFFSET: LazyLock<memmem::Finder<'static>> =
    LazyLock::new(|| memmem::Finder::new("\"offset\""));

pub fn entry(piece: Piece) -> Entry {
    let offset = piece.place();
    let Some(text) = piece.text else { return Entry::oversized(offset.into()) };
    Entry::Message(consumed(&text).unwrap_or_else(|| Message {
        position: Position { offset, ..Position::default() },
        body: Some(text),
        headers: piece.headers.map(|headers| *headers).unwrap_or_default(),
        ..Message::default()
    }))
}

/// What kcat and rpk print of a message.
const FIELDS: [&str; 9] =
    ["topic", "partition", "offset", "ts", "timestamp", "headers", "key", "payload", "value"];

pub fn consumed(text: &[u8]) -> Option<Message> {
    OFFSET.find(text)?;
    // kcat writes a binary body's bytes unescaped. Reading them as Latin-1 lets the JSON parser
    // accept them, and they are converted back afterwards.
    let (text, is_binary) = match std::str::from_utf8(text) {
        Ok(text) => (Cow::Borrowed(text), false),
        Err(_) => (text.iter().copied().map(char::from).collect(), true),
    };
    let bytes = |text: &str| -> Bytes {
        if is_binary { text.chars().map(|c| c as u8).collect() } else { text.to_owned().into() }
    };
    // With a schema registry, or after `jq`, a key or a payload is a JSON value and not a string.
    let content = |raw: &RawValue| match serde_json::from_str::<String>(raw.get()) {
        Ok(text) => bytes(&text),
        Err(_) => bytes(raw.get()),
    };
    let record: BTreeMap<&str, &RawValue> = serde_json::from_str(&text).ok()?;
    // Only kcat writes `tstype`. Without it, an unknown field means that this is not a printed
    // record, but an event that happens to have an `offset`.
    if !record.contains_key("tstype") && !record.keys().all(|name| FIELDS.contains(name)) {
        return None;
    }
    let value = |name| serde_json::from_str::<Value>(record.get(name)?.get()).ok();
    let content = |raw: &&RawValue| (raw.get() != "null").then(|| content(raw));
    let header = |(name, value): (Text, &Value)| Header {
        name,
        value: (!value.is_null()).then(|| bytes(&plain(value))),
    };
    let time = value("ts").or_else(|| value("timestamp")).unwrap_or_default();
    let millis = plain(&time).parse::<f64>().ok().filter(|millis| *millis > 0.0);
    let headers = value("headers").unwrap_or_default();
    let mut message = Message {
        topic: plain(&value("topic")?),
        position: Position {
            partition: plain(&value("partition")?),
            offset: plain(&value("offset")?),
        },
        time: millis.map(|millis| Timestamp::from_millis(millis as i64)),
        key: record.get("key").and_then(content),
        headers: header_pairs(&headers).into_iter().map(header).collect(),
        body: content(record.get("payload").or(record.get("value"))?),
    };
    mask_credentials(&mut message);
    Some(message)
}

fn plain(value: &Value) -> Text {
    value.as_str().map_or_else(|| value.to_compact_string(), Text::from)
}

/// Reads headers in any of three forms: kcat's flat list of names and values, the object that older
/// kcat wrote, and rpk's list of objects.
fn header_pairs(headers: &Value) -> Vec<(Text, &Value)> {
    match headers {
        Value::Object(named) => named.iter().map(|(name, value)| (name.into(), value)).collect(),
        Value::Array(items) if items.iter().all(Value::is_object) => {
            items.iter().map(|item| (plain(&item["key"]), &item["value"])).collect()
        }
        Value::Array(items) => {
            items.as_chunks().0.iter().map(|[name, value]| (plain(name), value)).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected(body: &[u8]) -> Message {
        let message = Message::new("t", body).with_key("k").with_position(2, 41);
        let message = message.with_header("ce_id", "é").with_header("Authorization", "[masked]");
        Message { time: Some(Timestamp::from_millis(1_700_000_000_000)), ..message }
    }

    #[test]
    fn kcat_and_rpk_give_the_message_that_was_on_the_bus() {
        for rest in [
            r#""tstype":"create","ts":1700000000000,"broker":1,"headers":["ce_id","é","Authorization","x"],"payload":"{\"a\":1}""#,
            r#""ts":1700000000000,"headers":{"ce_id":"é","Authorization":"x"},"payload":{"a":1}"#,
            r#""timestamp":1700000000000,"headers":[{"key":"ce_id","value":"é"},{"key":"Authorization","value":"x"}],"value":"{\"a\":1}""#,
        ] {
            let line = format!(r#"{{"topic":"t","partition":2,"offset":41,"key":"k",{rest}}}"#);
            assert_eq!(consumed(line.as_bytes()), Some(expected(br#"{"a":1}"#)), "{line}");
        }
    }

    #[test]
    fn a_binary_body_keeps_its_bytes() {
        let start = r#"{"topic":"t","partition":2,"offset":41,"key":"k","ts":1700000000000,
            "headers":["ce_id","é","Authorization","x"],"payload":"\u0000"#;
        let line = [start.as_bytes(), b"\xff\"}"].concat();
        assert_eq!(consumed(&line), Some(expected(b"\0\xff")));
    }

    #[test]
    fn an_event_that_mentions_its_position_stays_an_event() {
        for rest in [r#""agent":"a","payload":{}"#, r#""key":"k""#] {
            let line = format!(r#"{{"topic":"t","partition":2,"offset":41,{rest}}}"#);
            assert_eq!(consumed(line.as_bytes()), None);
        }
    }
}
