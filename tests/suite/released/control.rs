//! Either side of the control plane may be the release while the other is today's build.

use std::convert::Infallible;

use faultdeck::{Interceptor, Message};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{assert_members_kept, give, output, read};
use crate::control::Agent;
use crate::support::{Broker, Writer, eventually};

const ORDER: &str = r#"{"id":"o1","type":"order","payload":{"tier":"gold","total":5}}"#;

fn messages(name: &str) -> Vec<Value> {
    read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Reads one of our topics from its start.
struct Log {
    consumer: BaseConsumer,
    seen: Vec<Value>,
}

impl Log {
    fn of(broker: &Broker, topic: &str) -> Self {
        let (mut config, mut start) = (ClientConfig::new(), TopicPartitionList::new());
        config.set("bootstrap.servers", broker.url.trim_start_matches("kafka://"));
        let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
        start.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        Self { consumer, seen: Vec::new() }
    }

    /// Waits for a message that has all of these members.
    #[track_caller]
    fn wait_for(&mut self, members: &Value) {
        let fits = |it: &Value| members.as_object().unwrap().iter().all(|(k, v)| it[k] == *v);
        eventually(&members.to_string(), || {
            while let Some(message) = self.consumer.poll(std::time::Duration::ZERO) {
                self.seen.push(serde_json::from_slice(message.unwrap().payload()?).unwrap());
            }
            self.seen.iter().any(fits).then_some(())
        });
    }
}

fn billing(broker: &Broker) -> Agent {
    let builder = Interceptor::builder("billing").bus(&broker.url).secret(&read("secret.txt"));
    Agent::start(builder.publish_bodies(true).send_receipts(true))
}

/// Compares the messages of each type apart.
#[track_caller]
fn assert_types_kept(released: &[Value], today: &[Value]) {
    let by_type = |message: &Value| json!({ message["type"].as_str().unwrap(): message });
    let [released, today] =
        [released, today].map(|all| all.iter().map(by_type).collect::<Vec<_>>());
    assert_members_kept(&released, &today);
}

#[test]
fn an_interceptor_obeys_the_release_s_signed_commands_and_answers_with_every_member() {
    let broker = Broker::start();
    let (agent, writer) = (billing(&broker), Writer::to(&broker.url));
    let mut statuses = Log::of(&broker, "faultdeck.status");
    let (commands, released) = (read("control.jsonl"), messages("status.jsonl"));
    let (earlier, disarm_all) = commands.trim_end().rsplit_once('\n').unwrap();
    earlier.lines().for_each(|command| writer.send("faultdeck.control", command));
    let mut expect_answers = |wanted: &dyn Fn(&Value) -> bool| {
        for ack in released.iter().filter(|it| it["type"] == "ack" && wanted(&it["state"])) {
            statuses.wait_for(&json!({"fault": ack["fault"], "state": ack["state"]}));
        }
    };
    expect_answers(&|state| state != "ended");

    let receive = || async { Ok::<_, Infallible>(Message::new("orders", ORDER)) };
    let order = agent.runtime.block_on(agent.chaos.inbox().next(receive)).unwrap();
    assert_eq!(order.body(), ORDER.replace('5', "0").as_bytes());
    statuses.wait_for(&json!({"type": "hits", "hits": 1}));
    statuses.wait_for(&json!({"type": "receipt"}));

    writer.send("faultdeck.control", disarm_all);
    statuses.wait_for(&json!({"state": "ended", "hits": 1}));
    agent.runtime.block_on(agent.chaos.shutdown());
    statuses.wait_for(&json!({"type": "bye"}));
    // Whether an ack carries samples depends on when the last hit came.
    let mut released = released;
    for ack in released.iter_mut().filter(|it| it["type"] == "ack") {
        ack.as_object_mut().unwrap().remove("samples");
    }
    assert_types_kept(&released, &statuses.seen);
}

#[test]
fn an_operator_writes_the_commands_that_the_release_wrote() {
    let broker = Broker::start();
    let (_agent, user) = (billing(&broker), broker.user());
    give(&user, &["secret.txt"]);
    let arm = |flags| user.start(&format!("arm {flags} --for 1h --secret-file secret.txt"));
    for run in read("arms.txt").lines().map(arm).collect::<Vec<_>>() {
        run.wait();
    }
    user.run("disarm --all --secret-file secret.txt").ok();

    let (mut commands, released) =
        (Log::of(&broker, "faultdeck.control"), messages("control.jsonl"));
    // An interceptor refuses a fault that has a member which it does not know, so none is added.
    for arm in released.iter().filter(|it| it["type"] == "arm") {
        commands.wait_for(&json!({"version": 1, "fault": arm["fault"]}));
    }
    commands.wait_for(&json!({"type": "disarm", "id": null}));
    assert_types_kept(&released, &commands.seen);
}

#[test]
fn an_operator_reads_the_release_s_commands_and_statuses() {
    let broker = Broker::start();
    let (user, writer) = (broker.user(), Writer::to(&broker.url));
    let send = |topic: &str, file, wanted: &dyn Fn(&str) -> bool| {
        read(file).lines().filter(|line| wanted(line)).for_each(|line| writer.send(topic, line));
    };
    send("faultdeck.control", "control.jsonl", &|_| true);
    send("faultdeck.status", "status.jsonl", &|line| !line.contains(r#""type":"bye""#));
    let (released, today) = (output("faults"), user.run("faults --format json").json());
    assert_members_kept([&released], [&today]);
    let arguments = |listing: &Value| {
        let faults = listing["faults"].as_array().unwrap();
        faults.iter().map(|it| it["arguments"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(arguments(&today), arguments(&released));
    assert!(today["faults"][0]["hits"].as_u64() >= released["faults"][0]["hits"].as_u64());
    assert_eq!(today["interceptors"], released["interceptors"]);

    send("faultdeck.status", "status.jsonl", &|line| line.contains(r#""type":"bye""#));
    assert_eq!(user.run("faults --format json").json()["interceptors"], json!([]));
    assert!(user.run("doctor --format json --duration 1s").json()["control"].is_string());
}
