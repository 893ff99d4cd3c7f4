//! Other people's events, through `report` and `doctor`.

use serde_json::{Value, json};

use crate::support::{Broker, Running, User, Writer, findings};
use crate::watch::agents;

fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| event.to_string() + "\n").collect()
}

/// As `kcat -J` prints them: several envelopes, and business data with misleading names.
fn dump() -> String {
    let usage = json!({"prompt_tokens": "12", "completion_tokens": 3});
    let messages = [
        (
            "plans",
            json!({"eventId": "1", "sender": "planner", "from_agent": "boss", "usage": usage}),
        ),
        (
            "plans",
            json!({"eventId": "1", "sender": "planner", "from_agent": "boss", "usage": usage}),
        ),
        ("plans", json!({"meta": {"id": "2", "source": "critic"}, "sessionId": "s", "text": "no"})),
        ("orders", json!({"id": "order-17", "source": "web", "status": "new"})),
        ("orders", json!({"id": "order-17", "source": "web", "status": "paid"})),
        ("orders", json!({"id": "3", "source": "shop", "data": {"id": "order-17"}})),
        ("cloud", json!({"specversion": "1.0", "id": "4", "source": "coder", "data": usage})),
    ];
    lines(messages.into_iter().zip(0..).map(|((topic, body), offset)| {
        json!({"topic": topic, "partition": 0, "offset": offset, "payload": body.to_string()})
    }))
}

#[test]
fn doctor_explains_its_choices_and_pasting_its_block_changes_nothing() {
    let user = User::new();
    user.write("dump.json", dump());
    let before = user.run("report dump.json --format json").json();
    assert_eq!(agents(&before), ["coder", "critic", "planner", "shop", "web"]);
    assert_eq!(
        (findings(&before, "duplicate_key").len(), &before["input_tokens"]),
        (1, &36.into())
    );

    let doctor = user.run("doctor dump.json");
    let said = doctor.ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "Topic cloud: CloudEvents, structured (1)",
        "input_tokens usage.prompt_tokens 2 12",
        "`sender` and `from_agent` are equally likely as agent",
        "`id` (order-17) looks like business data",
        "duplicate_key ready",
        r#"agent = ["sender", "meta.source"]"#,
    ] {
        assert!(said.contains(part), "no `{part}` in {}", doctor.stdout);
    }
    let block = &doctor.stdout[doctor.stdout.find("# To fix").unwrap()..];
    user.write("same.toml", block);
    let after = user.run("report dump.json --format json --config same.toml");
    assert_eq!((after.json(), &*after.stderr), (before, ""));

    user.write("other.toml", block.replace("\"sender\"", "\"from_agent\""));
    let corrected = user.run("report dump.json --format json --config other.toml").json();
    assert!(agents(&corrected).contains(&"boss"));
    let flags = "--config other.toml --map agent=@topic --map cloud:agent=id";
    let flagged = user.run(&format!("report dump.json --format json {flags}")).json();
    assert_eq!(agents(&flagged), ["4", "orders", "plans"]);
}

