//! `arm`, `disarm` and `faults` against interceptors made with the public API.

use std::convert::Infallible;

use faultdeck::{Builder, Call, Interceptor};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::{Broker, PATIENCE, User, Writer, eventually};

/// An agent that does nothing but call a tool when asked to.
pub struct Agent {
    pub chaos: Interceptor,
    pub runtime: Runtime,
}

impl Agent {
    pub fn start(builder: Builder) -> Self {
        let agent = Self { chaos: builder.start().unwrap(), runtime: Runtime::new().unwrap() };
        agent.runtime.block_on(agent.chaos.ready(PATIENCE)).unwrap();
        agent
    }

    pub fn call_fails(&self) -> bool {
        let call = self.chaos.call(Call::tool("charge", "my secret prompt"), async {
            Ok::<_, Infallible>(Vec::new())
        });
        self.runtime.block_on(call).is_err()
    }
}

fn payment(broker: &Broker) -> Builder {
    Interceptor::builder("payment").bus(&broker.url)
}

fn listed(user: &User, id: &str) -> Value {
    let listing = user.run("faults --format json").json();
    listing["faults"].as_array().unwrap().iter().find(|fault| fault["id"] == id).unwrap().clone()
}

#[test]
fn a_fault_is_in_effect_from_arm_until_disarm_and_its_hits_are_counted() {
    let broker = Broker::start();
    let (agent, user) = (Agent::start(payment(&broker)), broker.user().with("USER", "ops"));
    assert!(user.run("arm error --agent 'pay*' --dry-run").ok().ends_with("It selects: payment"));
    assert!(!agent.call_fails());

    let id = user.run("arm error --agent 'pay*' --for 1h").ok().to_owned();
    assert!(agent.call_fails() && agent.call_fails());
    let fault =
        eventually("two hits", || Some(listed(&user, &id)).filter(|fault| fault["hits"] == 2));
    assert!(
        fault["state"] == "active" && fault["time_left_ms"].as_u64() > Some(3_000_000),
        "{fault}"
    );
    assert!(fault["operator"].as_str().unwrap().starts_with("ops@"));
    assert!(fault["armed"].as_str() > Some("2020"), "the embedded broker has no clock: {fault}");

    assert_eq!(user.run("disarm --all").ok(), "Disarmed 1 fault");
    assert!(!agent.call_fails());
    assert_eq!(listed(&user, &id)["state"], "ended");
    user.run("disarm f0000000").refused("no fault has the id");
}

#[test]
fn an_unanswered_fault_stays_requested_and_a_late_interceptor_takes_only_that() {
    let broker = Broker::start();
    let user = broker.user();
    let (over, waiting) =
        (user.start("arm error --agent shipping"), user.run("arm error --agent payment --for 1h"));
    assert!(waiting.code == Some(3) && waiting.stderr.contains("stays requested"), "{waiting:#?}");
    assert_eq!(listed(&user, waiting.stdout.trim())["state"], "requested");
    user.run(&format!("disarm {}", over.wait().stdout)).ok();

    assert!(Agent::start(payment(&broker)).call_fails());
    assert!(!Agent::start(Interceptor::builder("shipping").bus(&broker.url)).call_fails());
}

#[test]
fn a_fault_ends_on_time_after_the_broker_has_gone() {
    let broker = Broker::start();
    let agent = Agent::start(payment(&broker));
    broker.user().run("arm error --for 8s").ok();
    drop(broker);
    assert!(agent.call_fails());
    eventually("the fault's end", || (!agent.call_fails()).then_some(()));
}

#[test]
fn a_kind_that_the_interceptor_does_not_allow_is_refused_with_the_reason() {
    let broker = Broker::start();
    let agent = Agent::start(payment(&broker).allow(["latency"]));
    let foretold = broker.user().run("arm error --dry-run");
    assert!(foretold.ok().contains("would be refused by payment: `error` is not"), "{foretold:?}");
    broker.user().run("arm error").refused("refused by payment: `error` is not among the kinds");
    assert!(!agent.call_fails());
}

#[test]
fn a_hello_offers_each_kind_at_its_points_and_names_the_topics_that_the_agent_has_read() {
    let broker = Broker::start();
    let agent = Agent::start(payment(&broker).allow(["drop", "hang"]));
    let receive = || async { Ok::<_, Infallible>(faultdeck::Message::new("orders", "{}")) };
    agent.runtime.block_on(agent.chaos.inbox().next(receive)).unwrap();
    let hello = eventually("the topic", || {
        let hello = broker.user().run("faults --format json").json()["interceptors"][0].take();
        (hello["reads"][0] == "orders").then_some(hello)
    });
    assert_eq!(
        hello["offers"].to_string(),
        r#"{"drop":["publish","consume"],"hang":["llm","tool"]}"#
    );
}

