//! Confluent's framing: the id of a schema, in front of the data or in a header.

use bytes::Bytes;

use super::take_zigzag;
use crate::model::{Message, SchemaKey, Text};

const VALUE_HEADER: &str = "__value_schema_id";
const KEY_HEADER: &str = "__key_schema_id";
/// The most message indexes in a frame. Protobuf itself does not nest messages any deeper.
const MAX_INDEXES: i64 = 32;
/// A message key that is a plain integer also starts with zero bytes, like a frame. So a key counts
/// as framed only if its schema id is below this.
const MAX_ID_IN_A_KEY: u32 = 1 << 24;

pub struct Frame {
    pub key: SchemaKey,
    /// What follows the id. For Protobuf, it starts with the indexes of the message.
    pub rest: Bytes,
    pub is_in_header: bool,
}

/// How many bytes the magic byte and the id take at the start of `bytes`, if it has them.
#[inline]
pub fn length_of_id(bytes: &[u8]) -> Option<usize> {
    let length = match bytes.first()? {
        0 => 1 + size_of::<u32>(),
        1 => 1 + size_of::<u128>(),
        _ => return None,
    };
    (length <= bytes.len()).then_some(length)
}

#[inline]
pub fn has_schema_header(message: &Message) -> bool {
    message.headers.iter().any(|header| header.name == VALUE_HEADER)
}

/// Formats sixteen bytes as a UUID.
pub fn guid(bytes: &[u8]) -> Text {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
    groups.join("-").into()
}

impl Frame {
    /// The frame of the message's body. A header takes priority, as in Confluent's deserializers.
    pub fn of_value(message: &Message) -> Option<Self> {
        Self::in_header(message, VALUE_HEADER).or_else(|| Self::at_start(message.body.as_ref()?))
    }

    pub fn of_key(message: &Message) -> Option<Self> {
        let key = message.key.as_ref()?;
        let is_likely = |frame: &Self| matches!(frame.key, SchemaKey::Id(..MAX_ID_IN_A_KEY));
        Self::in_header(message, KEY_HEADER).or_else(|| Self::at_start(key).filter(is_likely))
    }

    fn in_header(message: &Message, name: &str) -> Option<Self> {
        let header = message.headers.iter().rfind(|header| header.name == name)?;
        Some(Self { is_in_header: true, ..Self::at_start(header.value.as_ref()?)? })
    }

    fn at_start(bytes: &Bytes) -> Option<Self> {
        let length = length_of_id(bytes)?;
        let key = match bytes[1..length].try_into().map(u32::from_be_bytes) {
            // Schema ids start at 1.
            Ok(0) => return None,
            Ok(id) => SchemaKey::Id(id),
            Err(_) => SchemaKey::Guid(guid(&bytes[1..length])),
        };
        Some(Self { key, rest: bytes.slice(length..), is_in_header: false })
    }
}

/// Reads the indexes that say which message of a `.proto` file the record is, one for each level of
/// nesting. A count of zero is shorthand for the first message.
pub fn take_indexes(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    match take_zigzag(bytes)? {
        0 => Some(vec![0]),
        count @ 1..=MAX_INDEXES => {
            (0..count).map(|_| usize::try_from(take_zigzag(bytes)?).ok()).collect()
        }
        _ => None,
    }
}
