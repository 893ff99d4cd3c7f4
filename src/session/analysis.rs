//! The settings that decide what is made of the events.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::decode::Mapping;
use crate::observe::{Prices, Settings};
use crate::registry::Catalog;

/// The config file's `[mapping]`, `[detect]` and `[prices]` tables, holding only what the user set.
/// A recording stores it, so that a colleague's report equals the live run.
///
/// Beside them is the way to the user's schemas, which is never stored.
#[derive(Clone, Debug, Default)]
pub struct Analysis(pub Map<String, Value>, Catalog);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resolved {
    pub mapping: Mapping,
    pub detect: Settings,
    pub prices: Prices,
}

impl Analysis {
    /// The names of the tables.
    pub const TABLES: [&str; 3] = ["mapping", "detect", "prices"];

    /// These settings, with `base` wherever they say nothing.
    pub fn over(&self, base: &Map<String, Value>) -> Self {
        let mut merged = base.clone();
        merge(&mut merged, &self.0);
        Self(merged, self.1.clone())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.1
    }

    pub fn use_catalog(&mut self, catalog: Catalog) {
        self.1 = catalog;
    }

    /// Adds what `--map` said.
    pub fn map(&mut self, flag: &str) -> Result<()> {
        let table = Mapping::table_of_flag(flag).map_err(|cause| anyhow!("--map: {cause}"))?;
        merge(&mut self.0, &Map::from_iter([("mapping".to_owned(), table)]));
        Ok(())
    }

    /// Adds what `--memory` said.
    pub fn limit_memory(&mut self, size: &str) {
        merge(&mut self.0, &Map::from_iter([("detect".to_owned(), json!({ "memory": size }))]));
    }

    pub(super) fn resolve(&self) -> Result<Resolved> {
        Resolved::deserialize(&self.0).context("the mapping or detector settings are not valid")
    }
}

fn merge(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
