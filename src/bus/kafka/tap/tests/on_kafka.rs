//! The health and the gaps that the tap reports on Apache Kafka.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::state;
use crate::bus::conformance::{Rig, eventually, read, unique_name};
use crate::bus::{Health, Start, Tap, TapPlan};
use crate::model::{Entry, Gap};

const PATIENCE: Duration = Duration::from_secs(60);

/// Kafka clients other than the tap's, and a prefix for the topics of one test.
struct Stage {
    brokers: String,
    prefix: String,
    admin: AdminClient<DefaultClientContext>,
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(PATIENCE)).request_timeout(Some(PATIENCE))
}

impl Stage {
    fn new() -> Self {
        Self::on(std::env::var("KAFKA_PLAIN").expect("KAFKA_PLAIN is not set; see .ci/run"))
    }

    fn on(brokers: String) -> Self {
        let admin = ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
        Self { brokers, prefix: unique_name(), admin }
    }

    /// A topic whose one partition is on `broker`.
    fn create(&self, name: &str, broker: i32) -> String {
        let (name, replicas) = (format!("{}.{name}", self.prefix), [&[broker][..]]);
        let topic = NewTopic::new(&name, 1, TopicReplication::Variable(&replicas));
        block_on(self.admin.create_topics([&topic], &options())).unwrap().remove(0).unwrap();
        name
    }

    fn delete(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
        // The controller answers before the broker has removed the log.
        eventually(|| {
            let metadata = self.admin.inner().fetch_metadata(None, PATIENCE).unwrap();
            metadata.topics().iter().all(|it| it.name() != topic).then_some(())
        });
    }

    fn producer(&self, settings: &[(&str, &str)]) -> FutureProducer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("allow.auto.create.topics", "false");
        settings.iter().fold(&mut config, |config, (key, value)| config.set(*key, *value));
        config.create().unwrap()
    }

    fn transactional(&self) -> FutureProducer {
        let id = unique_name();
        let settings = [("transactional.id", &*id), ("transaction.timeout.ms", "600000")];
        let producer = self.producer(&settings);
        producer.init_transactions(PATIENCE).unwrap();
        producer
    }

    fn send(&self, topic: &str, bodies: &[&str]) {
        send(&self.producer(&[]), topic, bodies);
    }

    fn watch(&self, start: Start, settings: &[(&str, &str)]) -> Watch {
        let plan = TapPlan::default().read(&format!("{}.*", self.prefix), start);
        let tap = Rig::on(&self.brokers, settings).bus.tap(plan).unwrap();
        Watch { tap, bodies: Vec::new(), gaps: Vec::new() }
    }
}

fn send(producer: &FutureProducer, topic: &str, bodies: &[&str]) {
    for body in bodies {
        let record = FutureRecord::to(topic).key("key").payload(*body);
        block_on(producer.send_result(record).unwrap()).unwrap().unwrap();
    }
}

struct Watch {
    tap: Box<dyn Tap>,
    bodies: Vec<String>,
    gaps: Vec<Gap>,
}

impl Watch {
    fn step(&mut self) -> Health {
        match self.tap.poll(Duration::from_millis(20)) {
            Some(Entry::Message(it)) => self.bodies.push(String::from_utf8_lossy(it.body()).into()),
            Some(Entry::Gap(gap)) => self.gaps.push(gap),
            other => assert_eq!(other, None),
        }
        self.tap.health()
    }

    #[track_caller]
    fn until(&mut self, condition: impl Fn(&Self, &Health) -> bool) {
        let (started, mut health) = (Instant::now(), self.step());
        while !condition(self, &health) {
            assert!(started.elapsed() < PATIENCE, "{health:?} {:?} {:?}", self.bodies, self.gaps);
            health = self.step();
        }
    }

    #[track_caller]
    fn until_state(&mut self, expected: &str) {
        self.until(|_, health| state(health) == expected);
    }

    #[track_caller]
    fn until_level_after(&mut self, count: usize) {
        self.until(|watch, it| watch.bodies.len() >= count && state(it) == "level" && it.lag == 0);
    }

    /// Runs the tap while `work` is done, as a session would.
    fn during(&mut self, work: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            self.until(|_, _| work.is_finished());
        });
    }

    fn missed(&self) -> Vec<(&str, Option<u64>)> {
        self.gaps.iter().map(|gap| (gap.topic.as_str(), gap.missed)).collect()
    }
}

