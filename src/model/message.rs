//! What a tap or a file yields, before it is decoded.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{SchemaNotice, Step, Text, Timestamp, TopicLag};

/// A larger message is counted as unreadable, and is neither decoded nor recorded.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// One message on a bus, as raw bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub(crate) topic: Text,
    pub(crate) position: Position,
    /// The broker's timestamp.
    pub(crate) time: Option<Timestamp>,
    pub(crate) key: Option<Bytes>,
    pub(crate) headers: Vec<Header>,
    /// Absent in a tombstone.
    pub(crate) body: Option<Bytes>,
}

/// Names may repeat and values may be null, as on Kafka.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: Text,
    pub value: Option<Bytes>,
}

/// A message's position in its topic. Code outside `bus` only compares and displays the two parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// Messages of one partition keep their order. Empty in a file that names none.
    pub partition: Text,
    /// In a file without offsets, this is `line N`.
    pub offset: Text,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.partition.is_empty() {
            f.write_str(&self.offset)
        } else {
            write!(f, "{}@{}", self.partition, self.offset)
        }
    }
}

impl Message {
    /// A message for `topic`, with no key and no headers.
    pub fn new(topic: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), body: Some(body.into().into()), ..Self::default() }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into().into());
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header { name: name.into(), value: Some(value.into().into()) });
        self
    }

    /// Sets the partition and offset of a consumed message. Faults use them to identify a message
    /// that has no id.
    #[must_use]
    pub fn with_position(
        mut self,
        partition: impl fmt::Display,
        offset: impl fmt::Display,
    ) -> Self {
        self.position = Position {
            partition: compact_str::format_compact!("{partition}"),
            offset: compact_str::format_compact!("{offset}"),
        };
        self
    }

    /// The topic that it goes to or came from.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The body; empty if it has none.
    pub fn body(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()))
    }

    pub(crate) fn size(&self) -> usize {
        let headers: usize =
            self.headers().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum();
        self.body().len() + self.key().map_or(0, <[u8]>::len) + headers
    }

    /// Such as `orders 2@1071`, or `line 7`.
    pub(crate) fn place(&self) -> String {
        format!("{} {}", self.topic, self.position).trim_start().to_owned()
    }
}

/// One item of the observer's input. The same records always give the same result.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// When the tap saw it. Unknown in a plain file of events.
    pub at: Option<Timestamp>,
    pub entry: Entry,
}

impl Record {
    /// Roughly the memory that keeping it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + if let Entry::Message(message) = &self.entry { message.size() } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Message(Message),
    /// Something that could not be taken as a message at all: oversized, or a broken line.
    Skipped {
        place: String,
        reason: String,
    },
    /// Time has passed. Timeouts only run while the tap is not `behind`.
    Tick {
        behind: bool,
    },
    Gap(Gap),
    /// The topics that the tap cannot read at present. This replaces any earlier list.
    Unread(Vec<Unread>),
    /// The consumer lag of a topic on which work has stalled, as the broker reports it.
    Lag(TopicLag),
    Command(CommandEnd),
    Bookmark {
        note: String,
    },
    Experiment(Step),
    Schema(Box<SchemaNotice>),
}

impl Entry {
    pub fn oversized(place: String) -> Self {
        Self::Skipped { place, reason: format!("larger than {} MiB", MAX_MESSAGE_BYTES >> 20) }
    }
}

/// A message whose body could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// Absent if the topic is unknown too.
    pub topic: Option<Text>,
    pub place: String,
    pub reason: String,
    /// An event could still be made from its key and headers.
    pub is_salvaged: bool,
    /// The message looks damaged, so it counts as a lost event and not as one in another format.
    /// That is so if it holds part of a JSON object, fails its own schema, or has a schema that the
    /// user's registry did not return.
    pub should_be_readable: bool,
}

impl Unreadable {
    /// Converts an [`Entry::Skipped`]. `place` is a topic and position, or a line of a file.
    pub fn skipped(place: String, reason: String) -> Self {
        let topic = place.rsplit_once(' ').filter(|(_, position)| position.contains('@'));
        Self {
            topic: topic.map(|(topic, _)| topic.into()),
            place,
            reason,
            is_salvaged: false,
            should_be_readable: false,
        }
    }
}

/// How the command under `wrap` or `run` ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandEnd {
    /// Its program and script. The other arguments may hold secrets.
    #[serde(default)]
    pub name: Option<Text>,
    /// The code as a shell reports it: 128 plus the signal's number if a signal killed the command.
    /// Absent if faultdeck stopped it.
    pub exit_code: Option<i32>,
    /// The ids of the faults that were armed for it.
    #[serde(default)]
    pub faults: Vec<Text>,
    /// What disturbed the run, other than the faults. If present, even a failure proves nothing.
    #[serde(default)]
    pub spoiled: Option<String>,
}

/// A stretch of a topic that the tap could not see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub topic: Text,
    pub reason: String,
    /// How many offsets were skipped, if the bus can say.
    pub missed: Option<u64>,
}

/// A topic that holds messages which the tap cannot read for now, though it reads other topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unread {
    pub topic: Text,
    /// Such as `partition 2 has no leader`. It stays the same while the cause does.
    pub reason: String,
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cannot be read to its end: {}", self.topic, self.reason)
    }
}
