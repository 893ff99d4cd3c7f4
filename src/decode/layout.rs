//! Locates the values that the decoder would read in a body, so that they can be replaced without
//! making the body unreadable.

use std::ops::Range;

use bytes::Bytes;

use super::body::{self, NonJson};
use super::json::{self, Member};
use super::{Body, MAX_BATCH, MAX_DEPTH, envelope, profile, spans, wrapped_batch};
use crate::model::encoding::repair;

/// A body whose JSON the decoder can read.
pub struct Layout<'a> {
    /// A copy of `written` that is strict JSON. Each `NaN` or `Infinity` is replaced by a number of
    /// the same length, so offsets are the same in both.
    json: String,
    written: String,
    body: Body<'a>,
}

/// A value that the decoder extracts from its container, such as an event in a batch or an
/// attribute of a span.
pub struct Part {
    /// The value's name once it is extracted. It is empty for an event.
    pub name: String,
    pub span: Range<usize>,
    /// The value is a base64 string, and `name` refers to its decoded content.
    pub is_base64: bool,
}

impl<'a> Layout<'a> {
    pub fn of(body: &'a [u8]) -> Option<Self> {
        let body = body::structured(body)?;
        let written = repair(&body.json);
        let json = json::replace_non_finite(&written, |word| &"111111111"[..word.len()])
            .unwrap_or_else(|| written.clone());
        if json::is_deeper_than(&json, MAX_DEPTH) {
            return None;
        }
        serde_json::from_str::<serde::de::IgnoredAny>(&json).ok()?;
        Some(Self { json, written, body })
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    /// The whole document, followed by every value that the decoder extracts from it. Returns
    /// `None` if the decoder would give up before the end.
    pub fn parts(&self) -> Option<Vec<Part>> {
        let (mut parts, members) = (vec![self.part("", &self.json)], json::members(&self.json));
        let array = Some(&*self.json).filter(|text| text.starts_with('['));
        let Some(array) = array.or_else(|| wrapped_batch(&members)) else {
            self.add_inner_parts(&members, &mut parts)?;
            return Some(parts);
        };
        for item in json::items(array).ok()? {
            parts.push(self.part("", item));
            self.add_inner_parts(&json::members(item), &mut parts)?;
        }
        Some(parts)
    }

    fn add_inner_parts(&self, object: &[Member<'_>], parts: &mut Vec<Part>) -> Option<()> {
        let spans = spans::find(object).unwrap_or_default();
        if spans.len() > MAX_BATCH {
            return None;
        }
        parts
            .extend(spans::Fields::in_place(&spans).map(|field| self.part(field.key, field.value)));
        parts.extend(profile::wrapped(object).into_iter().map(|inner| self.part("", inner)));
        let encoded = object.iter().filter(|member| member.key == envelope::BASE64_DATA);
        parts.extend(encoded.map(|it| Part { is_base64: true, ..self.part("data", it.value) }));
        Some(())
    }

    fn part(&self, name: &str, value: &str) -> Part {
        let start = value.as_ptr().addr() - self.json.as_ptr().addr();
        Part { name: name.to_owned(), span: start..start + value.len(), is_base64: false }
    }

    /// The body in its original frame, with these ranges of [`Self::json`] replaced. An edit whose
    /// range lies inside another is skipped.
    pub fn replace(&self, mut edits: Vec<(Range<usize>, String)>) -> Bytes {
        edits.sort_by_key(|(span, _)| span.start);
        let (mut text, mut copied) = (String::with_capacity(self.written.len()), 0);
        for (span, replacement) in edits {
            if span.start >= copied {
                text.extend([&self.written[copied..span.start], &replacement]);
                copied = span.end;
            }
        }
        text += &self.written[copied..];
        self.body.close(text.as_bytes()).into()
    }
}

/// A replacement for the body `unreadable`, which holds only the short `text`. It starts with the
/// magic bytes of the same format, so that the decoder treats both alike. For example, an Avro
/// message makes an event from its key and headers, and plain text does not.
pub fn stand_in_for(unreadable: &[u8], text: &str) -> Bytes {
    let start: &[u8] = match NonJson::of(unreadable) {
        NonJson::Empty => return Bytes::copy_from_slice(unreadable),
        NonJson::Confluent => &unreadable[..5],
        NonJson::AvroContainer => b"Obj\x01",
        NonJson::AvroSingle => b"\xc3\x01",
        NonJson::Protobuf => &[b'\n', text.len() as u8],
        NonJson::Compressed => b"\x1f\x8b",
        NonJson::Binary => b"\xff",
        NonJson::Delimited | NonJson::Text => b"text ",
    };
    [start, text.as_bytes()].concat().into()
}
