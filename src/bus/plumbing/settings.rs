//! The `-X` settings of a bus that has a fixed list of them. No error repeats a value.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};

use crate::bus::ClientSettings;
use crate::model::text::suggest;

pub struct Settings<'a>(&'a BTreeMap<String, String>);

impl<'a> Settings<'a> {
    pub fn check(settings: &'a ClientSettings, bus: &str, known: &[&str]) -> Result<Self> {
        if let Some(key) = settings.values.keys().find(|key| !known.contains(&key.as_str())) {
            bail!("{bus} has no setting `{key}`; {}", suggest(key, known.iter().copied()));
        }
        Ok(Self(&settings.values))
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn read<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let read =
            |text: &str| parse(text.trim()).ok_or_else(|| anyhow!("{key} must be {expected}"));
        self.text(key).map(read).transpose()
    }
}
