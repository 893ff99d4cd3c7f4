//! From changed JSON to Avro's binary encoding.
//!
//! JSON does not say which branch of a union a value was in. So the writer walks the original
//! record along with the JSON, and copies the original bytes of each value that has not changed.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::encoding::encode_varint;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Notation, Type, TypeId, decimal, read};
use crate::decode::schema::WriteError;
use crate::decode::schema::output::{MAX_DEPTH, Output};
use crate::model::text::shorten;

/// Limits backtracking. Nested unions could otherwise be tried in exponentially many ways.
const MAX_FAILED_BRANCHES: usize = 1000;

/// A value of the original record.
struct Original<'a> {
    data: &'a [u8],
    json: String,
}

struct Writer<'t> {
    types: &'t [Type],
    data: Vec<u8>,
    failed_branches: usize,
}

pub fn record(
    types: &[Type],
    id: TypeId,
    mut data: &[u8],
    json: &str,
) -> Result<Vec<u8>, WriteError> {
    let mut writer = Writer { types, data: Vec::with_capacity(data.len()), failed_branches: 0 };
    let original = writer.take_original(id, &mut data);
    writer.value(id, json, original.as_ref(), 0)?;
    Ok(writer.data)
}

fn parse<'j, T: Deserialize<'j>>(json: &'j str, wanted: &str) -> Result<T, WriteError> {
    serde_json::from_str(json).map_err(|_| WriteError::must_be(wanted))
}

fn float(json: &str) -> Result<f64, WriteError> {
    match json {
        r#""NaN""# => Ok(f64::NAN),
        r#""Infinity""# => Ok(f64::INFINITY),
        r#""-Infinity""# => Ok(f64::NEG_INFINITY),
        _ => parse(json, "a number"),
    }
}

pub fn bytes_of(
    json: &str,
    size: Option<usize>,
    notation: Notation,
) -> Result<Vec<u8>, WriteError> {
    let text = || serde_json::from_str::<String>(json).ok();
    let (bytes, wanted) = match notation {
        Notation::Base64 => (
            text().and_then(|text| BASE64_STANDARD.decode(text).ok()),
            size.map_or("bytes in base64".to_owned(), |size| format!("{size} bytes in base64")),
        ),
        Notation::Uuid => {
            (text().and_then(|text| hex::decode(text.replace('-', "")).ok()), "a UUID".to_owned())
        }
        Notation::Decimal { precision, scale } => (
            decimal::from_text(json, precision, scale, size),
            format!("a number of up to {precision} digits, {scale} of them after the point"),
        ),
    };
    let fits = |bytes: &Vec<u8>| size.is_none_or(|size| size == bytes.len());
    bytes.filter(fits).ok_or_else(|| WriteError::must_be(&wanted))
}

