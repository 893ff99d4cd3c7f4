//! What every bus must do. The same tests run on each; all but the embedded one need a service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use tempfile::TempDir;

use super::{Bus, ClientSettings, EmbeddedBroker, Start, Subscription, Tap, TapPlan, TopicSpec};
use crate::model::{Entry, Message};

const PATIENCE: Duration = Duration::from_secs(90);
const STEP: Duration = Duration::from_millis(50);

pub struct Rig {
    pub bus: Arc<dyn Bus>,
    keeps_headers: bool,
    _checkpoints: Option<TempDir>,
    _broker: Option<EmbeddedBroker>,
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see .ci/run"))
}

impl Rig {
    pub fn on(url: &str, settings: &[(&str, &str)]) -> Self {
        let values = settings.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
        let settings = ClientSettings { values: values.collect(), ..ClientSettings::default() };
        let bus = super::connect(&url.parse().unwrap(), &settings).unwrap();
        Self { bus, keeps_headers: true, _checkpoints: None, _broker: None }
    }

    fn embedded() -> Self {
        let broker = EmbeddedBroker::start(Vec::new()).unwrap();
        let rig = Self::on(&broker.address().to_string(), &[]);
        Self { _broker: Some(broker), ..rig }
    }

    fn kafka() -> Self {
        Self::on(&variable("KAFKA_PLAIN"), &[])
    }

    pub fn rabbitmq() -> Self {
        Self::on(&variable("RABBITMQ"), &[])
    }

    #[cfg(feature = "kinesis")]
    fn kinesis() -> Self {
        let (endpoint, folder) = (variable("KINESIS_ENDPOINT"), tempfile::tempdir().unwrap());
        let settings = [
            ("endpoint.url", endpoint.as_str()),
            ("poll.interval", "200ms"),
            ("checkpoint.dir", folder.path().to_str().unwrap()),
        ];
        let rig = Self::on("kinesis://us-east-1", &settings);
        Self { keeps_headers: false, _checkpoints: Some(folder), ..rig }
    }

    fn create(&self, name: &str) {
        let (name, retention) = (name.to_owned(), Duration::from_secs(3600));
        let topic = TopicSpec { name, partitions: 1, retention, broker_time: false };
        self.bus.create_topics(&[topic]).unwrap();
    }

    pub fn topic(&self) -> String {
        let name = unique_name();
        self.create(&name);
        name
    }

    pub fn send<B: Into<Vec<u8>>>(&self, topic: &str, bodies: impl IntoIterator<Item = B>) {
        let producer = self.bus.producer().unwrap();
        let send = |body| producer.send(&Message::new(topic, body).with_key("key")).unwrap();
        for delivery in bodies.into_iter().map(send).collect::<Vec<_>>() {
            block_on(delivery).unwrap();
        }
    }

    pub fn tap(&self, topic: &str, start: Start) -> Box<dyn Tap> {
        self.bus.tap(TapPlan::default().require(topic, start)).unwrap()
    }
}

pub fn unique_name() -> String {
    format!("conformance-{:08x}", fastrand::u32(..))
}

#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting");
    }
}

#[track_caller]
pub fn read(tap: &mut dyn Tap, count: usize) -> Vec<Message> {
    let next = |_| match eventually(|| tap.poll(STEP)) {
        Entry::Message(message) => message,
        other => panic!("not a message: {other:?}"),
    };
    (0..count).map(next).collect()
}

pub fn receive(subscription: &dyn Subscription, count: usize) -> Vec<Message> {
    (0..count).map(|_| eventually(|| subscription.receive(STEP))).collect()
}

pub fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(message.body()).into_owned()).collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn a_tap_sees_what_follows_it_once_and_in_order(rig: &Rig) {
    let topic = rig.topic();
    rig.send(&topic, ["before"]);
    let mut tap = rig.tap(&topic, Start::Now);
    rig.send(&topic, numbers(40));
    let messages = read(&mut *tap, 40);
    assert_eq!(bodies(&messages), numbers(40));
    let positions: std::collections::HashSet<_> = messages.iter().map(|it| &it.position).collect();
    assert_eq!(positions.len(), 40);
}

fn a_message_arrives_as_it_was_sent(rig: &Rig) {
    let topic = rig.topic();
    let mut tap = rig.tap(&topic, Start::Now);
    let sent = Message::new(&topic, [0, 0xff, b'\n']).with_key("é").with_header("trace", "t-1");
    block_on(rig.bus.producer().unwrap().send(&sent).unwrap()).unwrap();
    let got = read(&mut *tap, 1).remove(0);
    assert_eq!((got.topic(), got.key(), got.body()), (sent.topic(), sent.key(), sent.body()));
    assert_eq!(got.headers, if rig.keeps_headers { sent.headers } else { Vec::new() });
    assert!(got.time.is_some());
}

