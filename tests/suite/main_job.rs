//! The whole loop: watch, arm, see it break, record, and read the recording back.

use std::path::Path;

use serde_json::Value;

use crate::support::{Broker, Running, User, eventually, findings};

const STORIES: [(&str, &str, &str); 3] = [
    ("token-bloat --agent analyzer --on llm --factor 20", "token_spike", "analyzer"),
    ("duplicate --agent extractor --on publish --rate 100%", "duplicate_key", "extractor"),
    (
        r#"set --agent validator --on publish --field payload.verdict --value '"rejected"'"#,
        "loop",
        "corrector",
    ),
];

/// Waits until the recording shows that this many invoices have gone through the whole fleet.
fn wait_for_payments(user: &User, count: usize) {
    eventually("payments", || {
        (user.read("run.jsonl").matches(r#"\"paid\""#).count() >= count).then_some(())
    });
}

/// `flags` name the bus and the namespace.
pub fn each_fault_leads_to_its_finding(user: &User, flags: &str) {
    let demo = user.headless(&format!("demo {flags} --record run.jsonl"));
    wait_for_payments(user, 40);
    let ids = STORIES.map(|(fault, kind, _)| {
        let id = user.run(&format!("arm {fault} {flags}")).ok().to_owned();
        demo.wait_for_stderr(&format!("First {kind}"));
        assert_eq!(user.run(&format!("disarm {id} {flags}")).ok(), "Disarmed 1 fault");
        id
    });
    eventually("the last fault's end", || {
        (user.read("run.jsonl").matches(r#"\"ended\""#).count() >= 3).then_some(())
    });
    let live = demo.stop().json();

    for ((_, kind, agent), id) in STORIES.iter().zip(ids) {
        let first = findings(&live, kind)[0];
        assert!(first["agents"].as_array().unwrap().contains(&Value::from(*agent)), "{first}");
        assert_eq!(first["fault"], id, "{first}");
        let fault =
            live["faults"].as_array().unwrap().iter().find(|fault| fault["id"] == id).unwrap();
        assert!(fault["state"] == "ended" && fault["hits"].as_u64() > Some(0), "{fault}");
    }
    assert_eq!(user.run("report run.jsonl --format json").json(), live);
    assert_eq!(user.run("report run.jsonl --fail-on loop").code, Some(1));
}

#[test]
fn on_the_embedded_broker_each_fault_leads_to_its_finding() {
    let broker = Broker::start();
    each_fault_leads_to_its_finding(&User::new(), &format!("--bus {}", broker.url));
}

#[test]
fn with_no_fault_the_naive_fleet_has_no_finding() {
    has_no_finding("naive");
}

#[test]
fn with_no_fault_the_hardened_fleet_has_no_finding() {
    has_no_finding("hardened");
}

fn has_no_finding(fleet: &str) {
    // The variable is for the user's own bus, where a demo goes only when the flag says so.
    let user = User::on("127.0.0.1:1");
    let demo = user.headless(&format!("demo --fleet {fleet} --record run.jsonl"));
    wait_for_payments(&user, 60);
    let report = demo.stop().json();
    assert_eq!(
        (&report["findings"], &report["unreadable"]),
        (&Value::Array(Vec::new()), &Value::from(0))
    );
    let names: Vec<_> =
        report["agents"].as_array().unwrap().iter().map(|agent| &agent["name"]).collect();
    let expected = "analyzer corrector enricher extractor intake inventory payment saga scorer \
                    shipping validator";
    assert_eq!(names, expected.split(' ').collect::<Vec<_>>());
}

#[test]
fn a_demo_warns_of_other_interceptors_in_its_namespace() {
    let broker = Broker::start();
    let demo = User::new().headless(&format!("demo --bus {}", broker.url));
    let _theirs = faultdeck::Interceptor::builder("real-billing").bus(&broker.url).start().unwrap();
    assert!(demo.wait_for_stderr("share this namespace").contains("real-billing"));
}

#[test]
fn a_fault_lands_in_the_example_agent() {
    let example =
        Path::new(env!("CARGO_BIN_EXE_faultdeck")).with_file_name("examples").join("agent");
    assert!(example.exists(), "a plain `cargo test` builds it, as does `cargo build --examples`");
    let broker = Broker::start();
    let user = broker.user();
    let agent = Running::spawn(user.program(example));
    agent.wait_for_stdout("charged order");
    user.run("arm error --agent billing --tool charge --status 503").ok();
    assert!(agent.wait_for_stdout("could not charge").contains("status 503"));
}
