//! `--fail-on` exits 0 only if its detectors could check.

use serde_json::{Value, json};

use crate::support::{Outcome, User};

/// A recording of these messages, a tenth of a second apart. A body that is a string stays as it is.
fn recording(messages: impl IntoIterator<Item = (&'static str, Value)>) -> String {
    let line = |(number, (topic, body)): (usize, (&str, Value))| {
        let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
        let at = 1_800_000_000_000_000 + number * 100_000;
        let message =
            json!({"topic": topic, "partition": "0", "offset": number.to_string(), "body": body});
        format!(
            "{}\n{}\n",
            json!({"at": at, "message": message}),
            json!({"at": at, "tick": {"behind": false}})
        )
    };
    let lines: String = messages.into_iter().enumerate().map(line).collect();
    format!("{{\"faultdeck_recording\":1}}\n{lines}{{\"end\":true}}\n")
}

fn charges(count: usize) -> impl Iterator<Item = (&'static str, Value)> {
    (0..count).map(|n| ("paid", json!({"id": format!("p{n}"), "effect": format!("charge:{n}")})))
}

fn gate(file: &str, flags: &str) -> Outcome {
    let user = User::new();
    user.write("r.jsonl", file);
    user.run(&format!("report r.jsonl --fail-on {flags}"))
}

#[track_caller]
fn ends(outcome: &Outcome, code: i32, said: &str) {
    assert!(outcome.code == Some(code) && outcome.stdout.contains(said), "{outcome:?}");
}

#[test]
fn a_detector_that_examined_nothing_is_inconclusive_in_every_format() {
    let file = "{\"id\":\"a\"}\n{\"id\":\"b\"}\n";
    for format in ["text", "json", "markdown", "html", "junit"] {
        ends(&gate(file, &format!("duplicate_effect --format {format}")), 3, "TOPIC:effect=PATH");
    }
    ends(&gate(file, "duplicate_effect --format junit"), 3, "errors=\"1\"");
    let passed = gate(file, "duplicate_key --format json").json();
    assert_eq!(
        (&passed["verdict"], &passed["gate"]["expectations"][0]["checked"]),
        (&json!("pass"), &json!(2))
    );
}

#[test]
fn an_unreadable_message_spoils_only_the_checks_that_read_its_topic() {
    let fenced = json!("```json\n{\"id\":\"again\",\"effect\":\"charge:1\"}\n```");
    let logs = || (0..20).map(|n| ("logs", json!({"line": n})));
    let with_fence = |topic| recording(charges(20).chain(logs()).chain([(topic, fenced.clone())]));
    ends(&gate(&with_fence("paid"), "duplicate_effect"), 3, "1 message on paid could not be read");
    ends(&gate(&with_fence("logs"), "duplicate_effect"), 0, "PASS: duplicate_effect");
    // A topic with nothing readable is taken for another system's, unless it holds broken JSON.
    ends(&gate(&with_fence("refunds"), "duplicate_effect"), 3, "1 message on refunds");
    let with_text = recording(charges(20).chain([("syslog", json!("disk is 80% full"))]));
    ends(&gate(&with_text, "duplicate_effect"), 0, "PASS");
}

#[test]
fn halves_too_far_apart_are_inconclusive_and_more_memory_finds_them() {
    let again = ("paid", json!({"id": "again", "effect": "charge:0"}));
    let file = recording(charges(400).chain([again]));
    ends(&gate(&file, "duplicate_effect --memory 1MiB"), 3, "raise `--memory`");
    ends(&gate(&file, "duplicate_effect --memory 8MiB"), 1, "see again");
    ends(&gate(&recording(charges(400)), "duplicate_effect --memory 1MiB"), 0, "PASS");
    let mistake = gate(&file, "loop --memory 12");
    assert!(
        mistake.code == Some(2) && mistake.stderr.contains("write it like 512MiB"),
        "{mistake:?}"
    );
}

#[test]
fn evicted_links_are_reported() {
    let file = recording((0..2000).map(|n| ("work", json!({"id": format!("e{n}")}))));
    let report = gate(&file, "dead_letter --memory 1MiB --format json").json();
    let detectors = report["detectors"].as_array().unwrap().iter();
    let by_detectors: u64 = detectors.map(|it| it["evicted"].as_u64().unwrap()).sum();
    assert!(report["evicted"].as_u64().unwrap() > by_detectors + 1000, "{report}");
}

#[test]
fn a_recording_that_was_cut_is_no_pass() {
    let file = recording(charges(20));
    ends(&gate(&file[..file.len() - 40], "duplicate_effect"), 3, "the file was cut short");
}

#[test]
fn an_answer_that_is_overdue_but_has_not_timed_out_is_no_pass() {
    let orders = |unanswered: usize| {
        recording((0..40).flat_map(|n| {
            let case = format!("c{n}");
            let order = json!({"agent": "shop", "to": "billing", "conversation": case});
            let answer = json!({"agent": "billing", "conversation": case});
            [("orders", order)].into_iter().chain((n != unanswered).then_some(("paid", answer)))
        }))
    };
    ends(&gate(&orders(5), "lost_event"), 3, "lower `timeout` in [detect.lost_event]");
    // The last order has simply not been answered yet.
    ends(&gate(&orders(39), "lost_event"), 0, "PASS");
}
