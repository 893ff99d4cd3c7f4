//! A stall shows the lag of the consumer group that should be reading.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{kcat, sasl, unique, variable};
use crate::support::{PATIENCE, User, eventually, findings};

const CONFIG: &str = r#"
[detect]
stall.timeout = "1s"
workflow.routes = { "*.approved" = ["*.paid"] }
"#;

fn claims(numbers: std::ops::Range<u32>) -> String {
    let claim = |number| format!(r#"{{"correlation_id":"claim-{number}"}}"#);
    numbers.map(claim).collect::<Vec<_>>().join("\n")
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_stall_has_the_lag_where_the_group_may_be_described_and_leaves_the_group_as_it_was() {
    let (plain, prefix) = (variable("KAFKA_PLAIN"), unique("claims"));
    // The principal `watcher` may describe the groups that begin like this.
    let (topic, group) = (format!("{prefix}.approved"), unique("faultdeck-payers"));
    let send = |numbers| kcat(&plain, &format!("-t {topic} -p 0"), &claims(numbers));
    send(0..4);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &plain).set("group.id", &group);
    let payer: BaseConsumer = config.create().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&topic, 0, Offset::Offset(4)).unwrap();
    eventually("the commit", || payer.commit(&offsets, CommitMode::Sync).ok());

    let watches = ["watcher", "scoped"].map(|name| {
        let (user, way) = (User::new(), sasl("PLAIN", name, &format!("{name}-secret")));
        user.write("config.toml", CONFIG);
        let flags = format!("--topic {topic} --namespace {prefix} --config config.toml");
        (user.headless(&format!("watch {way} {flags} --record run.jsonl")), user)
    });
    send(4..11);
    let told = [&format!("group {group} has a lag of 7;"), "no consumer group is visible"];
    for ((watch, user), told) in watches.into_iter().zip(told) {
        eventually("the lag", || user.read("run.jsonl").contains(r#""lag":"#).then_some(()));
        let report = watch.stop().json();
        let [stall] = findings(&report, "stall")[..] else { panic!("{report:#}") };
        assert!(stall["summary"].as_str().unwrap().contains(told), "{stall:#}");
        assert_eq!(
            user.run("report run.jsonl --format json").json()["findings"],
            report["findings"]
        );
    }
    let committed = payer.committed_offsets(offsets, PATIENCE).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(4));
}
