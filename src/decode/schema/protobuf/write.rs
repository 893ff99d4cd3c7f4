//! From changed JSON to Protobuf. Only the fields that changed are set in the original message, so
//! the others stay as they are, and so do fields that the schema does not know.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::{
    Cardinality, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage,
    Value,
};
use serde_json::{Map, Value as Json, json};

use super::has_own_notation;
use crate::decode::schema::WriteError;
use crate::model::text::shorten;

/// `before` is the JSON of `data`, and `after` what it is to become.
pub fn write(
    descriptor: &MessageDescriptor,
    data: &[u8],
    before: &str,
    after: &str,
) -> Result<Vec<u8>, WriteError> {
    let parse = |json| serde_json::from_str::<Json>(json).map_err(|_| WriteError::must_be("JSON"));
    let (before, after) = (parse(before)?, parse(after)?);
    let mut message = DynamicMessage::decode(descriptor.clone(), data)
        .map(Value::Message)
        .map_err(|_| WriteError::must_be("Protobuf"))?;
    change(&mut message, &Kind::Message(descriptor.clone()), &before, &after)?;
    Ok(message.as_message().map(Message::encode_to_vec).unwrap_or_default())
}

/// Edits `value` so that its JSON changes from `before` to `after`. For a list, `kind` is the kind
/// of its items. For a map, it is the kind of its entries.
fn change(value: &mut Value, kind: &Kind, before: &Json, after: &Json) -> Result<(), WriteError> {
    match (value, after) {
        _ if before == after => {}
        (Value::List(items), Json::Array(wanted)) => {
            // If one item was removed, remove its original too, so that later items still line up.
            let mut originals: Vec<_> = before.as_array().into_iter().flatten().collect();
            if wanted.len() + 1 == items.len() && originals.len() == items.len() {
                let same = wanted.iter().zip(&originals).take_while(|(a, b)| a == *b).count();
                items.remove(same);
                originals.remove(same);
            }
            items.resize(wanted.len(), Value::default_value(kind));
            for (index, (item, after)) in items.iter_mut().zip(wanted).enumerate() {
                change_item(item, kind, originals.get(index).copied(), after)?;
            }
        }
        (Value::List(_), _) => return Err(WriteError::must_be("an array")),
        (Value::Map(entries), Json::Object(wanted)) => {
            let entry = kind.as_message().ok_or_else(|| WriteError::must_be("a map"))?;
            let (of_keys, kind) =
                (entry.map_entry_key_field(), entry.map_entry_value_field().kind());
            let mut originals = std::mem::take(entries);
            for (name, after) in wanted {
                let key = map_key(&of_keys.kind(), name)?;
                let mut item =
                    originals.remove(&key).unwrap_or_else(|| Value::default_value(&kind));
                change_item(&mut item, &kind, before.get(name), after)?;
                entries.insert(key, item);
            }
        }
        (Value::Map(_), _) => return Err(WriteError::must_be("an object")),
        (Value::Message(message), Json::Object(wanted))
            if !has_own_notation(&message.descriptor()) && !wanted.contains_key("@type") =>
        {
            change_fields(message, before, wanted)?;
        }
        (value, _) => *value = new_value(kind, after)?,
    }
    Ok(())
}

fn change_item(
    item: &mut Value,
    kind: &Kind,
    before: Option<&Json>,
    after: &Json,
) -> Result<(), WriteError> {
    if before.is_none() && after.is_null() {
        return new_value(kind, after).map(|value| *item = value);
    }
    change(item, kind, before.unwrap_or(&Json::Null), after)
}

/// A field that is left out or null is cleared, and then reads as its default.
fn change_fields(
    message: &mut DynamicMessage,
    before: &Json,
    wanted: &Map<String, Json>,
) -> Result<(), WriteError> {
    let descriptor = message.descriptor();
    if let Some(name) = wanted.keys().find(|name| descriptor.get_field_by_name(name).is_none()) {
        return Err(WriteError::unknown_field(name));
    }
    let is_changed = |it: &FieldDescriptor| before.get(it.name()) != wanted.get(it.name());
    for field in descriptor.fields().filter(is_changed) {
        let (name, kind) = (field.name(), field.kind());
        match wanted.get(name).filter(|after| !after.is_null()) {
            Some(after) => change(message.get_field_mut(&field), &kind, &before[name], after)
                .map_err(|misfit| misfit.within(name))?,
            None if field.cardinality() == Cardinality::Required => {
                return Err(WriteError::new("cannot be left out").within(name));
            }
            None => message.clear_field(&field),
        }
    }
    Ok(())
}

fn map_key(kind: &Kind, name: &str) -> Result<MapKey, WriteError> {
    let json = if *kind == Kind::String { json!(name) } else { name.parse().unwrap_or_default() };
    let key = new_value(kind, &json).ok().and_then(Value::into_map_key);
    key.ok_or_else(|| WriteError::new("cannot have such a key"))
}

/// Stricter than Protobuf's own JSON, which would quietly turn a quoted number back into a number.
fn new_value(kind: &Kind, json: &Json) -> Result<Value, WriteError> {
    let small = |number: i64| i32::try_from(number).ok();
    let (value, wanted) = match kind {
        Kind::Bool => (json.as_bool().map(Value::Bool), "true or false"),
        Kind::Double => (json.as_f64().map(Value::F64), "a number"),
        Kind::Float => (json.as_f64().map(|it| Value::F32(it as f32)), "a number"),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
            (json.as_i64().and_then(small).map(Value::I32), "a whole number of 32 bits")
        }
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            (json.as_i64().map(Value::I64), "a whole number of 64 bits")
        }
        Kind::Uint32 | Kind::Fixed32 => (
            json.as_u64().and_then(|it| it.try_into().ok()).map(Value::U32),
            "a whole number of 32 bits, and not negative",
        ),
        Kind::Uint64 | Kind::Fixed64 => {
            (json.as_u64().map(Value::U64), "a whole number of 64 bits, and not negative")
        }
        Kind::String => (json.as_str().map(|it| Value::String(it.to_owned())), "a string"),
        Kind::Bytes => {
            let bytes = json.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            (bytes.map(|bytes| Value::Bytes(bytes.into())), "bytes in base64")
        }
        Kind::Enum(of) => {
            let named = json.as_str().and_then(|name| of.get_value_by_name(name));
            let number = named.map(|it| it.number()).or_else(|| json.as_i64().and_then(small));
            return number.map(Value::EnumNumber).ok_or_else(|| {
                let names: Vec<_> = of.values().map(|it| it.name().to_owned()).collect();
                WriteError::must_be(&format!("one of {}", shorten(&names.join(", "), 100)))
            });
        }
        Kind::Message(of) => {
            let message = DynamicMessage::deserialize(of.clone(), json).map(Value::Message);
            return message
                .map_err(|_| WriteError::must_be(&format!("a valid {}", of.full_name())));
        }
    };
    value.ok_or_else(|| WriteError::must_be(wanted))
}
