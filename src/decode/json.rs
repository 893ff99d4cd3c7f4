//! Reads JSON without copying it: every value is a slice of the original text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// The key without its quotes. Escapes are not decoded.
    pub key: &'a str,
    pub value: &'a str,
}

struct Collect<'a, 'b>(&'b mut Vec<Member<'a>>);

impl<'a> Visitor<'a> for Collect<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = between_quotes(key.get()).unwrap_or_default();
            self.0.push(Member { key, value: value.get() });
        }
        Ok(())
    }
}

/// The members of `object`, or an error if it is not a well-formed JSON object.
pub fn parse(object: &str) -> serde_json::Result<Vec<Member<'_>>> {
    if let Some(members) = super::scan::members(object) {
        return Ok(members);
    }
    let mut members = Vec::new();
    let mut reader = serde_json::Deserializer::from_str(object);
    reader.deserialize_map(Collect(&mut members))?;
    reader.end().map(|()| members)
}

/// The members of `value`, or an empty list if it is not a well-formed object.
pub fn members(value: &str) -> Vec<Member<'_>> {
    if value.starts_with('{') { parse(value).unwrap_or_default() } else { Vec::new() }
}

pub fn items(array: &str) -> serde_json::Result<Vec<&str>> {
    Ok(serde_json::from_str::<Vec<&RawValue>>(array)?.into_iter().map(RawValue::get).collect())
}

pub fn get<'a>(members: &[Member<'a>], key: &str) -> Option<&'a str> {
    members.iter().find(|member| member.key == key).map(|member| member.value)
}

fn between_quotes(value: &str) -> Option<&str> {
    value.strip_prefix('"')?.strip_suffix('"')
}

#[inline]
pub fn unescape(text: &str) -> Cow<'_, str> {
    if super::scan::has_backslash(text.as_bytes()) {
        without_escapes(text)
    } else {
        Cow::Borrowed(text)
    }
}

fn without_escapes(text: &str) -> Cow<'_, str> {
    // A lone surrogate cannot be decoded, so text that has one keeps its escapes.
    serde_json::from_str(&format!("\"{text}\"")).map_or(Cow::Borrowed(text), Cow::Owned)
}

#[inline]
pub fn string(value: &str) -> Option<Cow<'_, str>> {
    between_quotes(value).map(unescape)
}

/// A string's content, or a number as it was written.
#[inline]
pub fn scalar(value: &str) -> Option<Cow<'_, str>> {
    let is_number = || value.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    string(value).or_else(|| is_number().then_some(Cow::Borrowed(value)))
}

/// Whether `inner` is a slice of `outer`.
pub fn holds(outer: &str, inner: &str) -> bool {
    outer.as_bytes().as_ptr_range().contains(&inner.as_ptr())
}

fn is_same(a: &str, b: &str) -> bool {
    a.as_ptr() == b.as_ptr()
}

/// The dotted path from `outer` to `inner`, which is a slice of it.
pub fn path_of(outer: &str, inner: &str) -> String {
    let (mut here, mut steps) = (outer, Vec::new());
    while !is_same(here, inner) {
        let named = members(here).into_iter().map(|m| (unescape(m.key).into_owned(), m.value));
        let numbered = items(here).unwrap_or_default().into_iter().enumerate();
        let mut children = named.chain(numbered.map(|(index, item)| (index.to_string(), item)));
        let Some((step, child)) = children.find(|(_, child)| holds(child, inner)) else { break };
        steps.push(step);
        here = child;
    }
    steps.join(".")
}

/// Writes `object` without the members whose values are in `cuts`. Values are matched by address,
/// so they must be slices of the same text. Writes nothing if no member is left.
pub fn write_without(object: &[Member<'_>], cuts: &[&str], out: &mut String) {
    let start = out.len();
    for member in object.iter().filter(|m| !cuts.iter().any(|cut| is_same(cut, m.value))) {
        let before = out.len();
        out.extend([if before == start { "{\"" } else { ",\"" }, member.key, "\":"]);
        if member.value.starts_with('{') && cuts.iter().any(|cut| holds(member.value, cut)) {
            let after_key = out.len();
            write_without(&members(member.value), cuts, out);
            if out.len() == after_key {
                out.truncate(before);
            }
        } else {
            out.push_str(member.value);
        }
    }
    if out.len() > start {
        out.push('}');
    }
}

/// Replaces each `NaN` and `Infinity` with `null`. Python writes these, though JSON forbids them.
/// Returns `None` if there are none.
pub fn without_non_finite(text: &str) -> Option<String> {
    replace_non_finite(text, |_| "null")
}

pub fn replace_non_finite(text: &str, stand_in: fn(&str) -> &'static str) -> Option<String> {
    let (mut mended, mut copied, mut quoted) = (String::new(), 0, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b'N' | b'I' | b'-' if !quoted && at >= copied => {
                let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
                if let Some(word) = words.find(|word| text[at..].starts_with(word)) {
                    mended.extend([&text[copied..at], stand_in(word)]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}

pub fn is_deeper_than(text: &str, limit: usize) -> bool {
    if memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(limit).is_none() {
        return false;
    }
    let (mut depth, mut quoted, mut bytes) = (0_usize, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted && depth == limit => return true,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
