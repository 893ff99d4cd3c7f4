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
fn the_report_and_its_warnings_are_the_same_on_any_number_of_threads() {
    let event = |n: usize| {
        let seq = if n % 700 == 699 { json!(format!("no number {n}")) } else { json!(n / 50) };
        let (id, run, effect) =
            (format!("e{n}"), format!("c{}", n % 50), format!("charge:{}", n % 2900));
        let agent = ["ann", "bob"][n / 50 % 2];
        (
            "work",
            json!({"id": id, "agent": agent, "conversation": run, "seq": seq, "effect": effect, "payload": "Again?"}),
        )
    };
    let file = recording((0..3000).map(event));
    let [one, five] =
        [1, 5].map(|count| gate(&file, &format!("dead_letter --format json --threads {count}")));
    assert_eq!(one.json()["finding_counts"]["duplicate_effect"], 100);
    assert!(one.stderr.contains("left out of 4 events") && one.stderr.contains("no number 699"));
    assert_eq!((one.stdout, one.stderr), (five.stdout, five.stderr));
    assert!(gate(&file, "loop --threads 0").stderr.contains("from 1 to 256"));
}

#[test]
fn a_span_s_total_is_not_counted_again_in_a_later_batch() {
    let batch = |spans: &[(&str, &str)]| {
        let tokens = json!([{"key": "gen_ai.usage.input_tokens", "value": {"intValue": 7}}]);
        let span = |(id, parent): &(&str, &str)| json!({"traceId": "t", "spanId": id, "parentSpanId": parent, "attributes": tokens});
        let spans: Vec<_> = spans.iter().map(span).collect();
        ("traces", json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))
    };
    let file = recording([
        batch(&[("call", "step")]),
        batch(&[("run", ""), ("step", "run"), ("other", "")]),
    ]);
    assert_eq!(gate(&file, "dead_letter --format json").json()["input_tokens"], 14);
}

#[test]
fn conversations_that_did_not_fit_are_reported_as_not_checked() {
    let turn = |n: usize| ("chat", json!({"agent": "a", "conversation": n % 500, "payload": [n]}));
    let outcome = gate(&recording((0..1500).map(turn)), "loop --memory 1MiB");
    ends(&outcome, 3, "conversations did not fit in memory; raise `--memory`");
}

#[test]
fn turns_whose_conversation_is_not_found_spoil_a_pass_but_heartbeats_do_not() {
    let with = |type_name: &str| {
        let talk =
            |n: usize| json!({"agent": "a", "type": "say", "conversation": n / 2, "payload": [n]});
        let stray = json!({"agent": "a", "type": type_name, "dialogue": 1, "payload": "Again?"});
        let events = (0..20).map(talk).chain(std::iter::repeat_n(stray, 5));
        gate(&recording(events.map(|event| ("chat", event))), "loop")
    };
    ends(&with("say"), 3, "5 events on chat seem to be turns, but name no conversation");
    ends(&with("heartbeat"), 0, "PASS");
}

#[test]
fn agents_that_address_each_other_outside_any_conversation_spoil_a_pass() {
    let with = |pairs: [(&str, &str); 2]| {
        let talk =
            |n: usize| json!({"agent": "a", "type": "say", "conversation": n / 2, "payload": [n]});
        let strays = pairs.map(|(from, to)| json!({"agent": from, "to": to, "payload": "Again?"}));
        let events = (0..20).map(talk).chain(strays.into_iter().cycle().take(10));
        gate(&recording(events.map(|event| ("chat", event))), "loop")
    };
    ends(&with([("checker", "fixer"), ("fixer", "checker")]), 3, "10 events on chat seem to be");
    ends(&with([("checker", "monitor"), ("fixer", "monitor")]), 0, "PASS");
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

#[test]
fn a_dump_with_no_conversation_is_taken_as_one_run() {
    let say = |agent: &str, text: &str| format!("{}\n", json!({"agent": agent, "payload": text}));
    let round = say("ann", "Shall I go on?") + &say("bob", "Please go on.");
    ends(&gate(&round.repeat(4), "loop"), 1, "went round 3 times");

    let with_work = |n: usize| {
        let call = json!({"agent": "ann", "type": "tool_call", "tool": "ship", "payload": [n]});
        format!("{round}{call}\n")
    };
    let outcome = gate(&(0..9).map(with_work).collect::<String>(), "loop");
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
}
