//! From Protobuf to JSON.
//!
//! It differs from Protobuf's own JSON so that a record reads like any other event: fields keep
//! their declared names, 64-bit integers are numbers, and fields at their default are shown. Maps
//! are sorted, so equal records give equal text.

use bytes::Bytes;
use prost_reflect::prost::encoding::{WireType, decode_key};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage,
    SerializeOptions, Value,
};

use super::has_own_notation;
use crate::decode::schema::output::{CUT_SHORT, MAX_DEPTH, Output, Reading, TOO_DEEP};
use crate::decode::schema::take_varint;

/// The most values in one record. A value may take one byte in the record, but takes about a
/// hundred bytes of memory while it is read.
const MAX_VALUES: usize = 500_000;
const TOO_MANY: &str = "it holds more than 500,000 values";

pub fn read(descriptor: &MessageDescriptor, data: &[u8]) -> Reading<String> {
    let mut reader = Reader { output: Output::for_record(data), values: 0 };
    let message = reader.parse(descriptor, Bytes::copy_from_slice(data), 0)?;
    reader.message(&message, 0)?;
    Ok(reader.output.finish())
}

struct Reader {
    output: Output,
    values: usize,
}

impl Reader {
    /// Fields of type `bytes` are slices of `data`, so nested `Any` values are not copied at each
    /// level.
    fn parse(
        &mut self,
        of: &MessageDescriptor,
        data: Bytes,
        depth: usize,
    ) -> Reading<DynamicMessage> {
        self.count_values(Some(of), &mut &data[..], depth)?;
        DynamicMessage::decode(of.clone(), data).map_err(|_| "a field is not of its declared type")
    }

    /// Counts values without decoding them, to reject a record that has too many before memory is
    /// allocated. Reads to the end of `data`, or of the current group.
    fn count_values(
        &mut self,
        of: Option<&MessageDescriptor>,
        data: &mut &[u8],
        depth: usize,
    ) -> Reading {
        while !data.is_empty() {
            self.values += 1;
            if self.values > MAX_VALUES {
                return Err(TOO_MANY);
            } else if depth > MAX_DEPTH {
                return Err(TOO_DEEP);
            }
            let (tag, wire_type) =
                decode_key(data).map_err(|_| "it is cut short, or not Protobuf")?;
            let kind = of.and_then(|it| it.get_field(tag)).map(|field| field.kind());
            let length = match wire_type {
                WireType::Varint => take_varint(data).map(|_| 0),
                WireType::SixtyFourBit => Some(8),
                WireType::ThirtyTwoBit => Some(4),
                WireType::LengthDelimited => take_varint(data),
                WireType::StartGroup => {
                    self.count_values(kind.as_ref().and_then(Kind::as_message), data, depth + 1)?;
                    continue;
                }
                WireType::EndGroup => break,
            };
            let content = length.and_then(|it| data.split_off(..usize::try_from(it).ok()?));
            let mut content = content.ok_or(CUT_SHORT)?;
            match kind.filter(|_| wire_type == WireType::LengthDelimited) {
                Some(Kind::Message(inner)) => {
                    self.count_values(Some(&inner), &mut content, depth + 1)?;
                }
                None | Some(Kind::String | Kind::Bytes) => {}
                Some(Kind::Float | Kind::Fixed32 | Kind::Sfixed32) => {
                    self.values += content.len() / 4;
                }
                Some(Kind::Double | Kind::Fixed64 | Kind::Sfixed64) => {
                    self.values += content.len() / 8;
                }
                // Packed varints. Each ends in a byte below 0x80.
                Some(_) => self.values += content.iter().filter(|byte| **byte < 0x80).count(),
            }
        }
        if self.values > MAX_VALUES { Err(TOO_MANY) } else { Ok(()) }
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Reading {
        if let Some(json) = own_notation(message) {
            self.output.value(&json);
            return Ok(());
        }
        self.output.raw("{");
        match self.content_of_any(message, depth) {
            Some((url, content)) => {
                self.output.member("@type");
                self.output.value(&url);
                if let Some(json) = own_notation(&content) {
                    self.output.member("value");
                    self.output.value(&json);
                } else {
                    self.fields(&content, depth)?;
                }
            }
            None => self.fields(message, depth)?,
        }
        self.output.raw("}");
        Ok(())
    }

    /// What an `Any` holds, if the schema knows that type.
    fn content_of_any(
        &mut self,
        any: &DynamicMessage,
        depth: usize,
    ) -> Option<(String, DynamicMessage)> {
        let descriptor =
            Some(any.descriptor()).filter(|it| it.full_name() == "google.protobuf.Any")?;
        let (url, data) = (any.get_field_by_number(1)?, any.get_field_by_number(2)?);
        let (url, data) = (url.as_str()?, data.as_bytes()?);
        let of = descriptor.parent_pool().get_message_by_name(url.rsplit('/').next()?)?;
        Some((url.to_owned(), self.parse(&of, data.clone(), depth).ok()?))
    }

    fn fields(&mut self, message: &DynamicMessage, depth: usize) -> Reading {
        let is_shown =
            |field: &FieldDescriptor| !field.supports_presence() || message.has_field(field);
        for field in message.descriptor().fields().filter(is_shown) {
            self.output.member(field.name());
            self.value(&message.get_field(&field), &field.kind(), depth + 1)?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value, kind: &Kind, depth: usize) -> Reading {
        self.output.check(depth)?;
        match value {
            Value::Bool(it) => self.output.value(it),
            Value::I32(it) => self.output.value(it),
            Value::I64(it) => self.output.value(it),
            Value::U32(it) => self.output.value(it),
            Value::U64(it) => self.output.value(it),
            Value::F32(it) => self.output.float(*it),
            Value::F64(it) => self.output.float(*it),
            Value::String(it) => self.output.value(it),
            Value::Bytes(it) => self.output.bytes(it),
            Value::EnumNumber(number) => {
                match kind.as_enum().and_then(|it| it.get_value(*number)) {
                    Some(known) => self.output.value(known.name()),
                    None => self.output.value(number),
                }
            }
            Value::Message(message) => self.message(message, depth)?,
            Value::List(items) => {
                self.output.raw("[");
                for item in items {
                    self.output.item();
                    self.value(item, kind, depth + 1)?;
                }
                self.output.raw("]");
            }
            Value::Map(entries) => {
                let of_values = kind.as_message().map(|entry| entry.map_entry_value_field().kind());
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                self.output.raw("{");
                for (key, value) in entries {
                    self.output.member(&name_of(key));
                    self.value(value, of_values.as_ref().unwrap_or(kind), depth + 1)?;
                }
                self.output.raw("}");
            }
        }
        Ok(())
    }
}

/// The special JSON form of a well-known type, such as a timestamp. Returns `None` for other types,
/// and for a value that the form cannot show, such as a time after the year 9999.
fn own_notation(message: &DynamicMessage) -> Option<serde_json::Value> {
    if !has_own_notation(&message.descriptor()) {
        return None;
    }
    let options = SerializeOptions::new().stringify_64_bit_integers(false);
    let mut json = message.serialize_with_options(serde_json::value::Serializer, &options).ok()?;
    json.sort_all_objects();
    Some(json)
}

fn name_of(key: &MapKey) -> String {
    match key {
        MapKey::Bool(it) => it.to_string(),
        MapKey::I32(it) => it.to_string(),
        MapKey::I64(it) => it.to_string(),
        MapKey::U32(it) => it.to_string(),
        MapKey::U64(it) => it.to_string(),
        MapKey::String(it) => it.clone(),
    }
}
