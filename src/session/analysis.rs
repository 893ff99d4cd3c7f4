//! The settings that control how events are decoded, checked and priced.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::decode::Mapping;
use crate::observe::{PriceList, Prices, Settings};
use crate::registry::Catalog;

/// The key of `[detect.duplicate_effect]` that lists the tools with side effects.
const EFFECT_TOOLS: &str = "tools";

/// The config file's `[mapping]`, `[detect]` and `[prices]` tables, with only what the user set. A
/// recording stores them, so that a report on the recording matches the live run.
///
/// The second field gives access to the user's schemas, and is never stored.
#[derive(Clone, Debug, Default)]
pub struct Analysis(pub Map<String, Value>, Catalog);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resolved {
    pub mapping: Mapping,
    pub detect: Settings,
    pub prices: Prices,
    pub price_list: PriceList,
}

impl Analysis {
    /// The top-level config keys that belong here. `effect` is shorthand for `tools` in
    /// `[detect.duplicate_effect]`.
    pub const TABLES: [&str; 4] = ["mapping", "detect", "prices", "effect"];

    /// These settings, with `base` as the default for whatever they do not set.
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

    /// Applies one `--map` flag.
    pub fn map(&mut self, flag: &str) -> Result<()> {
        let table = Mapping::table_of_flag(flag).map_err(|cause| anyhow!("--map: {cause}"))?;
        merge(&mut self.0, &Map::from_iter([("mapping".to_owned(), table)]));
        Ok(())
    }

    /// Applies the `--memory` flag.
    pub fn limit_memory(&mut self, size: &str) {
        merge(&mut self.0, &Map::from_iter([("detect".to_owned(), json!({ "memory": size }))]));
    }

    /// Adds the tools that `--effect`, or `effect` in a file, says have side effects.
    pub fn add_effects(&mut self, tools: &[String]) {
        if !tools.is_empty() {
            let detect = json!({"duplicate_effect": { EFFECT_TOOLS: tools }});
            merge(&mut self.0, &Map::from_iter([("detect".to_owned(), detect)]));
        }
    }

    pub fn effects(&self) -> Vec<String> {
        let tools = self.0.get("detect").map(|detect| &detect["duplicate_effect"][EFFECT_TOOLS]);
        tools.and_then(|tools| Vec::deserialize(tools).ok()).unwrap_or_default()
    }

    /// Stores the list's contents, so that a recording gets the same prices without the file.
    pub fn use_price_list(&mut self, list: &PriceList) -> Result<()> {
        self.0.insert("price_list".to_owned(), serde_json::to_value(list)?);
        Ok(())
    }

    pub(super) fn resolve(&self) -> Result<Resolved> {
        Resolved::deserialize(&self.0).context("the mapping or detector settings are not valid")
    }
}

fn merge(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            // Lists of tools with side effects are combined. Any other value is replaced.
            (Some(Value::Array(base)), Value::Array(over)) if key == EFFECT_TOOLS => {
                base.retain(|tool| !over.contains(tool));
                base.extend(over.iter().cloned());
            }
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
