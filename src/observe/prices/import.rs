//! Reads the public JSON price lists of `genai-prices` and `LiteLLM`. Entries that have no token
//! price or are not understood are skipped, because both lists keep gaining new kinds of entry.

use jiff::civil::Date;
use serde_json::Value;

use super::{LongPrice, Price, PriceList, Rate};
use crate::observe::rules::Between;

/// The providers whose model names are imported without a prefix, highest priority first. Models of
/// any other provider get that provider as a prefix, as in `together/…`.
const MAKERS: [&str; 13] = [
    "anthropic",
    "openai",
    "mistral",
    "deepseek",
    "x-ai",
    "cohere",
    "perplexity",
    "moonshotai",
    "zai",
    "minimax",
    "google",
    "aws",
    "groq",
];

impl PriceList {
    /// Imports either list. Where a price changes on a date, it takes the one in effect `today`.
    pub fn import(list: &Value, today: Date) -> Self {
        let providers = list.as_array().or(list["providers"].as_array());
        let mut entries = providers.map_or_else(|| of_litellm(list), |it| of_genai(it, today));
        entries.retain(|(name, _)| !name.is_empty() && !name.contains(['*', '?']));
        Self::new(entries)
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn rate(dollars_per_million: f64) -> Option<Rate> {
    // Round away the floating-point error from converting units.
    let rounded = (dollars_per_million * 1e6).round() / 1e6;
    (0.0..=1e6).contains(&rounded).then_some(Between(rounded))
}

/// Each array holds the rates for input, output, cache reads and cache writes, in that order.
fn price(usual: [Option<Rate>; 4], long: Option<(u64, [Option<Rate>; 4])>) -> Option<Price> {
    let [input, output, cache_read, cache_write] = usual;
    // Embedding models have no output price.
    let (input, output) = (input?, output.unwrap_or(Between(0.0)));
    let long = long.map(|(above, rates)| LongPrice {
        above,
        input: rates[0].unwrap_or(input),
        output: rates[1].unwrap_or(output),
        cache_read: rates[2].or(cache_read),
        cache_write: rates[3].or(cache_write),
    });
    Some(Price { input, output, cache_read, cache_write, long })
}

fn of_litellm(list: &Value) -> Vec<(String, Price)> {
    const RATES: [&str; 4] = [
        "input_cost_per_token",
        "output_cost_per_token",
        "cache_read_input_token_cost",
        "cache_creation_input_token_cost",
    ];
    let entry = |(name, model): (&String, &Value)| {
        let rates =
            |ending: &str| RATES.map(|key| rate(model[format!("{key}{ending}")].as_f64()? * 1e6));
        let threshold = |key: &String| {
            let thousands = key.strip_prefix("input_cost_per_token_above_")?;
            thousands.strip_suffix("k_tokens")?.parse::<u32>().ok()
        };
        let thousands = model.as_object()?.keys().filter_map(threshold).min();
        let long =
            thousands.map(|it| (u64::from(it) * 1000, rates(&format!("_above_{it}k_tokens"))));
        Some((name.clone(), price(rates(""), long)?))
    };
    list.as_object().into_iter().flatten().filter_map(entry).collect()
}

fn of_genai(providers: &[Value], today: Date) -> Vec<(String, Price)> {
    let mut entries = Vec::new();
    for provider in providers {
        let host = provider["id"].as_str().unwrap_or_default();
        let maker = MAKERS.iter().position(|maker| *maker == host);
        for model in items(&provider["models"]) {
            let Some(price) = genai_price(&model["prices"], today) else { continue };
            let id = model["id"].as_str().unwrap_or_default();
            let mut names = vec![(false, id.trim_start_matches("regional."))];
            add_names(&model["match"], &mut names);
            // Bedrock's entries also match the vendors' own model names, which have different
            // prices. Keep only the Bedrock ids.
            for (is_part, name) in
                names.into_iter().filter(|it| host != "aws" || is_bedrock_id(it.1))
            {
                let name = name.trim_matches(['-', '@', '/', '.']);
                let name = if maker.is_some() { name.to_owned() } else { format!("{host}/{name}") };
                entries.push(((maker.unwrap_or(MAKERS.len()), is_part), name, price));
            }
        }
    }
    entries.sort_by_key(|(precedence, ..)| *precedence);
    entries.into_iter().map(|(_, name, price)| (name, price)).collect()
}

/// Whether `name` starts with a vendor or a region, as `amazon.nova-pro` does.
fn is_bedrock_id(name: &str) -> bool {
    name.split_once('.').is_some_and(|(start, _)| !start.contains(|it: char| it.is_ascii_digit()))
}

/// Collects the names in a `match` clause, each with whether the clause matches it as a substring.
/// All are imported as exact names, so that no other model gets their price.
fn add_names<'a>(clause: &'a Value, names: &mut Vec<(bool, &'a str)>) {
    for (test, operand) in clause.as_object().into_iter().flatten() {
        match (test.as_str(), operand.as_str()) {
            ("equals", Some(name)) => names.push((false, name)),
            ("starts_with" | "ends_with" | "contains", Some(name)) => names.push((true, name)),
            ("or", _) => items(operand).for_each(|inner| add_names(inner, names)),
            _ => {}
        }
    }
}

/// `prices` is one price, or a list in which the last price that applies wins.
fn genai_price(prices: &Value, today: Date) -> Option<Price> {
    let Some(options) = prices.as_array() else { return genai_rates(prices) };
    let has_begun = |option: &Value| {
        let start = option["constraint"]["start_date"].as_str().and_then(|it| it.parse().ok());
        option["constraint"].is_null() || start.is_some_and(|start: Date| start <= today)
    };
    let (usual, later) =
        options[options.iter().rposition(has_begun).unwrap_or(0)..].split_first()?;
    // If the price depends on the time of day, take the highest, which is safest for spend limits.
    let by_hour = later.iter().filter(|option| option["constraint"]["start_time"].is_string());
    let prices = by_hour.chain([usual]).filter_map(|option| genai_rates(&option["prices"]));
    prices.max_by(|a, b| a.input.0.total_cmp(&b.input.0))
}

fn genai_rates(prices: &Value) -> Option<Price> {
    const RATES: [&str; 4] = ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"];
    let usual = RATES.map(|key| rate(prices[key].as_f64().or(prices[key]["base"].as_f64())?));
    let tiers = |key: &str| items(&prices[key]["tiers"]);
    let above = tiers(RATES[0]).filter_map(|tier| tier["start"].as_u64()).min();
    let long = above.map(|above| {
        let rate_of =
            |key| rate(tiers(key).find(|tier| tier["start"] == above)?["price"].as_f64()?);
        (above, RATES.map(rate_of))
    });
    price(usual, long)
}
