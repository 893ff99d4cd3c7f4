//! `crash` and `duplicate --on consume`, against unchanged consumers on Apache Kafka.
//!
//! Every group is new and has `auto.offset.reset=latest`, so at first it has no committed offset.

use std::thread;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Sidecar;
use super::clients::{Library, config};
use super::workers::Workers;
use crate::kafka::{unique, variable};
use crate::support::{PATIENCE, eventually};

const CLASSIC: &str = "heartbeat.interval.ms=1000";
const COOPERATIVE_JAVA: &str = "heartbeat.interval.ms=1000 \
    partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
const COOPERATIVE: &str =
    "heartbeat.interval.ms=1000 partition.assignment.strategy=cooperative-sticky";
const NEW_PROTOCOL: &str = "group.protocol=consumer";

/// A sidecar, its consumers, and a producer that goes straight to the broker.
pub struct Stage {
    broker: String,
    pub sidecar: Sidecar,
    pub workers: Workers,
    producer: FutureProducer,
}

impl Stage {
    pub fn start(library: Library) -> Self {
        let broker = variable("KAFKA_PLAIN");
        let sidecar = Sidecar::before(&broker);
        let workers = Workers::start(library, &sidecar.address);
        let producer = config(&broker, [("client.id", "test")]).create().unwrap();
        Self { broker, sidecar, workers, producer }
    }

    /// It has two partitions, and a `.out` with one.
    pub fn topic(&self, name: &str) -> String {
        let admin: AdminClient<DefaultClientContext> =
            config(&self.broker, [("client.id", "admin")]).create().unwrap();
        let topic = unique(name);
        let out = format!("{topic}.out");
        let new = [(&topic, 2), (&out, 1)]
            .map(|(name, partitions)| NewTopic::new(name, partitions, TopicReplication::Fixed(1)));
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        for created in futures_executor::block_on(admin.create_topics(&new, &options)).unwrap() {
            created.unwrap();
        }
        // The controller confirms a topic before the broker has heard of it.
        eventually("the broker to have the topics", || {
            let has = |name: &str| admin.inner().fetch_watermarks(name, 0, PATIENCE).is_ok();
            (has(&topic) && has(&out)).then_some(())
        });
        topic
    }

    /// Returns the offset.
    pub fn send(&self, topic: &str, partition: i32, tier: &str) -> i64 {
        let body = format!(r#"{{"tier":"{tier}"}}"#);
        let record = FutureRecord::<str, _>::to(topic).partition(partition).payload(&body);
        let delivery = self.producer.send_result(record).unwrap();
        futures_executor::block_on(delivery).unwrap().unwrap().offset
    }

    /// Starts a group on a new topic. In `settings`, `NAME` stands for each member's own.
    fn group(&self, name: &str, style: &str, settings: &str, members: usize) -> String {
        let topic = self.topic(name);
        for member in 0..members {
            let own = format!(
                "client.id=NAME auto.offset.reset=latest auto.commit.interval.ms=1000 {settings}"
            );
            self.workers.add(&topic, style, &own.replace("NAME", &format!("{topic}-{member}")));
        }
        self.workers.wait_for_readers(&topic, members);
        topic
    }

    fn arm(&self, fault: &str, topic: &str) -> String {
        self.sidecar.arm(&format!("{fault} --topic {topic} --where tier=gold"))
    }

    fn reader(&self, group: &str) -> BaseConsumer {
        let settings = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
        ];
        config(&self.broker, settings).create().unwrap()
    }

    fn wait_for_deliveries(&self, topic: &str, (partition, offset): (i32, i64), times: usize) {
        eventually(&format!("{topic} to deliver {partition}/{offset} {times} times"), || {
            let got = self.workers.got(topic, partition);
            (got.iter().filter(|it| **it == offset).count() >= times).then_some(())
        });
    }

    /// Waits until the broker has the group's commits at these ends of the first partitions.
    fn wait_for_commits(&self, topic: &str, ends: &[i64]) {
        let (reader, mut partitions) = (self.reader(topic), TopicPartitionList::new());
        partitions.add_partition_range(topic, 0, ends.len() as i32 - 1);
        eventually(&format!("{topic} to be committed up to {ends:?}"), || {
            let committed = reader.committed_offsets(partitions.clone(), PATIENCE).unwrap();
            let offsets = committed.elements().into_iter().map(|it| it.offset());
            offsets.eq(ends.iter().map(|end| Offset::Offset(*end))).then_some(())
        });
    }

    /// Ends the fault, and checks that the group goes on and that the log had nothing added.
    fn finish(&self, topic: &str, fault: &str, hits: u64, ends: [i64; 2]) {
        eventually(&format!("{topic} to have {hits} hits"), || {
            (self.sidecar.fault(fault)["hits"] == hits).then_some(())
        });
        eventually("the fault to end", || {
            (self.sidecar.operator.run(&format!("disarm {fault}")).code == Some(0)).then_some(())
        });
        assert_eq!([0, 1].map(|partition| self.send(topic, partition, "gold")), ends);
        self.wait_for_commits(topic, &ends.map(|end| end + 1));
    }

