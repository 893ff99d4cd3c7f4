//! Price lists in files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::tz::Offset;
use serde::Deserialize;

use super::config::{Config, from_toml, read_text_up_to};
use super::{Exit, output};
use crate::observe::PriceList;

const MAX_MEBIBYTES: u64 = 32;

/// Loads the price list named by `--prices`, or else by the config file's `price_list`.
pub fn apply(flag: Option<&Path>, config: &mut Config) -> Result<()> {
    let Some(path) = flag.or(config.price_list.as_deref()) else { return Ok(()) };
    let list = read(path)?;
    if flag.is_some() {
        config.mapped.use_price_list(&list)?;
    }
    config.analysis.use_price_list(&list)
}

pub fn convert(path: &Path) -> Result<Exit> {
    output::result(&read(path)?.to_toml()?)?;
    Ok(Exit::Success)
}

fn read(path: &Path) -> Result<PriceList> {
    let list = read_text_up_to(path, MAX_MEBIBYTES).and_then(|text| parse(&text));
    list.with_context(|| format!("the price list {}", path.display()))
}

fn parse(text: &str) -> Result<PriceList> {
    /// Prices that were copied from a config file come under a `[prices]` heading.
    #[derive(Deserialize)]
    struct Headed {
        prices: PriceList,
    }
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let letters = || text.chars().filter(|letter| !letter.is_whitespace());
    let is_json = letters().next() == Some('{') || letters().take(2).eq(['[', '{']);
    let list = if is_json {
        let today = Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
        PriceList::import(&serde_json::from_str(text).context("it is not valid JSON")?, today)
    } else if lines.any(|line| line.starts_with("[prices]") || line.starts_with("[prices.")) {
        from_toml::<Headed>(text)?.prices
    } else {
        from_toml(text)?
    };
    ensure!(
        !list.is_empty(),
        "it has no prices; give the JSON list of genai-prices or of LiteLLM, or lines of TOML like \
         \"my-model\" = {{ input = 2.5, output = 10 }}"
    );
    Ok(list)
}
