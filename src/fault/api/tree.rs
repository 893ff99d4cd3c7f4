//! Helpers for reading and building JSON values, none of which panics on an unexpected shape.

use serde_json::{Map, Value, json};

/// The most choices, blocks or tool calls that are read from one reply.
const MAX_ITEMS: u64 = 1024;
const MIN_FRAGMENT_CHARS: usize = 8;
const MAX_FRAGMENTS: usize = 256;

/// The elements of an array. Any other value but null counts as an array of one.
pub fn one_or_more(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The sum of the counts that `holder` has under these names.
pub fn sum(holder: &Value, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| holder[name].as_u64()).fold(0, u64::saturating_add)
}

/// The member `name` of `holder`, which is made an object if it is not one.
pub fn member<'a>(holder: &'a mut Value, name: &str) -> &'a mut Value {
    if !holder.is_object() {
        *holder = Value::Object(Map::new());
    }
    &mut holder[name]
}

/// The element at `index` of `list`, which is made long enough.
pub fn element(list: &mut Value, index: u64) -> Option<&mut Value> {
    if !list.is_array() {
        *list = Value::Array(Vec::new());
    }
    let items = list.as_array_mut().filter(|_| index < MAX_ITEMS)?;
    if items.len() <= index as usize {
        items.resize(index as usize + 1, json!({}));
    }
    items.get_mut(index as usize)
}

pub fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// Copies the members of `from` into `onto`, skipping nulls and those named in `except`.
pub fn overlay(onto: &mut Value, from: &Value, except: &[&str]) {
    for (name, value) in members(from) {
        if !value.is_null() && !except.contains(&name) && onto[name] != *value {
            *member(onto, name) = value.clone();
        }
    }
}

/// Adds a fragment to a text or a list.
pub fn append(whole: &mut Value, fragment: &Value) {
    match (whole, fragment) {
        (_, Value::Null) => {}
        (Value::String(whole), Value::String(fragment)) => whole.push_str(fragment),
        (Value::Array(whole), Value::Array(fragment)) => whole.extend_from_slice(fragment),
        (whole, fragment) => *whole = fragment.clone(),
    }
}

/// Splits `text` into the pieces in which to stream it.
pub fn fragments(text: &str) -> Vec<String> {
    let size = text.chars().count().div_ceil(MAX_FRAGMENTS).max(MIN_FRAGMENT_CHARS);
    let starts: Vec<_> = text.char_indices().step_by(size).map(|(at, _)| at).collect();
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    starts.iter().zip(ends).map(|(start, end)| text[*start..end].to_owned()).collect()
}

/// Cuts what `holder` has at the JSON pointer `at` to its first half, if that is a string.
pub fn halve(holder: &mut Value, at: &str) {
    if let Some(Value::String(text)) = holder.pointer_mut(at) {
        text.truncate(text.floor_char_boundary(text.len() / 2));
    }
}

/// Truncates `blocks` at the first block that is not reasoning. If that block is text, its first
/// half is kept, and otherwise it is dropped. No tool call remains.
pub fn cut_blocks(blocks: &mut Vec<Value>, is_reasoning: impl Fn(&Value) -> bool) {
    let Some(first) = blocks.iter().position(|block| !is_reasoning(block)) else { return };
    halve(&mut blocks[first], "/text");
    let has_text = blocks[first]["text"].as_str().is_some_and(|text| !text.is_empty());
    blocks.truncate(first + usize::from(has_text));
}

/// `value` with these members replaced.
pub fn with<const N: usize>(value: &Value, changes: [(&str, Value); N]) -> Value {
    let mut changed = value.clone();
    for (name, value) in changes {
        *member(&mut changed, name) = value;
    }
    changed
}
