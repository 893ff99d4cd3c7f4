//! Decides whether a body holds JSON, and identifies its format if it does not.

use std::borrow::Cow;

use bytes::Bytes;

use super::Body;

/// The format of a body that is not a JSON object or array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonJson {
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

impl NonJson {
    pub fn of(body: &[u8]) -> Self {
        let is_text = |text: &&str| {
            !text.contains(|c: char| c.is_control() && !c.is_whitespace() && c != '\x1b')
        };
        match (body, std::str::from_utf8(body).ok().filter(is_text)) {
            (_, Some(text)) if text.trim().is_empty() => Self::Empty,
            // Protobuf that holds only strings can look like text. It starts with 0x0a, the tag of
            // field 1, which is also a newline. Real text seldom starts with one.
            ([b'\n', ..], _) if is_protobuf(body) => Self::Protobuf,
            (_, Some(text)) if is_delimited(text) => Self::Delimited,
            (_, Some(_)) => Self::Text,
            // Confluent's frame is a zero byte and a schema id of four bytes.
            ([0, _, _, _, _, ..], _) => Self::Confluent,
            ([b'O', b'b', b'j', 1, ..], _) => Self::AvroContainer,
            ([0xc3, 1, ..], _) => Self::AvroSingle,
            // The magic numbers of gzip and zstd.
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

    /// Whether this format needs a schema. Such a body was sent on purpose, and is not damaged
    /// JSON.
    pub fn has_schema(self) -> bool {
        matches!(self, Self::Confluent | Self::AvroContainer | Self::AvroSingle | Self::Protobuf)
    }
}

fn is_delimited(text: &str) -> bool {
    let parts = |delimiter| text.split(delimiter).filter(|part| !part.starts_with(' ')).count();
    !text.contains("\":") && [',', ';', '\t'].into_iter().any(|delimiter| parts(delimiter) > 2)
}

/// Whether `bytes` are a sequence of complete fields in Protobuf's wire format.
fn is_protobuf(mut bytes: &[u8]) -> bool {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
        let digits = bytes.split_off(..=last)?;
        Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }
    fn skip_field(bytes: &mut &[u8]) -> Option<()> {
        // A tag is a field number above three bits of wire type: 0 for a varint, 1 for 64 bits, 2
        // for a value with a length, and 5 for 32 bits.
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

/// Opens `body` if its content looks like a JSON object or array.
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
