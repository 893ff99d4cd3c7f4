//! Packs parts of the tape into compressed bytes and back. The bytes never outlive the process.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Event, Finding, Header, Message, Position, Text, Timestamp};
use crate::observe::Change;

const COMPRESSION_LEVEL: i32 = -1;

/// A `Message` as a tuple. `Message` itself is public API, and should not commit to a serde format.
type PackedMessage = (Text, Position, Option<Timestamp>, Option<Bytes>, Vec<Header>, Option<Bytes>);
/// An event and the index of its message, which the events of a batch share.
type PackedEvent = (Arc<Event>, usize);

#[derive(Serialize, Deserialize)]
enum Frame {
    Clock(Timestamp),
    Event(PackedEvent),
    Finding(Arc<Finding>, Vec<PackedEvent>),
    /// Any other change, as JSON. These are rare, and have optional fields that postcard cannot
    /// read back.
    Json(String),
}

pub fn pack(changes: &[Change]) -> Result<Vec<u8>> {
    let mut messages = IndexMap::<_, PackedMessage, foldhash::fast::RandomState>::default();
    let mut pack_event = |event: &Arc<Event>| {
        let entry = messages.entry(Arc::as_ptr(&event.message));
        let index = entry.index();
        entry.or_insert_with(|| {
            let Message { topic, position, time, key, headers, body } =
                Message::clone(&event.message);
            (topic, position, time, key, headers, body)
        });
        (Arc::clone(event), index)
    };
    let frames = changes.iter().map(|change| {
        Ok(match change {
            Change::Clock(now) => Frame::Clock(*now),
            Change::Event(event) => Frame::Event(pack_event(event)),
            Change::Finding(finding) => Frame::Finding(
                Arc::clone(finding),
                finding.exhibits.iter().map(&mut pack_event).collect(),
            ),
            other => Frame::Json(serde_json::to_string(other)?),
        })
    });
    let frames = frames.collect::<Result<Vec<_>>>()?;
    compress(&(messages.into_values().collect::<Vec<_>>(), frames))
}

pub fn compress(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut packed = zstd::bulk::compress(&postcard::to_stdvec(value)?, COMPRESSION_LEVEL)?;
    packed.shrink_to_fit();
    Ok(packed)
}

pub fn expand<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    Ok(postcard::from_bytes(&zstd::decode_all(packed)?)?)
}

pub fn unpack(packed: &[u8]) -> Result<Vec<Change>> {
    let (messages, frames): (Vec<PackedMessage>, Vec<Frame>) = expand(packed)?;
    let unpack_message = |(topic, position, time, key, headers, body)| {
        Arc::new(Message { topic, position, time, key, headers, body })
    };
    let messages: Vec<_> = messages.into_iter().map(unpack_message).collect();
    let unpack_event = |(mut event, index): PackedEvent| -> Result<_> {
        Arc::make_mut(&mut event).message =
            Arc::clone(messages.get(index).context("the index is damaged")?);
        Ok(event)
    };
    let changes = frames.into_iter().map(|frame| {
        Ok(match frame {
            Frame::Clock(now) => Change::Clock(now),
            Frame::Event(event) => Change::Event(unpack_event(event)?),
            Frame::Finding(mut finding, exhibits) => {
                Arc::make_mut(&mut finding).exhibits =
                    exhibits.into_iter().map(unpack_event).collect::<Result<_>>()?;
                Change::Finding(finding)
            }
            Frame::Json(json) => serde_json::from_str(&json)?,
        })
    });
    changes.collect()
}
