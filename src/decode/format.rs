//! The formats in which a body can hold JSON. The observer, the faults and redaction all open a
//! body here, and put their edits back here. A format that needs a schema is turned into JSON before
//! that, by [`super::schema`].

use std::borrow::Cow;

use super::{json, schema};
use crate::model::encoding::unmarked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The body is the JSON, apart from white space and a byte order mark.
    Plain,
    /// A schema registry's frame stands before it.
    Registry,
    /// It was serialised twice, as when a JSON serialiser is handed JSON text.
    Quoted,
}

/// A body that is opened to its JSON.
pub struct Body<'a> {
    pub format: Format,
    /// What should be JSON. Nothing has checked that, because each reader parses it anyway.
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

    /// The body in the same format and the same frame, with `json` in place of its own.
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