#[test]
fn doctor_samples_a_bus_and_names_what_it_cannot_read() {
    let broker = Broker::start();
    let writer = Writer::to(&broker.url);
    writer.send("plans", r#"{"sender":"\u001b[2Jplanner","text":"go"}"#);
    writer.send("avro", b"\0\0\0\0\x07\x06abc");
    let doctor = broker.user().run("doctor --duration 60s");
    for part in ["is reachable", "No interceptor", "Confluent-framed Avro", "planner", "needs"] {
        assert!(doctor.ok().contains(part), "no `{part}` in {doctor:#?}");
    }
    assert!(!doctor.stdout.contains('\x1b'));
    User::on("127.0.0.1:1").run("doctor").refused("Connection refused");
}

#[test]
fn bad_lines_are_counted_and_a_file_of_nothing_else_is_an_error() {
    let user = User::new();
    user.write("some", "{\"agent\":\"a\"}\n\n{\"agent\":\nwords\n{\"agent\":\"b\"}\n[INFO] done\n");
    let mut piped = user.command("report - --format json");
    piped.stdin(std::fs::File::open(user.path("some")).unwrap());
    let report = Running::spawn(piped).wait().json();
    assert_eq!((agents(&report), &report["unreadable"]), (vec!["a", "b"], &3.into()));
    assert_eq!(report["first_unreadable"]["place"], "line 3");
    user.write("none", "id,agent,text\n1,a,hi\n");
    user.run("report none").refused("line 1: CSV");
}

#[test]
fn events_in_a_wrapper_have_lines_of_their_own() {
    let user = User::new();
    let event = json!({"id": "1", "agent": "a"});
    user.write("export.json", format!("{:#}", json!({"count": 3, "events": [event, event, 7]})));
    let report = user.run("report export.json --format json").json();
    assert_eq!(findings(&report, "duplicate_key").len(), 1);
    assert_eq!(report["first_unreadable"]["place"], "line 12");
}

#[test]
fn one_absurd_time_changes_nothing_but_a_warning() {
    let user = User::new();
    let report = |odd: Value| {
        let event = |n: u64| {
            let ts = if n == 20 { odd.clone() } else { (1_772_359_200 + n).into() };
            json!({"id": n, "ts": ts, "agent": "a", "usage": {"input_tokens": 100}})
        };
        user.write("events.jsonl", lines((0..60).map(event)));
        user.run("report events.jsonl --format json")
    };
    let (clean, odd) = (report(1_772_359_220.into()), report("9999-12-31T00:00:00Z".into()));
    assert_eq!(odd.json(), clean.json());
    assert!(odd.stderr.contains("first at line 21"), "{odd:#?}");
}

#[test]
fn a_sender_that_was_not_found_is_pointed_out() {
    let user = User::new();
    user.write("events.jsonl", r#"{"who":"a"}"#);
    assert!(user.run("report events.jsonl").stderr.contains("--map agent=PATH"));
    assert!(user.run("report events.jsonl --map agent=woh").stderr.contains("mapped to `woh`"));
    user.run("report events.jsonl --map sender=who").refused("did you mean `agent`?");
}

#[test]
fn doctor_learns_the_order_of_a_backlog_that_was_read_last_topic_first() {
    const NOW: i64 = 1_800_000_000_000_000;
    let mut recording =
        vec![json!({"faultdeck_recording": 1}), json!({"at": NOW, "tick": {"behind": true}})];
    for (read, topic) in (0..).zip(["done", "checked", "new"]) {
        // The very first job came before the next agent had started, and so is not lost.
        recording.extend((i64::from(topic != "new")..80).map(|job: i64| {
            let time = NOW - 100_000_000 + job * 1_000_000 - read * 100_000;
            let message = json!({
                "topic": topic, "partition": "0", "offset": job.to_string(), "time": time,
                "key": format!("job-{job}"), "body": "{}",
            });
            json!({"at": NOW + (read + 1) * 10_000, "message": message})
        }));
    }
    let tick = |second: i64| json!({"at": NOW + second * 1_000_000, "tick": {"behind": false}});
    recording.extend((1..6).map(tick).chain([json!({"end": true})]));
    let user = User::new();
    user.write("backlog.jsonl", lines(recording));
    let checkup = user.run("doctor backlog.jsonl --format json").json();
    let config = checkup["config"].as_str().unwrap();
    for line in [r#"endings = ["done"]"#, r#""new" = ["checked"]"#, r#""checked" = ["done"]"#] {
        assert!(config.contains(line), "{config}");
    }
    assert_eq!(user.run("report backlog.jsonl --format json").json()["findings"], json!([]));
    user.write("pasted.toml", config);
    let declared = user.run("report backlog.jsonl --format json --config pasted.toml").json();
    assert_eq!(findings(&declared, "lost_event").len(), 1);
}
