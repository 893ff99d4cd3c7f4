//! The paths that users write to name a part of a message, for every flag that takes one.

mod globs;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;

pub use globs::Globs;
pub use walk::{Stop, find, walk};

use super::json::Member;
use super::search::header_value;
use super::value::Raw;
use crate::model::Message;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Path {
    /// Keys and array indexes, separated by dots. A key may itself contain dots.
    Body(String),
    Header(String),
    Key,
    Topic,
}

impl Path {
    pub fn parse(text: &str) -> Self {
        match (text, text.strip_prefix("header:")) {
            ("@key", _) => Self::Key,
            ("@topic", _) => Self::Topic,
            (_, Some(name)) => Self::Header(name.to_owned()),
            (_, None) => Self::Body(Self::dotted(text)),
        }
    }

    /// Turns the spellings of jq and `JSONPath`, such as `$.items[0].sku`, into `items.0.sku`.
    pub fn dotted(text: &str) -> String {
        let text = text.strip_prefix('$').filter(|it| it.starts_with(['.', '['])).unwrap_or(text);
        let text = text.strip_prefix('.').unwrap_or(text).replace("[]", "");
        text.strip_prefix('[').unwrap_or(&text).replace('[', ".").replace(']', "")
    }

    /// The paths that `text` may mean, in the order to try them. A body can have a key such as
    /// `@key` or `tags[0]`, so the text is first tried literally.
    pub fn readings(text: &str) -> Vec<Self> {
        let mut readings = vec![Self::Body(text.to_owned()), Self::parse(text)];
        readings.dedup();
        readings
    }

    pub fn is_in_body(&self) -> bool {
        matches!(self, Self::Body(_))
    }

    /// The value at this path, as JSON or plain text, for a fault to compare. `json` is the body's
    /// JSON. `message` is `None` for a model or tool call.
    pub fn value<'a>(
        &self,
        message: Option<&'a Message>,
        json: Option<&'a str>,
    ) -> Option<&'a str> {
        match self {
            Self::Body(path) => walk(json?, path).arrived(),
            _ => follow(self, message?, &[]).map(Raw::written),
        }
    }
}

/// The value at a mapping's `path`. `members` are those of the event's object.
pub fn follow<'a>(path: &Path, message: &'a Message, members: &[Member<'a>]) -> Option<Raw<'a>> {
    match path {
        Path::Body(path) => find(members, path).map(Raw::Json),
        Path::Header(wanted) => {
            let mut named = message.headers().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named.find_map(|(_, value)| header_value(value?))
        }
        Path::Key => header_value(message.key()?),
        Path::Topic => Some(Raw::Plain(&message.topic)),
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(path) => f.write_str(path),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Key => f.write_str("@key"),
            Self::Topic => f.write_str("@topic"),
        }
    }
}