fn held_up(topic: &str) -> String {
    format!("{topic}: partition 0 is held up by an open transaction")
}

/// Leaves a transaction open at the end of `topic`, with a committed record behind it.
fn block(stage: &Stage, topic: &str) -> FutureProducer {
    let producer = stage.transactional();
    producer.begin_transaction().unwrap();
    send(&producer, topic, &["open"]);
    stage.send(topic, &["behind it"]);
    producer
}

#[test]
#[ignore = "needs Kafka"]
fn an_open_transaction_holds_up_its_topic_alone_until_it_ends() {
    let stage = Stage::new();
    let (stuck, free) = (stage.create("stuck", 1), stage.create("free", 1));
    let mut early = stage.watch(Start::Now, &[]);
    let producer = block(&stage, &stuck);
    early.until_state(&held_up(&stuck));

    let mut late = stage.watch(Start::Beginning, &[]);
    late.until(|_, health| {
        assert_ne!(state(health), "level");
        !health.behind
    });
    let mut uncommitted = stage.watch(Start::Beginning, &[("isolation.level", "read_uncommitted")]);
    uncommitted.until_level_after(2);

    stage.send(&free, &["free"]);
    for watch in [&mut early, &mut late] {
        watch.until(|watch, health| watch.bodies == ["free"] && state(health) == held_up(&stuck));
    }
    producer.commit_transaction(PATIENCE).unwrap();
    for watch in [&mut early, &mut late] {
        watch.until_level_after(3);
        assert_eq!(
            (watch.bodies.join(", "), watch.missed()),
            ("free, open, behind it".into(), vec![])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn commit_markers_and_aborted_records_at_the_end_leave_nothing_unread() {
    let stage = Stage::new();
    let (committed, aborted) = (stage.create("committed", 1), stage.create("aborted", 1));
    let (producer, mut live) = (stage.transactional(), stage.watch(Start::Now, &[]));
    live.during(|| {
        for _ in 0..10 {
            producer.begin_transaction().unwrap();
            send(&producer, &committed, &["kept"]);
            producer.commit_transaction(PATIENCE).unwrap();
            producer.begin_transaction().unwrap();
            send(&producer, &aborted, &["undone"]);
            producer.abort_transaction(PATIENCE).unwrap();
        }
    });
    for mut watch in [live, stage.watch(Start::Beginning, &[])] {
        watch.until_level_after(10);
        assert_eq!((watch.missed(), &watch.bodies), (vec![], &vec!["kept".to_owned(); 10]));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_compacted_topic_is_read_to_its_end_without_a_gap() {
    let stage = Stage::new();
    let name = format!("{}.compacted", stage.prefix);
    let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1))
        .set("cleanup.policy", "compact")
        .set("segment.ms", "1")
        .set("min.cleanable.dirty.ratio", "0");
    block_on(stage.admin.create_topics([&topic], &options())).unwrap().remove(0).unwrap();
    stage.send(&name, &["old", "old", "old", "old", "old", "new"]);
    // The broker looks for logs to compact every 15 seconds.
    eventually(|| {
        let mut watch = stage.watch(Start::Beginning, &[]);
        watch.until_level_after(1);
        assert_eq!((watch.bodies.last().unwrap().as_str(), watch.missed()), ("new", vec![]));
        (watch.bodies.len() < 6).then_some(())
    });
}

#[test]
#[ignore = "needs Kafka"]
fn records_that_are_deleted_unread_are_a_gap_though_none_follows() {
    let stage = Stage::new();
    let topic = stage.create("trimmed", 1);
    let mut watch = stage.watch(Start::Now, &[]);
    let _open = block(&stage, &topic);
    watch.until_state(&held_up(&topic));
    let mut all = TopicPartitionList::new();
    all.add_partition_offset(&topic, 0, Offset::End).unwrap();
    block_on(stage.admin.delete_records(&all, &options())).unwrap();
    watch.until(|watch, health| !watch.gaps.is_empty() && state(health) == "level");
    assert_eq!(watch.missed(), [(&*topic, Some(2))]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_deleted_topic_is_a_gap_only_if_some_of_it_was_unread() {
    let stage = Stage::new();
    let [read, unread, reborn] = ["read", "unread", "reborn"].map(|name| stage.create(name, 1));
    stage.send(&read, &["read"]);
    let _open = [block(&stage, &unread), block(&stage, &reborn)];
    let mut watch = stage.watch(Start::Beginning, &[]);
    watch.until_state(&format!("{}, {}", held_up(&reborn), held_up(&unread)));
    watch.during(|| {
        for topic in [&read, &unread, &reborn] {
            stage.delete(topic);
        }
        stage.send(&stage.create("reborn", 1), &["a", "b", "c"]);
    });
    watch.until(|_, health| health.topics == 1);
    watch.until_level_after(4);
    let with_gaps: BTreeSet<_> = watch.gaps.iter().map(|gap| gap.topic.as_str()).collect();
    assert_eq!(with_gaps, [&*reborn, &*unread].into());
    assert_eq!(watch.bodies, ["read", "a", "b", "c"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_made_anew_is_read_once_whatever_its_length() {
    let stage = Stage::new();
    let old: [(&str, &[&str]); 3] = [("empty", &[]), ("shorter", &["1"]), ("longer", &["1"; 5])];
    for (name, bodies) in old {
        stage.send(&stage.create(name, 1), bodies);
    }
    let mut watch = stage.watch(Start::Beginning, &[]);
    watch.until_level_after(6);
    watch.bodies.clear();
    watch.during(|| {
        for (name, _) in old {
            stage.delete(&format!("{}.{name}", stage.prefix));
            stage.send(&stage.create(name, 1), &[name; 3]);
        }
        // The tap finds a new topic by a survey, so by then it has seen the new ids too.
        stage.send(&stage.create("last", 1), &["last"]);
    });
    watch.until(|watch, health| watch.bodies.contains(&"last".into()) && !health.behind);
    watch.until_level_after(10);
    watch.bodies.sort();
    let expected = [&["empty"; 3][..], &["last"], &["longer"; 3], &["shorter"; 3]].concat();
    assert_eq!(watch.bodies, expected);
}

#[test]
#[ignore = "needs Kafka"]
fn a_backlog_that_expands_greatly_is_read_once_and_in_order() {
    const RECORDS: i64 = 2000;
    let stage = Stage::new();
    let topics = ["a", "b"].map(|name| stage.create(name, 1));
    let settings = [("compression.type", "zstd"), ("enable.idempotence", "true")];
    let (producer, body) = (stage.producer(&settings), vec![b'x'; 64 << 10]);
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - RECORDS;
    for time in 1..=RECORDS {
        let record = FutureRecord::to(&topics[time as usize % 2]).key("key").payload(&body);
        drop(producer.send_result(record.timestamp(start + time)).unwrap());
    }
    producer.flush(PATIENCE).unwrap();
    let mut tap = stage.watch(Start::Beginning, &[]).tap;
    let times = (0..RECORDS).map(|_| read(&mut *tap, 1)[0].time.unwrap().millis() - start);
    assert!(times.eq(1..=RECORDS));
}

/// Three brokers of this test's own.
struct Cluster(tempfile::TempDir);

impl Cluster {
    const PORT: &str = "19292";

    fn run(&self, action: &str, folder: &str) -> bool {
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/kafka"));
        script.arg(action).arg(self.0.path().join(folder)).env("FAULTDECK_KAFKA_PORT", Self::PORT);
        let output = script.output().unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.success()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.run("stop", "");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_leaderless_partition_holds_up_its_topic_alone() {
    let cluster = Cluster(tempfile::tempdir().unwrap());
    assert!(cluster.run("cluster", ""));
    let stage = Stage::on(format!("127.0.0.1:{}", Cluster::PORT));
    let (led, leaderless) = (stage.create("led", 1), stage.create("leaderless", 3));
    stage.send(&leaderless, &["before"]);
    let mut early = stage.watch(Start::Beginning, &[]);
    early.until_level_after(1);

    early.during(|| assert!(cluster.run("stop", "3")));
    let expected = format!("{leaderless}: partition 0 has no leader");
    early.until_state(&expected);
    stage.send(&led, &["meanwhile"]);
    for mut watch in [early, stage.watch(Start::Beginning, &[])] {
        // The state must last through several surveys.
        let started = Instant::now();
        watch.until(|watch, health| {
            assert!(health.connected && state(health).ends_with(&expected), "{health:?}");
            let has_read = watch.bodies.last().is_some_and(|body| body == "meanwhile");
            has_read && !health.behind && started.elapsed() > Duration::from_secs(3)
        });
    }
}