impl Writer<'_> {
    fn take_original<'a>(&self, id: TypeId, data: &mut &'a [u8]) -> Option<Original<'a>> {
        let (whole, mut output) = (*data, Output::for_part());
        read::value(self.types, id, data, &mut output, 0).ok()?;
        Some(Original { data: &whole[..whole.len() - data.len()], json: output.finish() })
    }

    /// The items of an original array or map, each with its key. An array's keys are empty.
    fn original_items<'a>(
        &self,
        item: TypeId,
        original: Option<&Original<'a>>,
        are_named: bool,
    ) -> Vec<(&'a str, Original<'a>)> {
        let (mut data, mut items) = (original.map_or(&[][..], |it| it.data), Vec::new());
        let _ = read::each_item(&mut data, |data| {
            let name = if are_named { read::string(data)? } else { "" };
            items.push((name, self.take_original(item, data).ok_or("it was read before")?));
            Ok(())
        });
        items
    }

    fn long(&mut self, number: i64) {
        encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut self.data);
    }

    fn with_length(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.data.extend(bytes);
    }

    fn value(
        &mut self,
        id: TypeId,
        json: &str,
        original: Option<&Original<'_>>,
        depth: usize,
    ) -> Result<(), WriteError> {
        if let Some(same) = original.filter(|original| original.json == json) {
            self.data.extend(same.data);
            return Ok(());
        } else if depth > MAX_DEPTH {
            return Err(WriteError::new("is nested too deeply"));
        }
        match &self.types[id] {
            Type::Null => parse(json, "null")?,
            Type::Boolean => self.data.push(parse::<bool>(json, "true or false")?.into()),
            Type::Int => self.long(parse::<i32>(json, "a whole number of 32 bits")?.into()),
            Type::Long => self.long(parse(json, "a whole number of 64 bits")?),
            Type::Float => self.data.extend((float(json)? as f32).to_le_bytes()),
            Type::Double => self.data.extend(float(json)?.to_le_bytes()),
            Type::String => self.with_length(parse::<String>(json, "a string")?.as_bytes()),
            Type::Bytes(None, notation) => self.with_length(&bytes_of(json, None, *notation)?),
            Type::Bytes(size, notation) => self.data.extend(bytes_of(json, *size, *notation)?),
            Type::Enum(symbols) => {
                let wanted = format!("one of {}", shorten(&symbols.join(", "), 100));
                let symbol: String = parse(json, &wanted)?;
                let index = symbols.iter().position(|known| *known == symbol);
                self.long(index.ok_or_else(|| WriteError::must_be(&wanted))? as i64);
            }
            Type::Union(branches) => self.union(branches, json, original, depth)?,
            Type::Array(item) => {
                let items: Vec<&RawValue> = parse(json, "an array")?;
                let originals = self.original_items(*item, original, false);
                self.long(items.len() as i64);
                for (index, value) in items.iter().enumerate() {
                    let original = originals.get(index).map(|(_, original)| original);
                    self.value(*item, value.get(), original, depth + 1)?;
                }
                self.data.extend((!items.is_empty()).then_some(0));
            }
            Type::Map(item) => {
                let members: BTreeMap<String, &RawValue> = parse(json, "an object")?;
                let originals = BTreeMap::from_iter(self.original_items(*item, original, true));
                self.long(members.len() as i64);
                for (name, value) in &members {
                    self.with_length(name.as_bytes());
                    self.value(*item, value.get(), originals.get(name.as_str()), depth + 1)?;
                }
                self.data.extend((!members.is_empty()).then_some(0));
            }
            Type::Record { fields, .. } => self.fields(fields, json, original, depth)?,
        }
        Ok(())
    }

    /// Writes a record's fields. A missing field is written as null, if its type allows that.
    fn fields(
        &mut self,
        fields: &[(String, TypeId)],
        json: &str,
        original: Option<&Original<'_>>,
        depth: usize,
    ) -> Result<(), WriteError> {
        let members: BTreeMap<String, &RawValue> = parse(json, "an object")?;
        if let Some(name) = members.keys().find(|it| fields.iter().all(|(name, _)| name != *it)) {
            return Err(WriteError::unknown_field(name));
        }
        let mut data = original.map(|original| original.data);
        for (name, field) in fields {
            let original = data.as_mut().and_then(|data| self.take_original(*field, data));
            let written = match members.get(name) {
                Some(value) => self.value(*field, value.get(), original.as_ref(), depth + 1),
                None => (self.value(*field, "null", None, depth + 1))
                    .map_err(|_| WriteError::new("cannot be left out")),
            };
            written.map_err(|misfit| misfit.within(name))?;
        }
        Ok(())
    }

    /// Writes a union. The value keeps its original branch if it still fits, and otherwise takes
    /// the first branch that fits.
    fn union(
        &mut self,
        branches: &[TypeId],
        json: &str,
        original: Option<&Original<'_>>,
        depth: usize,
    ) -> Result<(), WriteError> {
        let own = original.and_then(|Original { data, json }| {
            let mut data = *data;
            let branch = *read::choice(&mut data, branches).ok()?;
            Some((branch, Original { data, json: json.clone() }))
        });
        let mut order: Vec<_> = branches.iter().copied().enumerate().collect();
        // The first failure is the one reported. "Must be null" is the least helpful, so the null
        // branch is tried last unless the value is null.
        order.sort_by_key(|(_, branch)| {
            let is_own = own.as_ref().is_some_and(|(own, _)| own == branch);
            (matches!(self.types[*branch], Type::Null) != (json == "null"), !is_own)
        });
        let (start, mut first_misfit) = (self.data.len(), None);
        for (index, branch) in order {
            let original = own.as_ref().filter(|(own, _)| *own == branch).map(|(_, it)| it);
            self.long(index as i64);
            let Err(misfit) = self.value(branch, json, original, depth) else { return Ok(()) };
            first_misfit.get_or_insert(misfit);
            self.data.truncate(start);
            self.failed_branches += 1;
            if self.failed_branches > MAX_FAILED_BRANCHES {
                break;
            }
        }
        Err(first_misfit.unwrap_or_else(|| WriteError::new("can hold no value")))
    }
}
