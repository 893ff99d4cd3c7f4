//! The ways in which a body can hold JSON. The observer, the faults and redaction all use this
//! module to get the JSON out of a body and to put edited JSON back. A format that needs a schema
//! is first turned into JSON by [`super::schema`].

use std::borrow::Cow;

use super::{json, schema};
use crate::model::encoding::unmarked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The body is the JSON, apart from white space and a byte order mark.
    Plain,
    /// The JSON follows a schema registry's frame: a magic byte and a schema id.
    Registry,
    /// The JSON was serialised twice, so the body is a JSON string that contains it.
    Quoted,
}

/// A body, split into its JSON and the bytes around that.
pub struct Body<'a> {
    pub format: Format,
    /// The bytes that should be JSON. They are not validated, because each reader parses them
    /// anyway.
    pub json: Cow<'a, [u8]>,
    before: &'a [u8],
    after: &'a [u8],
}

impl<'a> Body<'a> {
    /// `None` if `body` is in a format that cannot be read as JSON. Only a body that was
    /// serialised twice is copied.
    pub fn open(body: &'a [u8]) -> Option<Self> {
        let framed = schema::length_of_id(body).map(|length| &body[length..]);
        let rest = framed.unwrap_or_else(|| unmarked(body)).trim_ascii_start();
        let (before, inside) = (&body[..body.len() - rest.len()], rest.trim_ascii_end());
        let (format, json) = match (framed, inside) {
            (Some(_), [b'{', .., b'}']) => (Format::Registry, inside.into()),
            (Some(_), _) => return None,
            (None, [b'"', b'{', .., b'}', b'"']) => {
                let text = json::string(std::str::from_utf8(inside).ok()?)?;
                (Format::Quoted, text.into_owned().into_bytes().into())
            }
            (None, _) => (Format::Plain, inside.into()),
        };
        Some(Self { format, json, before, after: &rest[inside.len()..] })
    }

    /// Rebuilds the body in its original format and frame, with `json` in place of its own JSON.
    pub fn close(&self, json: &[u8]) -> Vec<u8> {
        match self.format {
            Format::Plain | Format::Registry => [self.before, json, self.after].concat(),
            Format::Quoted => {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(json)).to_string();
                [self.before, quoted.as_bytes(), self.after].concat()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_goes_back_in_the_framing_that_it_came_from() {
        for (framed, format) in [
            ("\u{feff} {\"a\":1}\r\n", Format::Plain),
            ("\0\0\0\0\n{\"a\":1}\n", Format::Registry),
            ("\x01sixteen-byte-id.{\"a\":1}", Format::Registry),
            (r#" "{\"a\":1}""#, Format::Quoted),
        ] {
            let body = Body::open(framed.as_bytes()).unwrap();
            assert_eq!((body.format, &*body.json), (format, br#"{"a":1}"#.as_slice()));
            assert_eq!(body.close(br#"{"a":22}"#), framed.replace('1', "22").as_bytes());
        }
        assert!(Body::open(b"\0\0\0\0\x07\x0aavro").is_none());
    }
}
