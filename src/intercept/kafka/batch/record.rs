//! One record. Its key, value and headers stay encoded, so what is not edited cannot change.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::intercept::kafka::cursor::{Cursor, put_signed, signed_length};
use crate::model::{Header, Message, Text};

/// Selectors see no more of a record's headers than this many.
const MAX_HEADERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub content: Content,
}

/// Everything in a record except its offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub timestamp: i64,
    /// The key, the value and the headers.
    fields: Bytes,
    /// Where the key ends, and so the value's length begins.
    key_end: usize,
    value: Range<usize>,
}

/// Reads a length-prefixed field and returns its range. Null has the length -1, and reads as empty.
fn span(cursor: &mut Cursor<'_>) -> Option<Range<usize>> {
    let length = cursor.signed().filter(|length| *length >= -1)?;
    let start = cursor.at();
    cursor.take(length.max(0).try_into().ok()?)?;
    Some(start..cursor.at())
}

impl Record {
    /// Reads the record at `cursor`, which runs over `records`.
    pub(super) fn read(
        records: &Bytes,
        cursor: &mut Cursor<'_>,
        base_offset: i64,
        base_timestamp: i64,
    ) -> Option<Self> {
        let whole = span(cursor)?;
        let mut record = Cursor::new(&records[whole.clone()]);
        let _unused_attributes = record.take(1)?;
        let timestamp = base_timestamp.wrapping_add(record.signed()?);
        let offset = base_offset.checked_add(record.signed()?)?;
        let fields = records.slice(whole.start + record.at()..whole.end);
        Some(Self { offset, content: Content::read(timestamp, fields)? })
    }

    pub(super) fn write(&self, out: &mut Vec<u8>, base_offset: i64, base_timestamp: i64) {
        let deltas =
            [self.content.timestamp.wrapping_sub(base_timestamp), self.offset - base_offset];
        let length = 1 + deltas.map(signed_length).iter().sum::<usize>() + self.content.size();
        put_signed(out, length as i64);
        out.put_u8(0);
        for delta in deltas {
            put_signed(out, delta);
        }
        out.put_slice(&self.content.fields);
    }
}

impl Content {
    pub(super) fn read(timestamp: i64, fields: Bytes) -> Option<Self> {
        let mut cursor = Cursor::new(&fields);
        let key_end = span(&mut cursor)?.end;
        let value = span(&mut cursor)?;
        Some(Self { timestamp, fields, key_end, value })
    }

    pub fn size(&self) -> usize {
        self.fields.len()
    }

    /// Empty in a tombstone.
    pub fn value(&self) -> &[u8] {
        &self.fields[self.value.clone()]
    }

    pub fn set_value(&mut self, value: &[u8]) {
        let mut fields = Vec::with_capacity(self.fields.len() - self.value.len() + value.len() + 4);
        fields.put_slice(&self.fields[..self.key_end]);
        put_signed(&mut fields, value.len() as i64);
        let start = fields.len();
        fields.put_slice(value);
        fields.put_slice(&self.fields[self.value.end..]);
        (self.fields, self.value) = (fields.into(), start..start + value.len());
    }

    pub fn fingerprint(&self) -> u64 {
        xxh3_64_with_seed(&self.fields, self.timestamp as u64)
    }

    /// A copy that does not keep the whole frame in memory.
    pub fn detached(&self) -> Self {
        Self { fields: Bytes::copy_from_slice(&self.fields), ..self.clone() }
    }

    /// What selectors look at: the topic, the key, the value and the headers.
    pub fn message(&self, topic: &str) -> Message {
        let encoded = self.fields.slice(self.value.end..);
        let mut cursor = Cursor::new(&encoded);
        let _count = cursor.signed();
        let header = || {
            let name = Text::from_utf8_lossy(&encoded[span(&mut cursor)?]);
            Some(Header { name, value: Some(encoded.slice(span(&mut cursor)?)) })
        };
        let key = span(&mut Cursor::new(&self.fields)).filter(|key| !key.is_empty());
        Message {
            topic: topic.into(),
            key: key.map(|key| self.fields.slice(key)),
            headers: std::iter::from_fn(header).take(MAX_HEADERS).collect(),
            body: Some(self.fields.slice(self.value.clone())),
            ..Message::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_see_the_key_unless_it_is_null() {
        // Each length is a zigzag varint, and the last byte counts the headers.
        for (fields, key) in [(&b"\x02k\x04{}\0"[..], Some(&b"k"[..])), (b"\x01\x04{}\0", None)] {
            let message = Content::read(0, Bytes::from_static(fields)).unwrap().message("t");
            assert_eq!((message.key(), message.body()), (key, &b"{}"[..]));
        }
    }
}
