//! A double charge that the tap cannot read is never a pass.

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{kcat, unique, variable};
use crate::support::{Outcome, PATIENCE, Running, User, eventually};

/// A topic with one honest charge, and a `watch` that has read it.
struct Charges {
    config: ClientConfig,
    topic: String,
    user: User,
    watch: Running,
}

fn charge(id: &str, order: u32) -> String {
    format!(r#"{{"id":"{id}","agent":"payment","effect":"charge:order-{order}"}}"#)
}

impl Charges {
    fn watched() -> Self {
        let (plain, topic) = (variable("KAFKA_PLAIN"), unique("charges"));
        kcat(&plain, &format!("-t {topic} -p 0"), &charge("honest", 1));
        let user = User::on(&plain);
        let watch = user.headless(&format!(
            "watch --record run.jsonl --namespace {topic}-own --topic {topic} --from start \
             --fail-on duplicate_effect"
        ));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", plain).set("allow.auto.create.topics", "false");
        let charges = Self { config, topic, user, watch };
        charges.wait_until_caught_up_after("honest");
        charges
    }

    fn wait_until_caught_up_after(&self, text: &str) {
        eventually(text, || {
            let recording = self.user.read("run.jsonl");
            let (_, rest) = recording.rsplit_once(text)?;
            let last_tick = rest.lines().rfind(|line| line.contains(r#""tick""#))?;
            (!last_tick.contains("true")).then_some(())
        });
    }

    /// Commits a double charge behind a transaction that stays open, and returns its producer.
    fn hide_double_charge(&self) -> FutureProducer {
        let producer: FutureProducer =
            self.config.clone().set("transactional.id", &self.topic).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        let body = charge("pending", 2);
        let record = FutureRecord::<(), _>::to(&self.topic).partition(0).payload(&body);
        block_on(producer.send_result(record).unwrap()).unwrap().unwrap();
        let twice = [charge("first", 3), charge("second", 3)].join("\n");
        kcat(&variable("KAFKA_PLAIN"), &format!("-t {} -p 0", self.topic), &twice);
        self.watch.wait_for_stderr("partition 0 is held up by an open transaction");
        producer
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config.create().unwrap()
    }

    /// The live run and its recording both exit with `code`, and give `reason`.
    #[track_caller]
    fn ends_with(self, code: i32, reason: &str) {
        let live = self.watch.stop();
        let replayed = self.user.run("report run.jsonl --format json --fail-on duplicate_effect");
        for Outcome { code: found, stdout, stderr } in [live, replayed] {
            assert_eq!(found, Some(code), "{stderr}");
            assert!(stdout.contains(reason) || stderr.contains(reason), "{stdout}{stderr}");
        }
    }
}

#[test]
#[ignore = "needs scripts/kafka"]
fn a_topic_with_nothing_hidden_passes() {
    Charges::watched().ends_with(0, "payment");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn behind_an_open_transaction_it_is_inconclusive() {
    let charges = Charges::watched();
    let _open = charges.hide_double_charge();
    charges.ends_with(3, "still unread at the end (partition 0 is held up");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn once_the_transaction_has_ended_it_fails() {
    let charges = Charges::watched();
    charges.hide_double_charge().abort_transaction(PATIENCE).unwrap();
    charges.watch.wait_for_stderr("First duplicate_effect");
    charges.ends_with(1, "charge:order-3");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn deleted_before_it_was_read_it_is_inconclusive() {
    let charges = Charges::watched();
    let _open = charges.hide_double_charge();
    let mut all = TopicPartitionList::new();
    all.add_partition_offset(&charges.topic, 0, Offset::End).unwrap();
    block_on(charges.admin().delete_records(&all, &AdminOptions::new())).unwrap();
    charges.wait_until_caught_up_after("lost messages to retention");
    charges.ends_with(3, "the tap had 1 gap");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn in_a_topic_that_was_deleted_unread_it_is_inconclusive() {
    let charges = Charges::watched();
    let _open = charges.hide_double_charge();
    block_on(charges.admin().delete_topics(&[&charges.topic], &AdminOptions::new())).unwrap();
    charges.wait_until_caught_up_after("was deleted before");
    charges.ends_with(3, "the tap had 1 gap");
}
