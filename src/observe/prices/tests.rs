use serde_json::{Value, json};

use super::*;

fn cost_of(usage: Usage, own: &str, list: &PriceList, model: &str) -> Option<f64> {
    let event = Event { model: Some(model.into()), usage: Some(usage), ..Event::default() };
    let mut pricer = Pricer::new(toml::from_str(own).unwrap(), list.clone(), Memory::default());
    pricer.cost(&event, 0).map(|dollars| (dollars * 1e9).round() / 1e9)
}

/// The sum of the model's input and output rates, measured by pricing 100,000 tokens of each.
fn rates(own: &str, list: &PriceList, model: &str) -> Option<f64> {
    let cost = cost_of(Usage::new(100_000, 100_000), own, list, model)?;
    Some((cost * 1e7).round() / 1e6)
}

fn imported(list: &Value) -> PriceList {
    PriceList::import(list, jiff::civil::date(2026, 6, 1))
}

#[test]
fn the_user_s_patterns_win_over_a_list_and_that_over_ours_and_a_star_comes_last() {
    let list = toml::from_str("'gpt-4.1' = { input = 3, output = 4 }").unwrap();
    assert_eq!(rates("", &list, "gpt-4.1-mini"), Some(2.0));
    assert_eq!(rates("", &list, "openai/GPT-4.1-2025-04-14"), Some(7.0));
    assert_eq!(rates("'gpt-*' = { input = 1, output = 3 }", &list, "gpt-4.1"), Some(4.0));
    assert_eq!(rates("", &list, "home-grown"), None);
    let star = "'*' = { input = 1, output = 3 }";
    for (own, list) in [(star, PriceList::default()), ("", toml::from_str(star).unwrap())] {
        let costs = ["gpt-4.1-mini", "home-grown", ""].map(|model| rates(own, &list, model));
        assert_eq!(costs, [Some(2.0), Some(4.0), Some(4.0)]);
    }
}

#[test]
fn a_model_has_its_price_however_its_name_is_written() {
    for (plain, spellings) in [
        ("gpt-4o", "gpt-4o-2024-08-06 azure/gpt-4o openrouter/openai/gpt-4o openai:gpt-4o"),
        ("gpt-4o-2024-05-13", "openai/gpt-4o-20240513"),
        ("ft:gpt-4o-mini", "ft:gpt-4o-mini-2024-07-18:acme::9xYz"),
        ("gemini-2.5-pro", "models/gemini-2.5-pro gemini-2.5-pro-preview-06-05"),
        (
            "gemini-2.0-flash",
            "projects/p/locations/eu/publishers/google/models/gemini-2.0-flash-001",
        ),
        ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929 anthropic/claude-sonnet-4.5"),
        (
            "claude-3-5-sonnet",
            "claude-3-5-sonnet@20240620 anthropic.claude-3-5-sonnet-20241022-v2:0",
        ),
        ("claude-haiku-4-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        (
            "amazon.nova-pro",
            "us.amazon.nova-pro-v1:0 bedrock/eu.amazon.nova-pro-v1%3A0 bedrock:amazon.nova-pro-v1:0 \
             arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.amazon.nova-pro-v1:0",
        ),
    ] {
        assert!(BUILT_IN.get(plain).is_some(), "{plain}");
        for spelling in spellings.split_whitespace() {
            assert_eq!(BUILT_IN.get(spelling), BUILT_IN.get(plain), "{spelling}");
        }
    }
}

#[test]
fn no_model_gets_the_price_of_its_neighbour() {
    for unknown in [
        "gpt-4o-ultra",
        "gpt-4.19",
        "claude-opus-4-99",
        "gemini-2.5-flash-turbo",
        "amazon.nova-pro-v7:0",
        "ft:gpt-5:acme::1",
        "ollama/mistral-nemo",
        "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3",
    ] {
        assert_eq!(BUILT_IN.get(unknown), None, "{unknown}");
    }
    for [one, other] in [
        ["gpt-4o", "gpt-4o-2024-05-13"],
        ["gpt-5", "gpt-5-pro"],
        ["claude-opus-4", "claude-opus-4-5"],
        ["claude-haiku-4-5-20251001", "us.anthropic.claude-haiku-4-5-20251001-v1:0"],
    ] {
        assert_ne!(BUILT_IN.get(one).unwrap(), BUILT_IN.get(other).unwrap(), "{one}");
    }
}

#[test]
fn cached_input_and_a_long_prompt_have_their_own_rates_in_every_format() {
    let ours = "m = { input = 3, output = 15, cache_read = 0.3, cache_write = 4, \
                long = { above = 200000, input = 6, output = 15, cache_read = 0.3, cache_write = 4 } }";
    let litellm = json!({"note": "text", "image": {"output_cost_per_image": 1}, "m": {
        "input_cost_per_token": 3e-6, "output_cost_per_token": 1.5e-5,
        "cache_read_input_token_cost": 3e-7, "cache_creation_input_token_cost": 4e-6,
        "input_cost_per_token_above_200k_tokens": 6e-6,
    }});
    let genai = json!([{"id": "openai", "models": [{"id": "m", "prices": {
        "input_mtok": {"base": 3, "tiers": [{"start": 200_000, "price": 6}]},
        "output_mtok": 15, "cache_read_mtok": 0.3, "cache_write_mtok": 4,
    }}]}]);
    let converted = toml::from_str(&imported(&genai).to_toml().unwrap()).unwrap();
    for list in [toml::from_str(ours).unwrap(), imported(&litellm), imported(&genai), converted] {
        let cost = |usage| cost_of(usage, "", &list, "m");
        assert_eq!(cost(Usage::new(111_000, 1000).with_cache(100_000, 10_000)), Some(0.088));
        assert_eq!(cost(Usage::new(300_000, 0)), Some(1.8));
    }
    let plain = "m = { input = 3, output = 15 }";
    let cached = Usage::new(1_000_000, 0).with_cache(500_000, 0);
    assert_eq!(cost_of(cached, plain, &PriceList::default(), "m"), Some(3.0));
}

#[test]
fn an_imported_price_is_today_s_and_a_reseller_s_is_only_for_its_own_prefix() {
    let from = |date: &str, input: u32| json!({"constraint": {"start_date": date}, "prices": {"input_mtok": input}});
    let prices =
        json!([{"prices": {"input_mtok": 1}}, from("2026-01-01", 2), from("2027-01-01", 3)]);
    let clause = json!({"or": [{"starts_with": "alias-"}, {"regex": "^x"}]});
    let list = imported(&json!({"providers": [
        {"id": "reseller", "models": [{"id": "m", "prices": {"input_mtok": 9}}]},
        {"id": "openai", "models": [{"id": "m", "match": clause, "prices": prices}]},
    ]}));
    let found = ["m", "alias", "reseller/m", "alias-pro"].map(|model| rates("", &list, model));
    assert_eq!(found, [Some(2.0), Some(2.0), Some(9.0), None]);
}

#[test]
fn a_price_that_depends_on_the_hour_is_taken_at_its_highest() {
    for [usual, by_day] in [[1, 2], [2, 1]] {
        let hours = json!({"start_time": "01:00:00Z", "end_time": "16:00:00Z"});
        let prices = json!([
            {"prices": {"input_mtok": usual}},
            {"constraint": hours, "prices": {"input_mtok": by_day}},
        ]);
        let list =
            imported(&json!([{"id": "deepseek", "models": [{"id": "m", "prices": prices}]}]));
        assert_eq!(rates("", &list, "m"), Some(2.0));
    }
}
