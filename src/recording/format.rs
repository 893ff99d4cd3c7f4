//! A recording's lines. `docs/recordings.md` describes the format.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::{
    CommandEnd, Entry, Gap, Header, Message, Namespace, Position, Record, SchemaNotice, Step, Text,
    Timestamp, TopicLag, Unread,
};

pub const VERSION: u32 = 1;
/// How every recording begins.
pub const MAGIC: &[u8] = br#"{"faultdeck_recording":"#;

/// The first line: what is needed to read the rest as the live session did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preamble {
    /// Never with a password.
    pub bus: String,
    /// The config file's name for that bus.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    pub namespace: Namespace,
    /// Where the tap started, unless at the very beginning.
    pub since: Option<Timestamp>,
    /// The models and tools behind these events were simulated.
    pub simulated: bool,
    /// The recording is of an experiment, so it must be read with its own settings to get the same
    /// verdict.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub experiment: bool,
    /// The paths that were redacted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<String>,
    /// The mapping and detector settings in force, as in the config file.
    pub settings: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
pub struct FirstLine {
    pub faultdeck_recording: u32,
    #[serde(flatten)]
    pub preamble: Preamble,
}

/// Text where it is UTF-8, so that `grep` and `jq` work on a recording; else `{"base64": …}`.
struct Blob(Bytes);

#[derive(Serialize, Deserialize)]
struct Binary<'a> {
    base64: Cow<'a, str>,
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => {
                Binary { base64: BASE64_STANDARD.encode(&self.0).into() }.serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrBinary;
        impl<'de> de::Visitor<'de> for TextOrBinary {
            type Value = Blob;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string or a base64 object")
            }

            fn visit_str<E>(self, text: &str) -> Result<Blob, E> {
                Ok(Blob(Bytes::copy_from_slice(text.as_bytes())))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Blob, A::Error> {
                let binary = Binary::deserialize(de::value::MapAccessDeserializer::new(map))?;
                let bytes = BASE64_STANDARD.decode(&*binary.base64).map_err(de::Error::custom)?;
                Ok(Blob(bytes.into()))
            }
        }
        deserializer.deserialize_any(TextOrBinary)
    }
}

#[derive(Serialize, Deserialize)]
struct StoredMessage {
    topic: Text,
    partition: Text,
    offset: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<Blob>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(Text, Option<Blob>)>,
    body: Option<Blob>,
}

#[derive(Serialize, Deserialize)]
struct Skipped {
    place: String,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct Tick {
    behind: bool,
}

/// Exactly one member besides `at` is present. Times are microseconds since the epoch.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<StoredMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<Skipped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tick: Option<Tick>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gap: Option<Gap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unread: Option<Vec<Unread>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lag: Option<TopicLag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<CommandEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bookmark: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    experiment: Option<Step>,
    /// A schema line has no `at`, so it starts with `{"schema"` and a reader can spot it without
    /// parsing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Box<SchemaNotice>>,
    /// True on the last line of a recording that was closed cleanly.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub end: bool,
}

impl Line {
    pub fn end() -> Self {
        Self { end: true, ..Self::default() }
    }

    pub fn of(record: &Record) -> Self {
        let mut line = Self { at: record.at.map(Timestamp::micros), ..Self::default() };
        match record.entry.clone() {
            Entry::Message(Message { topic, position, time, key, headers, body }) => {
                line.message = Some(StoredMessage {
                    topic,
                    partition: position.partition,
                    offset: position.offset,
                    time: time.map(Timestamp::micros),
                    key: key.map(Blob),
                    headers: headers.into_iter().map(|h| (h.name, h.value.map(Blob))).collect(),
                    body: body.map(Blob),
                });
            }
            Entry::Skipped { place, reason } => line.skipped = Some(Skipped { place, reason }),
            Entry::Tick { behind } => line.tick = Some(Tick { behind }),
            Entry::Gap(gap) => line.gap = Some(gap),
            Entry::Unread(topics) => line.unread = Some(topics),
            Entry::Lag(lag) => line.lag = Some(lag),
            Entry::Command(end) => line.command = Some(end),
            Entry::Bookmark { note } => line.bookmark = Some(note),
            Entry::Experiment(step) => line.experiment = Some(step),
            Entry::Schema(notice) => (line.at, line.schema) = (None, Some(notice)),
        }
        line
    }

    pub fn into_record(self) -> Option<Record> {
        let bytes = |blob: Option<Blob>| blob.map(|blob| blob.0);
        let message = self.message.map(|stored| {
            let headers = stored.headers.into_iter();
            Entry::Message(Message {
                topic: stored.topic,
                position: Position { partition: stored.partition, offset: stored.offset },
                time: stored.time.map(Timestamp::from_micros),
                key: bytes(stored.key),
                headers: headers
                    .map(|(name, value)| Header { name, value: bytes(value) })
                    .collect(),
                body: bytes(stored.body),
            })
        });
        let entry = message
            .or(self.skipped.map(|Skipped { place, reason }| Entry::Skipped { place, reason }))
            .or(self.tick.map(|Tick { behind }| Entry::Tick { behind }))
            .or(self.gap.map(Entry::Gap))
            .or(self.unread.map(Entry::Unread))
            .or(self.lag.map(Entry::Lag))
            .or(self.command.map(Entry::Command))
            .or(self.experiment.map(Entry::Experiment))
            .or(self.schema.map(Entry::Schema))
            .or(self.bookmark.map(|note| Entry::Bookmark { note }))?;
        Some(Record { at: self.at.map(Timestamp::from_micros), entry })
    }
}
