//! What tokens cost.

mod import;
mod list;
mod names;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use list::PriceList;
use serde::{Deserialize, Serialize};

use super::memory::{Memory, Share};
use super::rules::{Between, ByGlob};
use super::table::Table;
use crate::model::{Event, Usage};

static BUILT_IN: LazyLock<PriceList> = LazyLock::new(|| {
    toml::from_str(include_str!("built_in.toml")).expect("the built-in prices are valid")
});

/// Dollars per million tokens.
type Rate = Between<0, 1_000_000>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a price like { input = 2.5, output = 10 }")]
struct Price {
    input: Rate,
    output: Rate,
    /// If the cache rates are not set, cached tokens cost the same as other input.
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_read: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    long: Option<LongPrice>,
}

/// The rates for a call with more than `above` input tokens. They apply to all of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a price like { above = 200000, input = 5, output = 15 }")]
struct LongPrice {
    above: u64,
    input: Rate,
    output: Rate,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_read: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write: Option<Rate>,
}

impl Price {
    fn of(self, usage: Usage) -> f64 {
        let (input, output, read, write) = match self.long {
            Some(long) if usage.input_tokens > long.above => {
                (long.input, long.output, long.cache_read, long.cache_write)
            }
            _ => (self.input, self.output, self.cache_read, self.cache_write),
        };
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let parts = [
            (usage.input_tokens.saturating_sub(cached), input),
            (usage.cache_read_tokens, read.unwrap_or(input)),
            (usage.cache_write_tokens, write.unwrap_or(input)),
            (usage.output_tokens, output),
        ];
        parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate.0).sum::<f64>() / 1e6
    }
}

/// The `[prices]` table of the config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Prices(ByGlob<Price>);

pub struct Pricer {
    own: Prices,
    list: PriceList,
    by_model: Table<Option<Price>>,
}

impl Pricer {
    /// Prices in `own` take priority, then those in `list`, then the built-in ones.
    pub fn new(own: Prices, list: PriceList, memory: Memory) -> Self {
        Self { own, list, by_model: Table::new(memory.share(Share::Names), |_| 0) }
    }

    /// The cost of `event` in dollars, if its model has a price. `key` is the hash of the model's
    /// name.
    pub fn cost(&mut self, event: &Event, key: u64) -> Option<f64> {
        let usage = event.usage?;
        // Use an empty name if the event names no model, so that a `"*"` price applies to it too.
        let model = event.model.as_deref().unwrap_or_default();
        let (own, list) = (&self.own.0, &self.list);
        let look_up = || {
            let named = own.get_named(model).or(list.get(model)).or_else(|| BUILT_IN.get(model));
            named.or(own.get(model)).or(list.fallback()).copied()
        };
        self.by_model.update(key, look_up, |price| Some(price.as_ref()?.of(usage)))
    }
}