fn a_late_tap_is_behind_until_it_has_read_the_past(rig: &Rig) {
    let topic = rig.topic();
    let producer = rig.bus.producer().unwrap();
    for number in numbers(700) {
        drop(producer.send(&Message::new(&topic, number)).unwrap());
    }
    producer.flush(PATIENCE);
    assert_eq!(producer.failed(), 0);
    for start in [Start::Beginning, Start::LONGEST_FAULT] {
        let (mut tap, mut count) = (rig.tap(&topic, start), 0);
        eventually(|| {
            count += usize::from(tap.poll(STEP).is_some());
            (!tap.health().behind).then_some(())
        });
        assert_eq!(count, 700);
    }
}

fn a_tap_on_an_empty_topic_catches_up(rig: &Rig) {
    let mut tap = rig.tap(&rig.topic(), Start::Beginning);
    let health = eventually(|| {
        assert_eq!(tap.poll(STEP), None);
        Some(tap.health()).filter(|health| !health.behind)
    });
    assert_eq!((health.connected, health.topics, health.problem), (true, 1, None));
}

fn a_topic_that_appears_later_is_read_from_its_beginning(rig: &Rig) {
    let topic = unique_name();
    let mut tap = rig.bus.tap(TapPlan::default().read(&topic, Start::Now)).unwrap();
    rig.create(&topic);
    rig.send(&topic, ["first"]);
    assert_eq!(bodies(&read(&mut *tap, 1)), ["first"]);
}

fn a_missing_topic_is_named_and_not_created(rig: &Rig) {
    let topic = unique_name();
    let refusal = rig.bus.tap(TapPlan::default().require(&topic, Start::Now)).err().unwrap();
    assert!(format!("{refusal:#}").contains(&topic), "{refusal:#}");
    assert!(rig.bus.subscribe(&topic, "worker").is_err());
    rig.create(&topic);
    rig.create(&topic);
    assert!(rig.bus.has_topic(&topic).unwrap());
}

fn a_tap_takes_nothing_from_a_consumer(rig: &Rig) {
    let topic = rig.topic();
    let (mut tap, worker) = (rig.tap(&topic, Start::Now), rig.bus.subscribe(&topic, "w").unwrap());
    rig.send(&topic, numbers(10));
    assert_eq!(bodies(&read(&mut *tap, 10)), numbers(10));
    assert_eq!(bodies(&receive(&*worker, 10)), numbers(10));
}

fn a_consumer_gets_again_what_it_did_not_acknowledge(rig: &Rig) {
    let topic = rig.topic();
    drop(rig.bus.subscribe(&topic, "worker").unwrap());
    rig.send(&topic, numbers(4));
    let first = rig.bus.subscribe(&topic, "worker").unwrap();
    let received = receive(&*first, 4);
    for index in [1, 0, 0] {
        first.acknowledge(&received[index].position);
    }
    drop(first);
    let second = rig.bus.subscribe(&topic, "worker").unwrap();
    assert_eq!(bodies(&receive(&*second, 2)), ["2", "3"]);
    drop(second);

    rig.bus.unsubscribe(&topic, "worker").unwrap();
    let fresh = rig.bus.subscribe(&topic, "other").unwrap();
    rig.send(&topic, ["new"]);
    assert_eq!(bodies(&receive(&*fresh, 1)), ["new"]);
}

macro_rules! suite {
    ($($test:ident),*) => {
        mod embedded { $(#[test] fn $test() { super::$test(&super::Rig::embedded()); })* }
        mod kafka {
            $(#[test] #[ignore = "needs Kafka"] fn $test() { super::$test(&super::Rig::kafka()); })*
        }
        mod rabbitmq {
            $(#[test] #[ignore = "needs RabbitMQ"]
            fn $test() { super::$test(&super::Rig::rabbitmq()); })*
        }
        #[cfg(feature = "kinesis")]
        mod kinesis {
            $(#[test] #[ignore = "needs moto"]
            fn $test() { super::$test(&super::Rig::kinesis()); })*
        }
    };
}

suite!(
    a_tap_sees_what_follows_it_once_and_in_order,
    a_message_arrives_as_it_was_sent,
    a_late_tap_is_behind_until_it_has_read_the_past,
    a_tap_on_an_empty_topic_catches_up,
    a_topic_that_appears_later_is_read_from_its_beginning,
    a_missing_topic_is_named_and_not_created,
    a_tap_takes_nothing_from_a_consumer,
    a_consumer_gets_again_what_it_did_not_acknowledge
);