#[test]
fn namespaces_do_not_hear_each_other() {
    let broker = Broker::start();
    let (ours, theirs) =
        (Agent::start(payment(&broker).namespace("ours")), Agent::start(payment(&broker)));
    broker.user().run("arm error --namespace ours").ok();
    assert!(ours.call_fails() && !theirs.call_fails());
}

fn first_arm_message(broker: &Broker) -> Vec<u8> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.url.trim_start_matches("kafka://")).set("group.id", "g");
    let (consumer, mut start): (BaseConsumer, _) =
        (config.create().unwrap(), TopicPartitionList::new());
    start.add_partition_offset("faultdeck.control", 0, Offset::Beginning).unwrap();
    consumer.assign(&start).unwrap();
    let bodies = std::iter::repeat_with(|| {
        consumer.poll(PATIENCE).unwrap().unwrap().payload().unwrap().to_vec()
    });
    bodies
        .into_iter()
        .find(|body| String::from_utf8_lossy(body).contains(r#""type":"arm""#))
        .unwrap()
}

#[test]
fn with_a_secret_only_signed_commands_count_and_a_replay_arms_nothing() {
    let broker = Broker::start();
    let agent = Agent::start(payment(&broker).secret("s3cret"));
    let (stranger, operator) = (broker.user(), broker.user());
    operator.write("secret", "\u{feff}s3cret\r\n");

    let id = operator.run("arm error --for 1h --secret-file secret").ok().to_owned();
    stranger.run(&format!("disarm {id}")).refused("signed messages only");
    assert!(agent.call_fails());
    operator.run("disarm --all --secret-file secret").ok();

    Writer::to(&broker.url).send("faultdeck.control", first_arm_message(&broker));
    // Commands are read in order, so this answer shows that the replay has been read.
    stranger.with("FAULTDECK_SECRET", "guess").run("arm error").refused("signature is wrong");
    assert!(!agent.call_fails());
    assert!(!Agent::start(payment(&broker).secret("s3cret")).call_fails());
}

#[test]
fn calls_are_published_as_fingerprints_on_the_control_bus() {
    let (watched, control) = (Broker::start(), Broker::start());
    let user = watched.user().with("FAULTDECK_CONTROL_BUS", &control.url);
    let watch = user.headless("watch --record run.jsonl");
    let agent = Agent::start(payment(&control));
    User::new().run(&format!("arm error --control-bus {}", control.url)).ok();
    assert!(agent.call_fails());
    Writer::to(&watched.url).send("orders", r#"{"id":"o1","agent":"shop"}"#);
    let seen = |text: &String| {
        ["fingerprint", "injected by", "shop"].iter().all(|part| text.contains(part))
    };
    let recording = eventually("all three events", || Some(user.read("run.jsonl")).filter(seen));
    assert!(!recording.contains("secret prompt"));
    let report = watch.stop().json();
    assert_eq!((&report["events"], &report["faults"][0]["kind"]), (&3.into(), &"error".into()));
}

#[test]
fn an_interceptor_passes_traffic_while_its_bus_is_down_and_says_why() {
    let chaos = Interceptor::builder("payment").bus("127.0.0.1:1").start().unwrap();
    let agent = Agent { chaos, runtime: Runtime::new().unwrap() };
    assert!(!agent.call_fails());
    let cause = || {
        agent
            .runtime
            .block_on(agent.chaos.ready(std::time::Duration::ZERO))
            .unwrap_err()
            .to_string()
    };
    eventually("the cause", || cause().contains("Connection refused").then_some(()));
}

#[test]
fn mistakes_are_refused_before_anything_connects() {
    let user = User::on("127.0.0.1:1");
    user.run("arm latancy").refused("unknown fault kind `latancy`; did you mean `latency`?");
    user.run("arm drop --for 25h").refused("from 1ms to 24h");
    user.run("arm set --field a --value rejected").refused("needs its quotes");
    user.run("arm drop --bus kafka://me:hunter2@host:1").refused("takes no credentials");
    User::new().run("faults").refused("no bus is given");
}
