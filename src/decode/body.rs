//! Gets at the JSON in a body, or says what is there instead.

use bytes::Bytes;

use super::json;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// A zero, then the schema's id in four bytes.
const CONFLUENT_FRAME_BYTES: usize = 5;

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

/// The part of `body` that looks like a JSON object or array.
pub fn json_part(body: &Bytes) -> Option<Bytes> {
    let framed = body.get(CONFLUENT_FRAME_BYTES..).filter(|_| body[0] == 0);
    let text = framed.or(body.strip_prefix(BYTE_ORDER_MARK)).unwrap_or(body).trim_ascii();
    match text {
        [b'{', .., b'}'] => Some(body.slice_ref(text)),
        _ if framed.is_some() => None,
        [b'{' | b'[', ..] if body[0] != b'\n' || !is_protobuf(body) => Some(body.slice_ref(text)),
        // Serialised twice, as when a JSON serialiser is handed JSON text.
        [b'"', b'{', .., b'}', b'"'] => {
            Some(json::string(std::str::from_utf8(text).ok()?)?.into_owned().into())
        }
        _ => None,
    }
}

/// Bytes that are not UTF-8 are most often Windows-1252, and read so they at least stay distinct.
pub fn repair(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&encoding_rs::WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0);
    }
    text
}
