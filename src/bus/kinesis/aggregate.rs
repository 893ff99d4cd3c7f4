//! From a Kinesis record to messages: one, or those that the Kinesis Producer Library packed in it.

use aws_sdk_kinesis::types::Record;
use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message as _;

use crate::model::{Message, Timestamp};

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];

#[derive(prost::Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    parts: Vec<Part>,
}

#[derive(prost::Message)]
struct Part {
    #[prost(uint64, tag = "1")]
    key_index: u64,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// Returns `None` for an ordinary record, including one with the magic bytes but a wrong checksum.
fn unpack(data: &[u8]) -> Option<Aggregate> {
    let (packed, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    (Md5::digest(packed)[..] == digest[..]).then(|| Aggregate::decode(packed).ok())?
}

/// The offset is the sequence number, and for a part of an aggregate `NUMBER.INDEX`.
pub fn messages(stream: &str, shard: &str, record: Record) -> Vec<Message> {
    let millis = record.approximate_arrival_timestamp.and_then(|time| time.to_millis().ok());
    let message = |key: Option<&String>, body: Bytes| Message {
        topic: stream.into(),
        time: millis.map(Timestamp::from_millis),
        key: key.map(|key| Bytes::copy_from_slice(key.as_bytes())),
        body: Some(body),
        ..Message::default()
    };
    let number = &record.sequence_number;
    let Some(Aggregate { partition_keys, parts }) = unpack(record.data.as_ref()) else {
        let whole = message(record.partition_key.as_ref(), record.data.into_inner().into());
        return vec![whole.with_position(shard, number)];
    };
    let part = |(index, Part { key_index, data })| {
        message(partition_keys.get(key_index as usize), data)
            .with_position(shard, format_args!("{number}.{index}"))
    };
    parts.into_iter().enumerate().map(part).collect()
}

pub fn sequence_number(offset: &str) -> &str {
    offset.split('.').next().unwrap_or(offset)
}
