//! From Avro's binary encoding to JSON. A union is shown as its value alone.

use super::{Notation, Type, TypeId, decimal};
use crate::decode::schema::output::{CUT_SHORT, Output, Reading};
use crate::decode::schema::{guid, take_zigzag};

/// Takes one value off the front of `data`.
pub fn value(
    types: &[Type],
    id: TypeId,
    data: &mut &[u8],
    output: &mut Output,
    depth: usize,
) -> Reading {
    output.check(depth)?;
    match &types[id] {
        Type::Null => output.raw("null"),
        Type::Boolean => match array(data)? {
            [0] => output.raw("false"),
            [1] => output.raw("true"),
            _ => return Err("a boolean is neither true nor false"),
        },
        Type::Int => output.value(&i32::try_from(long(data)?).map_err(|_| "an int is too large")?),
        Type::Long => output.value(&long(data)?),
        Type::Float => output.float(f32::from_le_bytes(array(data)?)),
        Type::Double => output.float(f64::from_le_bytes(array(data)?)),
        Type::String => output.value(string(data)?),
        Type::Bytes(size, notation) => match (bytes(data, *size)?, *notation) {
            (bytes, Notation::Uuid) if bytes.len() == size_of::<u128>() => {
                output.value(&guid(bytes));
            }
            (bytes, Notation::Decimal { scale, .. }) => match decimal::to_text(bytes, scale) {
                Some(number) => output.raw(&number),
                None => output.bytes(bytes),
            },
            (bytes, _) => output.bytes(bytes),
        },
        Type::Enum(symbols) => output.value(choice(data, symbols)?),
        // The depth can stay the same, because a union cannot directly hold another union.
        Type::Union(branches) => value(types, *choice(data, branches)?, data, output, depth)?,
        Type::Array(item) => {
            output.raw("[");
            each_item(data, |data| {
                output.item();
                value(types, *item, data, output, depth + 1)
            })?;
            output.raw("]");
        }
        Type::Map(item) => {
            output.raw("{");
            each_item(data, |data| {
                output.member(string(data)?);
                value(types, *item, data, output, depth + 1)
            })?;
            output.raw("}");
        }
        Type::Record { fields, .. } => {
            output.raw("{");
            for (name, field) in fields {
                output.member(name);
                value(types, *field, data, output, depth + 1)?;
            }
            output.raw("}");
        }
    }
    Ok(())
}

fn long(data: &mut &[u8]) -> Reading<i64> {
    take_zigzag(data).ok_or(CUT_SHORT)
}

fn array<const N: usize>(data: &mut &[u8]) -> Reading<[u8; N]> {
    bytes(data, Some(N))?.try_into().map_err(|_| CUT_SHORT)
}

fn bytes<'a>(data: &mut &'a [u8], size: Option<usize>) -> Reading<&'a [u8]> {
    let size = match size {
        Some(size) => size,
        None => usize::try_from(long(data)?).map_err(|_| "a length is negative")?,
    };
    data.split_off(..size).ok_or(CUT_SHORT)
}

pub fn string<'a>(data: &mut &'a [u8]) -> Reading<&'a str> {
    std::str::from_utf8(bytes(data, None)?).map_err(|_| "a string is not UTF-8")
}

pub fn choice<'c, T>(data: &mut &[u8], choices: &'c [T]) -> Reading<&'c T> {
    let index = usize::try_from(long(data)?).ok();
    index.and_then(|index| choices.get(index)).ok_or("a union or an enum has no such member")
}

/// Calls `item` for each item of an array or a map. Items come in blocks that each start with a
/// count. The count is untrusted, so no memory is reserved from it.
pub fn each_item<'a>(
    data: &mut &'a [u8],
    mut item: impl FnMut(&mut &'a [u8]) -> Reading,
) -> Reading {
    loop {
        let count = long(data)?;
        if count == 0 {
            return Ok(());
        } else if count < 0 {
            let _size_in_bytes = long(data)?;
        }
        (0..count.unsigned_abs()).try_for_each(|_| item(data))?;
    }
}
