//! A list of prices by the models' names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Price, names};
use crate::observe::rules::ByGlob;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Price>", into = "BTreeMap<String, Price>")]
pub struct PriceList {
    /// By canonical name, or by pattern.
    prices: BTreeMap<String, Price>,
    patterns: ByGlob<Price>,
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

impl PriceList {
    /// Of several prices for one model, the first is kept.
    pub(super) fn new(entries: impl IntoIterator<Item = (String, Price)>) -> Self {
        let mut prices = BTreeMap::new();
        for (name, price) in entries {
            let name = if is_pattern(&name) { name } else { names::canonical(&name) };
            prices.entry(name).or_insert(price);
        }
        let patterns = prices.iter().filter(|(name, _)| is_pattern(name));
        let patterns = patterns.map(|(pattern, price)| (pattern.clone(), *price)).collect();
        Self { prices, patterns }
    }

    pub fn is_empty(&self) -> bool {
        self.prices.is_empty()
    }

    /// Looks up the price of `model`, ignoring the catch-all pattern `"*"`.
    pub(super) fn get(&self, model: &str) -> Option<&Price> {
        let name = names::canonical(model);
        let named = names::variants(&name).find_map(|name| self.prices.get(name));
        named.or_else(|| self.patterns.get_named(model))
    }

    /// The price of the catch-all pattern `"*"`.
    pub(super) fn fallback(&self) -> Option<&Price> {
        self.patterns.get("")
    }

    /// Writes one line for each model. It omits models that would get the same price from a more
    /// general name.
    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        let is_implied = |name: &str, price: &Price| {
            let others = names::variants(name).skip(1).filter_map(|it| self.prices.get(it));
            let mut others = others.peekable();
            others.peek().is_some() && others.all(|other| other == price)
        };
        let line = |(name, price): (&String, &Price)| {
            let mut line = format!("{} = ", serde_json::Value::from(name.as_str()));
            price.serialize(toml::ser::ValueSerializer::new(&mut line))?;
            Ok(line + "\n")
        };
        self.prices.iter().filter(|(name, price)| !is_implied(name, price)).map(line).collect()
    }
}

impl From<BTreeMap<String, Price>> for PriceList {
    fn from(prices: BTreeMap<String, Price>) -> Self {
        Self::new(prices)
    }
}

impl From<PriceList> for BTreeMap<String, Price> {
    fn from(list: PriceList) -> Self {
        list.prices
    }
}
