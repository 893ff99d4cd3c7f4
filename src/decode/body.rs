//! Tells a body that may hold events from one that does not, and says what is there instead.

use std::borrow::Cow;

use bytes::Bytes;

use super::Body;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Empty,
    Confluent,
    AvroContainer,
    AvroSingle,
    Protobuf,
    Compressed,
    Binary,
    Delimited,
    Text,
}

impl Foreign {
    pub fn of(body: &[u8]) -> Self {
        let is_text = |text: &&str| {
            !text.contains(|c: char| c.is_control() && !c.is_whitespace() && c != '\x1b')
        };
        match (body, std::str::from_utf8(body).ok().filter(is_text)) {
            (_, Some(text)) if text.trim().is_empty() => Self::Empty,
            // A message of strings alone can pass for text, but text seldom starts with a newline.
            ([b'\n', ..], _) if is_protobuf(body) => Self::Protobuf,
            (_, Some(text)) if is_delimited(text) => Self::Delimited,
            (_, Some(_)) => Self::Text,
            ([0, _, _, _, _, ..], _) => Self::Confluent,
            ([b'O', b'b', b'j', 1, ..], _) => Self::AvroContainer,
            ([0xc3, 1, ..], _) => Self::AvroSingle,
            ([0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..], _) => Self::Compressed,
            _ if is_protobuf(body) => Self::Protobuf,
            _ => Self::Binary,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "an empty body",
            Self::Confluent => "Confluent-framed Avro or Protobuf",
            Self::AvroContainer => "an Avro container",
            Self::AvroSingle => "single-object Avro",
            Self::Protobuf => "Protobuf",
            Self::Compressed => "compressed data",
            Self::Binary => "binary data",
            Self::Delimited => "CSV or similar text",
            Self::Text => "text",
        }
    }

    /// Someone meant to send this, as opposed to JSON gone wrong.
    pub fn has_schema(self) -> bool {
        matches!(self, Self::Confluent | Self::AvroContainer | Self::AvroSingle | Self::Protobuf)
    }
}

fn is_delimited(text: &str) -> bool {
    let parts = |delimiter| text.split(delimiter).filter(|part| !part.starts_with(' ')).count();
    !text.contains("\":") && [',', ';', '\t'].into_iter().any(|delimiter| parts(delimiter) > 2)
}

/// Whether it is a run of whole fields in Protobuf's wire format.
fn is_protobuf(mut bytes: &[u8]) -> bool {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
        let digits = bytes.split_off(..=last)?;
        Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }
    fn skip_field(bytes: &mut &[u8]) -> Option<()> {
        let length = match varint(bytes).filter(|tag| tag >> 3 > 0)? & 7 {
            0 => varint(bytes).map(|_| 0)?,
            1 => 8,
            2 => usize::try_from(varint(bytes)?).ok()?,
            5 => 4,
            _ => return None,
        };
        bytes.split_off(..length).map(drop)
    }
    while !bytes.is_empty() {
        if skip_field(&mut bytes).is_none() {
            return false;
        }
    }
    true
}

/// `body`, opened, if what it holds looks like a JSON object or array.
pub fn structured(body: &[u8]) -> Option<Body<'_>> {
    Body::open(body).filter(|opened| match *opened.json {
        [b'{', .., b'}'] => true,
        [b'{' | b'[', ..] => body[0] != b'\n' || !is_protobuf(body),
        _ => false,
    })
}

/// The JSON of a [`structured`] body, which shares the body's memory where it can.
pub fn json_part(body: &Bytes) -> Option<Bytes> {
    Some(match structured(body)?.json {
        Cow::Borrowed(part) => body.slice_ref(part),
        Cow::Owned(json) => json.into(),
    })
}
