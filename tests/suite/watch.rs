//! `watch` on the embedded broker.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::Value;

use crate::support::{Broker, Running, User, Writer, eventually};

pub fn event(agent: &str) -> String {
    format!(r#"{{"id":"{agent}-1","agent":"{agent}"}}"#)
}

/// Stops a `watch --record run.jsonl` once it has seen all of `expected`, and returns its report.
pub fn report_after(user: &User, watch: Running, expected: &[&str]) -> Value {
    eventually("the events", || {
        let recording = user.read("run.jsonl");
        expected.iter().all(|text| recording.contains(text)).then_some(())
    });
    watch.stop().json()
}

pub fn agents(report: &Value) -> Vec<&str> {
    report["agents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|agent| agent["name"].as_str().unwrap())
        .collect()
}

#[test]
fn it_starts_now_and_reads_later_topics_from_their_beginning() {
    let broker = Broker::start();
    let (user, writer) = (broker.user(), Writer::to(&broker.url));
    writer.send("orders", event("before"));
    let watch = user.headless("watch --record run.jsonl");
    writer.send("_internal", event("internal"));
    writer.send("other.control", r#"{"version":1,"type":"ping"}"#);
    writer.send("orders", event("during"));
    writer.send("later", event("newcomer"));
    let report = report_after(&user, watch, &["during", "newcomer", "ping"]);
    assert_eq!(agents(&report), ["during", "newcomer"]);
}

/// Also run on Apache Kafka, which seeks by time where the embedded broker is scanned.
pub fn from_and_topic_choose_what_is_read(url: &str, prefix: &str) {
    let writer = Writer::to(url);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for (topic, agent, minutes_ago) in
        [("eu", "old", 60), ("eu", "recent", 2), ("us", "elsewhere", 1)]
    {
        let (topic, body) = (format!("{prefix}.{topic}"), event(agent));
        let record = FutureRecord::to(&topic).key(&b"k"[..]).payload(body.as_bytes());
        writer.send_record(record.timestamp(now - minutes_ago * 60_000));
    }
    for (flags, expected) in [
        (format!("--from start --topic {prefix}.eu"), ["old", "recent"]),
        (format!("--from 10m --topic '{prefix}.*'"), ["elsewhere", "recent"]),
    ] {
        let user = User::on(url);
        let watch =
            user.headless(&format!("watch --record run.jsonl --namespace {prefix}-own {flags}"));
        assert_eq!(agents(&report_after(&user, watch, &expected)), expected, "{flags}");
    }
}

#[test]
fn from_and_topic_choose_what_is_read_from_the_embedded_broker() {
    from_and_topic_choose_what_is_read(&Broker::start().url, "orders");
}

#[test]
fn what_is_not_an_event_is_counted_and_never_stops_the_tap() {
    let broker = Broker::start();
    let (user, writer) = (broker.user(), Writer::to(&broker.url));
    let watch = user.headless("watch --record run.jsonl");
    writer.send("big", vec![b' '; 17 << 20]);
    writer.send("t", "plain words");
    writer.send("t", [0, 159, 146, 150]);
    let headers =
        OwnedHeaders::new().insert(Header { key: "Authorization", value: Some("hunter2") });
    writer
        .send_record(FutureRecord::to("t").payload(event("survivor").as_bytes()).headers(headers));
    let report =
        report_after(&user, watch, &["survivor", "larger than 16 MiB", "plain words", "AJ+Slg=="]);
    assert_eq!((&report["events"], &report["unreadable"]), (&1.into(), &3.into()));
    assert!(!user.read("run.jsonl").contains("hunter2"));
}

#[test]
fn a_lost_broker_is_reported() {
    let broker = Broker::start();
    let watch = broker.user().headless("watch");
    drop(broker);
    watch.wait_for_stderr("disconnected");
    assert_eq!(watch.stop().json()["events"], 0);
}

#[test]
fn an_unreachable_broker_or_a_missing_topic_is_one_line_and_exit_2() {
    User::on("127.0.0.1:1").run("watch --headless").refused("Connection refused");
    let broker = Broker::start();
    Writer::to(&broker.url).send("orders", event("shop"));
    // Twice, because the first try must not have created it.
    for _ in 0..2 {
        broker
            .user()
            .run("watch --headless --topic ordres")
            .refused("does not exist; did you mean `orders`?");
    }
}

#[test]
fn the_config_file_names_the_bus_and_its_mistakes_are_named() {
    let (broker, user) = (Broker::start(), User::new());
    user.write(
        "c.toml",
        format!("\u{feff}bus = \"{}\"\r\n\r\n[client]\r\nclient.id = \"me\"\r\n", broker.url),
    );
    assert_eq!(
        user.run("watch --config c.toml --headless --duration 1ms --format json").json()["events"],
        0
    );
    user.run("watch --config none.toml --headless").refused("none.toml: cannot open");
    user.run("watch --config c.toml --headless -X sasl.pasword=hunter2").refused("sasl.pasword");
}
