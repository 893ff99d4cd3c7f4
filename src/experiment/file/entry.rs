//! A key and its value in a TOML file, read with errors that name the line.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::model::text::{shorten, suggest};
use crate::model::time::parse_duration;

pub type Parsed<T> = Result<T, String>;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

pub struct Entry<'a> {
    /// The key as it is written in the file.
    pub name: &'a str,
    /// The normalised key: in lower case, with `-` replaced by `_`.
    pub key: String,
    value: &'a Spanned<DeValue<'a>>,
    source: &'a str,
    offset: usize,
}

pub fn line_at(source: &str, offset: usize) -> usize {
    source.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// The table's entries, in the order of the file.
pub fn entries<'a>(table: &'a DeTable<'a>, source: &'a str) -> Vec<Entry<'a>> {
    let entry = |(name, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| Entry {
        name: name.get_ref(),
        key: name.get_ref().to_lowercase().replace('-', "_"),
        value,
        source,
        offset: name.span().start,
    };
    let mut entries: Vec<_> = table.iter().map(entry).collect();
    entries.sort_by_key(|entry| entry.offset);
    entries
}

/// Rejects keys that are equal once normalised. TOML itself only rejects exact repeats.
pub fn distinct(entries: Vec<Entry<'_>>) -> Parsed<Vec<Entry<'_>>> {
    let mut seen = std::collections::HashSet::new();
    match entries.iter().find(|entry| !seen.insert(&entry.key)) {
        Some(again) => Err(again.error("it is given twice")),
        None => Ok(entries),
    }
}

impl<'a> Entry<'a> {
    pub fn at_line(&self, message: impl std::fmt::Display) -> String {
        format!("line {}: {message}", line_at(self.source, self.offset))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> String {
        self.at_line(format_args!("`{}`: {cause}", shorten(self.name, 60)))
    }

    pub fn unknown<'b>(&self, known: impl IntoIterator<Item = &'b str>) -> String {
        let name = shorten(self.name, 60);
        self.at_line(format_args!("unknown key `{name}`; {}", suggest(&name, known)))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn members(&self) -> Parsed<Vec<Self>> {
        let table = self.value.get_ref().as_table();
        let table =
            table.ok_or_else(|| self.error(format!("write it as a table: [{}]", self.name)))?;
        Ok(entries(table, self.source))
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |value: &'a Spanned<DeValue<'a>>| Self {
            key: self.key.clone(),
            value,
            offset: value.span().start,
            ..*self
        };
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(item).collect(),
            _ => vec![Self { key: self.key.clone(), ..*self }],
        }
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn as_str(&self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    /// A string, or a number or a boolean as it would be typed.
    pub fn text(&self) -> Parsed<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.error("the number is too large")),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Datetime(time) => Ok(time.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => Err(self.error("give one plain value")),
        }
    }

    pub fn texts(&self) -> Parsed<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    pub fn json(&self) -> Parsed<String> {
        if self.value.get_ref().is_datetime() {
            return Ok(serde_json::Value::from(self.text()?).to_string());
        }
        let value = serde_json::Value::deserialize(ValueDeserializer::from(self.value.clone()));
        value.map(|value| value.to_string()).map_err(|error| self.error(error.message()))
    }

    pub fn duration(&self) -> Parsed<Duration> {
        match parse_duration(&self.text()?.to_lowercase()) {
            Ok(duration) if duration > LONGEST => Err(self.error("it can be at most 24h")),
            parsed => parsed.map_err(|cause| self.error(cause)),
        }
    }
}
