//! Settings that reach beyond one detector's table.

use serde_json::json;

use super::{Scenario, findings, report};
use crate::support::User;

const SCHEMA_CONFIG: &str = "[detect.schema_drift.schemas]\nscored = 'scored.json'";

#[test]
fn every_detector_can_be_muted_by_agent() {
    let firing =
        Scenario::all().into_iter().filter(|it| it.findings.len() == 1 && it.config.is_empty());
    for scenario in firing {
        let recording = scenario.script().recording(|| 0);
        let muting = |agents| format!("[detect.{}]\nmute = ['{agents}']", scenario.detector());
        let counts =
            ["*", "somebody-else"].map(|agents| findings(&muting(agents), &recording).len());
        assert_eq!(counts, [0, 1], "{}", scenario.path.display());
    }
}

#[test]
fn a_user_s_price_is_put_on_spend_and_on_waste() {
    let event =
        json!({"id": "1", "agent": "a", "model": "ours-7b", "usage": {"input_tokens": 500_000}});
    let report =
        report("[prices]\n'ours-*' = { input = 3, output = 9 }", &format!("{event}\n{event}"));
    assert_eq!([&report["cost"], &report["findings"][0]["wasted_cost"]], [3.0, 1.5]);
}

#[test]
fn a_schema_is_read_from_beside_the_config_file() {
    let user = User::new();
    user.write("faultdeck.toml", SCHEMA_CONFIG);
    user.write("events.jsonl", r#"{"agent":"a","type":"scored","payload":{}}"#);
    user.run("report events.jsonl --config faultdeck.toml").refused("scored.json");
    user.write("scored.json", "\u{feff}{\"required\": [\"score\"]}\r\n");
    assert!(
        user.run("report events.jsonl --config faultdeck.toml").ok().contains("breaks its schema")
    );
}

#[test]
fn a_schema_cannot_refer_to_another_file() {
    let user = User::new();
    user.write("faultdeck.toml", SCHEMA_CONFIG);
    user.write("events.jsonl", r#"{"agent":"a"}"#);
    user.write("other.json", "{}");
    let other = format!("file://{}", user.path("other.json").display());
    user.write("scored.json", json!({"$ref": other}).to_string());
    user.run("report events.jsonl --config faultdeck.toml").refused("self-contained");
}

#[test]
fn a_mistake_in_a_rule_is_named() {
    for (config, cause) in [
        ("[detect.loop]\nround = 4", "round"),
        ("[detect.loop.agents.a]\nrounds = 1", "2"),
        ("[detect.stall]\ntimeout = 'soon'", "soon"),
    ] {
        let user = User::new();
        user.write("faultdeck.toml", config);
        user.write("events.jsonl", r#"{"agent":"a"}"#);
        user.run("report events.jsonl --config faultdeck.toml").refused(cause);
    }
}
