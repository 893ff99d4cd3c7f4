//! A backlog on Apache Kafka is read in order of time.

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::json;

use super::{unique, variable};
use crate::support::{PATIENCE, User};

const CONVERSATIONS: i64 = 30_000;
/// Each step of a conversation: its agent, the partitions of its topic, and the size of its text.
const STEPS: [(&str, i32, usize); 4] =
    [("intake", 1, 10), ("planner", 12, 10), ("worker", 3, 2000), ("reviewer", 3, 10)];

/// Every event is answered within 5 ms.
fn write_healthy_backlog(brokers: &str, prefix: &str) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    let admin: AdminClient<_> = config.create().unwrap();
    let names = STEPS.map(|(agent, ..)| format!("{prefix}.{agent}"));
    for (name, (_, partitions, _)) in names.iter().zip(STEPS) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let created = admin.create_topics([&topic], &AdminOptions::new());
        futures_executor::block_on(created).unwrap().remove(0).unwrap();
    }
    let producer: ThreadedProducer<DefaultProducerContext> =
        config.set("queue.buffering.max.messages", "1000000").create().unwrap();
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 900_000;
    for number in 0..CONVERSATIONS {
        for (step, (agent, _, size)) in STEPS.into_iter().enumerate() {
            let (key, time) = (format!("c{number}"), start + number * 20 + step as i64 * 5);
            let to = STEPS.get(step + 1).map_or("null".to_owned(), |it| format!("\"{}\"", it.0));
            let parent =
                step.checked_sub(1).map_or("null".to_owned(), |it| format!("\"{key}-{it}\""));
            let text = "x".repeat(size);
            let body = format!(
                r#"{{"id":"{key}-{step}","agent":"{agent}","to":{to},"parent_id":{parent},"conversation":"{key}","ts":{time},"payload":{{"text":"{text}"}}}}"#
            );
            let record = BaseRecord::to(&names[step]).key(&key).payload(&body).timestamp(time);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_healthy_backlog_on_uneven_topics_raises_nothing() {
    let (plain, prefix) = (variable("KAFKA_PLAIN"), unique("backlog"));
    write_healthy_backlog(&plain, &prefix);
    let user = User::on(&plain);
    user.write("c.toml", "[detect]\nlost_event.timeout = \"1s\"\nstall.timeout = \"1s\"\n");
    let watch = user.headless(&format!(
        "watch --config c.toml --from start --namespace {prefix}-own --topic '{prefix}.*'"
    ));
    watch.wait_for_stderr("Caught up");
    // Nobody answers this one. Once it has been found, every older timeout has run out too.
    let probe = json!({"id": "probe", "agent": "intake", "to": "planner", "conversation": "probe",
        "payload": {"text": "x"}});
    super::kcat(&plain, &format!("-t {prefix}.intake"), &probe.to_string());
    watch.wait_for_stderr("First lost_event");

    let report = watch.stop().json();
    let findings = report["findings"].as_array().unwrap();
    let conversations: Vec<_> = findings.iter().take(5).map(|it| &it["conversation"]).collect();
    assert_eq!(conversations, ["probe"], "{}", findings[0]["summary"]);
    assert_eq!(
        (&report["events"], &report["gap_count"]),
        (&(4 * CONVERSATIONS + 1).into(), &0.into())
    );
}
