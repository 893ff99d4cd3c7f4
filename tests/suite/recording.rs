//! Recordings, as the binary writes and reads them.

use crate::support::{Broker, Running, User, Writer, eventually, findings, repository};
use crate::watch::{event, report_after};

#[test]
fn a_recording_never_overwrites_a_file() {
    let user = User::new();
    user.write("mine", "precious");
    user.run("demo --headless --record mine").refused("already exists");
    assert_eq!(user.read("mine"), "precious");
}

#[test]
fn after_kill_9_a_recording_opens_with_a_warning() {
    for name in ["run.jsonl", "run.jsonl.zst"] {
        let broker = Broker::start();
        let user = broker.user();
        let watch = user.headless(&format!("watch --record {name}"));
        Writer::to(&broker.url).send("t", event("shop"));
        let report = || user.run(&format!("report {name} --format json"));
        eventually("the event", || (report().json()["events"] == 1).then_some(()));
        drop(watch);
        let outcome = report();
        assert!(
            outcome.json()["events"] == 1 && outcome.stderr.contains("cut short"),
            "{outcome:#?}"
        );
    }
}

#[test]
fn a_full_disk_ends_the_recording_but_not_the_session() {
    let user = User::new();
    let mut limited = user.program("sh");
    let script =
        r#"trap '' XFSZ; ulimit -f 40; exec "$0" demo --headless --format json --record run.jsonl"#;
    limited.args(["-c", script, env!("CARGO_BIN_EXE_faultdeck")]);
    let demo = Running::spawn(limited);
    demo.wait_for_stderr("recording to run.jsonl stopped");
    let (live, recorded) = (demo.stop(), user.run("report run.jsonl --format json"));
    assert!(live.code == Some(2) && live.stdout.contains("extractor"), "{live:#?}");
    assert!(recorded.json()["events"].as_u64() > Some(0) && recorded.stderr.contains("cut short"));
}

#[test]
fn a_redacted_field_is_not_in_the_file_and_a_slip_is_pointed_out() {
    let broker = Broker::start();
    let user = broker.user();
    let watch = user
        .headless("watch --record run.jsonl --redact payload.email --redact fone --redact adress");
    Writer::to(&broker.url)
        .send("t", r#"{"id":"e1","payload":{"email":"someone@example.com","city":"Oslo"}}"#);
    eventually("the event", || user.read("run.jsonl").contains("Oslo").then_some(()));
    assert!(watch.stop().stderr.contains("--redact fone and adress matched nothing"));
    assert!(!user.read("run.jsonl").contains("example.com"));
}

#[test]
fn a_recording_carries_the_settings_that_it_was_made_with() {
    let broker = Broker::start();
    let user = broker.user();
    user.write("c.toml", "[detect]\nlateness = \"7s\"");
    let watch = user.headless("watch --config c.toml --record run.jsonl");
    report_after(&user, watch, &[]);
    assert!(user.read("run.jsonl").lines().next().unwrap().contains(r#""lateness":"7s""#));
}

/// These files also stand for what users have stored: every later release must read them whole.
#[test]
fn the_shipped_recordings_show_their_failures() {
    for (name, kind) in
        [("duplicates", "duplicate_key"), ("loop", "loop"), ("token-spike", "token_spike")]
    {
        let user = User::new();
        let mut command = user.command("report --format json");
        command.arg(repository(&format!("recordings/{name}.jsonl.zst")));
        let outcome = Running::spawn(command).wait();
        let report = outcome.json();
        assert!(!findings(&report, kind).is_empty(), "{name}");
        for finding in report["findings"].as_array().unwrap() {
            assert_eq!(finding["fault"], report["faults"][0]["id"], "{name}: {finding}");
        }
        assert_eq!((&report["unreadable"], &*outcome.stderr), (&0.into(), ""), "{name}");
    }
}

#[test]
fn text_from_events_cannot_steer_the_terminal() {
    let user = User::new();
    let line = r#"{"id":"\u001b]0;x\u0007","agent":"\u001b[2Jevil\n"}"#;
    user.write("events.jsonl", format!("{line}\n{line}\n"));
    let outcome = user.run("report events.jsonl");
    assert!(outcome.ok().contains("duplicate_key") && outcome.ok().contains("evil"));
    assert!(!outcome.ok().contains(['\x1b', '\x07']));
}