    /// The first record of a new group comes again, and one that is sent to another partition in the
    /// middle of the rebalance is not skipped.
    fn first_record(&self, name: &str, fault: &str, style: &str, settings: &str) {
        let topic = self.group(name, style, settings, 1);
        let id = self.arm(fault, &topic);
        let times = if fault.contains("--copies 2") { 3 } else { 2 };
        self.send(&topic, 0, "gold");
        eventually(&format!("{topic} to be revoked"), || {
            (self.workers.said(&topic, "revoked").len() >= times - 1).then_some(())
        });
        self.send(&topic, 1, "tin");
        self.wait_for_deliveries(&topic, (0, 0), times);
        self.finish(&topic, &id, 1, [1, 1]);
        assert_eq!(self.workers.got(&topic, 0), [vec![0; times], vec![1]].concat(), "{topic}");
        assert_eq!(self.workers.got(&topic, 1), [0, 1], "{topic}");
    }

    /// Each of two members has a record again, and not the one before it.
    fn two_members(&self, name: &str, settings: &str) {
        let topic = self.group(name, "auto", settings, 2);
        let id = self.arm("crash", &topic);
        for partition in [0, 1] {
            self.send(&topic, partition, "tin");
        }
        self.wait_for_commits(&topic, &[1, 1]);
        for partition in [0, 1] {
            self.send(&topic, partition, "gold");
            self.wait_for_deliveries(&topic, (partition, 1), 2);
            self.send(&topic, partition, "tin");
            self.wait_for_commits(&topic, &[3, 3][..=partition as usize]);
        }
        self.finish(&topic, &id, 2, [3, 3]);
        for partition in [0, 1] {
            assert_eq!(self.workers.got(&topic, partition), [0, 1, 1, 2, 3], "{topic}");
        }
    }

    /// What a `read_committed` consumer finds in the topic's `.out`, sorted.
    fn output(&self, topic: &str) -> Vec<String> {
        let (reader, mut partitions) = (self.reader(&unique("check")), TopicPartitionList::new());
        partitions.add_partition_offset(&format!("{topic}.out"), 0, Offset::Beginning).unwrap();
        reader.assign(&partitions).unwrap();
        let next = || match eventually("a record", || reader.poll(Duration::from_millis(100))) {
            Err(KafkaError::PartitionEOF(_)) => None,
            record => Some(record.unwrap().payload_view::<str>()?.unwrap().to_owned()),
        };
        let mut output: Vec<_> = std::iter::from_fn(next).collect();
        output.sort();
        output
    }

    /// The record is processed twice, and yet its transaction's output is there exactly once.
    fn transaction(&self, name: &str, settings: &str) {
        let topic = self.group(name, "transaction", settings, 1);
        let id = self.arm("crash", &topic);
        for (partition, tier) in [(0, "gold"), (0, "tin"), (1, "tin")] {
            self.send(&topic, partition, tier);
        }
        self.wait_for_deliveries(&topic, (0, 0), 2);
        self.finish(&topic, &id, 1, [2, 1]);
        let output = eventually("the last transaction", || {
            Some(self.output(&topic)).filter(|it| it.len() >= 5)
        });
        assert_eq!(output, ["0 0", "0 1", "0 2", "1 0", "1 1"], "{topic}");
    }

    /// Nothing comes again, nothing counts, and the sidecar says why.
    fn out_of_reach(&self, style: &str, reason: &str) {
        let topic = self.group(style, style, CLASSIC, 1);
        let id = self.arm("crash", &topic);
        self.send(&topic, 0, "gold");
        self.sidecar.process.wait_for_stderr(reason);
        self.finish(&topic, &id, 0, [1, 0]);
        assert_eq!(self.workers.got(&topic, 0), [0, 1]);
    }

    /// Runs all that one kind of group can do, at once.
    fn each_way(&self, name: &str, settings: &str, has_transactions: bool) {
        let named = |way| format!("{name}-{way}");
        let fixed = format!("{settings} group.instance.id=NAME");
        thread::scope(|scope| {
            scope.spawn(|| self.first_record(&named("auto"), "crash", "auto", settings));
            scope.spawn(|| {
                let fault = "duplicate --on consume --copies 2";
                self.first_record(&named("manual"), fault, "manual", settings);
            });
            scope.spawn(|| self.first_record(&named("static"), "crash", "auto", &fixed));
            scope.spawn(|| self.two_members(&named("members"), settings));
            if has_transactions {
                scope.spawn(|| self.transaction(&named("transaction"), settings));
            }
        });
    }

    fn each_protocol(&self, library: &str, cooperative: &str) {
        thread::scope(|scope| {
            for (name, settings) in
                [("eager", CLASSIC), ("cooperative", cooperative), ("new", NEW_PROTOCOL)]
            {
                scope.spawn(move || self.each_way(&format!("{library}-{name}"), settings, true));
            }
        });
    }
}

#[test]
#[ignore = "needs scripts/kafka and confluent-kafka"]
fn librdkafka_gets_a_record_again_under_each_group_protocol() {
    let stage = Stage::start(Library::Linked);
    stage.each_protocol("librdkafka", COOPERATIVE);
    stage.out_of_reach("assigned", "without being a member of a consumer group");
}

#[test]
#[ignore = "needs scripts/kafka and a JDK"]
fn the_java_client_gets_a_record_again_under_each_group_protocol() {
    Stage::start(Library::Java).each_protocol("java", COOPERATIVE_JAVA);
}

#[test]
#[ignore = "needs scripts/kafka and aiokafka"]
fn aiokafka_gets_a_record_again() {
    let stage = Stage::start(Library::Aiokafka);
    stage.each_way("aiokafka", CLASSIC, false);
    stage.out_of_reach("transaction", "without naming the group's member");
}
