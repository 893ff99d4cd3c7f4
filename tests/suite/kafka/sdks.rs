//! Events as other people's libraries and tools write them.

use std::process::Command;

use serde_json::{Value, json};

use super::{unique, variable};
use crate::support::{User, repository};
use crate::watch::report_after;

fn spending(report: &Value) -> Value {
    let agents = report["agents"].as_array().unwrap().iter();
    agents.map(|a| json!([a["name"], a["events"], a["input_tokens"], a["output_tokens"]])).collect()
}

#[test]
#[ignore = "needs Kafka, kcat and the Python SDKs"]
fn cloudevents_and_opentelemetry_need_no_mapping() {
    let (brokers, prefix) = (variable("KAFKA_PLAIN"), unique("sdk"));
    let python = std::env::var("FAULTDECK_TEST_PYTHON").expect("FAULTDECK_TEST_PYTHON is not set");
    let script = repository("tests/suite/kafka/sdk_events.py");
    assert!(Command::new(python).arg(script).args([&brokers, &prefix]).status().unwrap().success());

    let user = User::on(&brokers).with("FAULTDECK_NAMESPACE", &format!("{prefix}-own"));
    let topics = format!("--from start --topic '{prefix}.*'");
    let watch = user.headless(&format!("watch --record run.jsonl {topics}"));
    let last = ["planner", "coder", "researcher", "invoke_agent reviewer"];
    let report = report_after(&user, watch, &last);
    let expected = json!([
        ["coder", 1, 120, 30],
        ["planner", 1, 120, 30],
        ["researcher", 4, 400, 100],
        ["reviewer", 4, 400, 100],
    ]);
    assert_eq!(spending(&report), expected);
    assert_eq!((&report["unreadable"], &report["findings"]), (&0.into(), &json!([])));

    let doctor = user.run(&format!("doctor {topics} --duration 60s"));
    for format in ["CloudEvents, binary (1)", "CloudEvents, structured (1)", "spans (4)"] {
        assert!(doctor.ok().contains(format), "{doctor:#?}");
    }

    let dump = ["binary", "structured", "otlp", "spans"].map(|topic| {
        let flags = ["-CJeq", "-b", &brokers, "-t", &format!("{prefix}.{topic}")];
        Command::new("kcat").args(flags).output().expect("kcat is not installed").stdout
    });
    user.write("dump.json", dump.concat());
    assert_eq!(spending(&user.run("report dump.json --format json").json()), expected);
}
