//! The ledger on simulated time, and the whole tap on real brokers.

mod merging;
mod on_kafka;
mod sight;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::survey::{Ends, Obstacle, Origin, PartitionState, Survey, TopicState};
use crate::bus::Health;
use crate::model::{Entry, Message, Text, Timestamp};

const STEP: Duration = Duration::from_millis(100);

/// A ledger, and the topics that its surveys show. Each topic has one partition.
struct Simulation {
    ledger: Ledger,
    now: Instant,
    topics: BTreeMap<Text, (u128, PartitionState)>,
}

fn ends(readable: i64, written: i64) -> PartitionState {
    PartitionState { ends: Ok(Ends { readable, written }), origin: Some(Origin::default()) }
}

fn unreachable(obstacle: Obstacle) -> PartitionState {
    PartitionState { ends: Err(obstacle), origin: Some(Origin::default()) }
}

fn survey_of(topics: &BTreeMap<Text, (u128, PartitionState)>, now: Instant) -> Survey {
    let topics = topics.iter().map(|(name, (id, state))| {
        (name.clone(), TopicState { id: *id, partitions: [(0, state.clone())].into() })
    });
    Survey { asked: now, expires: now + Duration::from_secs(4), topics: topics.collect() }
}

impl Simulation {
    fn start<const N: usize>(topics: [(&str, PartitionState); N]) -> Self {
        let topics = topics.into_iter().map(|(name, state)| (name.into(), (1, state))).collect();
        let now = Instant::now();
        Self { ledger: Ledger::new(survey_of(&topics, now), now), now, topics }
    }

    fn set(&mut self, topic: &str, state: PartitionState) {
        self.topics.get_mut(topic).unwrap().1 = state;
    }

    /// Time passes while the tap runs and nothing comes.
    fn idle(&mut self, steps: u32) {
        for _ in 0..steps {
            self.now += STEP;
            self.ledger.handle_idleness(self.now);
            self.ledger.handle_watermarks(|_, _| (None, None));
        }
    }

    /// Each second ends with a survey.
    fn pass_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.idle(10);
            self.ledger.handle_survey(survey_of(&self.topics, self.now), self.now);
        }
    }

    /// Time passes while the tap does not run.
    fn freeze(&mut self, duration: Duration) {
        self.now += duration;
        self.ledger.handle_time(self.now);
    }

    fn fetch_sized(&mut self, topic: &str, offset: i64, millis: i64, bytes: usize) {
        let time = Some(Timestamp::from_millis(millis));
        let message = Message { time, ..Message::new(topic, vec![0; bytes]) };
        let entry = Entry::Message(message.with_position(0, offset));
        let lane = self.ledger.lane(topic, 0).unwrap();
        self.ledger.handle_fetched(lane, offset, Some((time, entry)), || Some(0));
    }

    fn fetch(&mut self, topic: &str, offset: i64, millis: i64) {
        self.fetch_sized(topic, offset, millis, 0);
    }

    /// The client says that there is nothing to read from `offset` on.
    fn reach_end(&mut self, topic: &str, offset: i64, first: Option<i64>) {
        let lane = self.ledger.lane(topic, 0).unwrap();
        self.ledger.handle_fetched(lane, offset, None, || first);
    }

    /// Such as `a0 b0 gap(a, Some(3))`: a record shows as its topic and offset.
    fn delivered(&mut self) -> String {
        let entries = std::iter::from_fn(|| self.ledger.poll_entry()).map(|entry| match entry {
            Entry::Message(message) => format!("{}{}", message.topic, message.position.offset),
            Entry::Gap(gap) => format!("gap({}, {:?})", gap.topic, gap.missed),
            other => panic!("unexpected {other:?}"),
        });
        entries.collect::<Vec<_>>().join(" ")
    }

    fn state(&self) -> String {
        state(&self.ledger.health())
    }
}

/// The health as text: `level` or `behind`, then each unread topic and its cause, without advice.
fn state(health: &Health) -> String {
    let unread = health.unread.iter();
    let unread = unread.map(|it| format!("{}: {}", it.topic, it.reason.split(';').next().unwrap()));
    let parts: Vec<_> =
        health.behind.then(|| "behind".to_owned()).into_iter().chain(unread).collect();
    if parts.is_empty() { "level".to_owned() } else { parts.join(", ") }
}
