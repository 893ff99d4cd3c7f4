//! Brokers, behind one trait. Nothing above this module knows which one it has.

mod address;
mod amqp;
mod clock;
#[cfg(test)]
mod conformance;
mod embedded;
mod group;
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
mod plan;
mod plumbing;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, ClientSettings};
use anyhow::Result;
pub use clock::BrokerClock;
pub use embedded::EmbeddedBroker;
pub use group::{Commit, Commits, Membership, Offsets, Partition, Partitioner, Rebalance};
pub use plan::{Matches, Start, TapPlan, TopicSpec};

use crate::model::{Entry, Message, Position, Text, Timestamp, TopicLag, Unread};

pub trait Bus: Send + Sync {
    /// Starts a tap: a reader that joins no consumer group, commits nothing and creates no topic.
    fn tap(&self, plan: TapPlan) -> Result<Box<dyn Tap>>;

    /// Joins a consumer group that shares out the partitions of the plan's topics.
    fn join(&self, _name: &str, _plan: TapPlan) -> Result<Box<dyn Membership>> {
        anyhow::bail!(
            "only Kafka has consumer groups; on this bus, run one process without --group"
        )
    }

    /// Reads `topic` as a durable consumer. A new `name` gets the messages sent from now on. A
    /// `name` that was used before also gets those that it never acknowledged. A name has one
    /// reader at a time.
    fn subscribe(&self, topic: &str, name: &str) -> Result<Box<dyn Subscription>>;

    /// Removes what the broker keeps for a subscription that is no longer open.
    fn unsubscribe(&self, topic: &str, name: &str) -> Result<()>;

    /// Never creates a topic by sending to it.
    fn producer(&self) -> Result<Arc<dyn Producer>>;

    /// A producer for control commands, which are sent one at a time and are safe to duplicate. It
    /// also does the work of [`Self::ensure_topics`], and may be quicker to start.
    fn command_producer(&self, topics: &[TopicSpec]) -> Result<Arc<dyn Producer>> {
        self.ensure_topics(topics)?;
        self.producer()
    }

    /// Creates the topics that are missing. On failure, the error says how to create them by hand.
    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()>;

    /// Like [`Self::ensure_topics`], but creates them even on a bus where a topic costs money.
    fn create_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.ensure_topics(topics)
    }

    fn has_topic(&self, topic: &str) -> Result<bool>;

    /// How far the consumer groups of these topics are behind. It joins none and commits nothing.
    /// Empty on a bus that has no such groups.
    fn lags(&self, _topics: &[Text]) -> Result<Vec<TopicLag>> {
        Ok(Vec::new())
    }
}

pub trait Tap: Send {
    /// A message, something skipped or a gap. `None` if nothing came in time.
    fn poll(&mut self, timeout: Duration) -> Option<Entry>;

    /// The tap's health as of the entries that `poll` has returned so far.
    fn health(&mut self) -> Health;
}

/// Delivers each message at least once, and the messages of one key in order. Dropping it may block
/// briefly.
pub trait Subscription: Send + Sync {
    /// `None` if nothing came in time. One thread receives, while others may acknowledge.
    fn receive(&self, timeout: Duration) -> Option<Message>;

    /// Acknowledges a message without blocking. Any order and any repeats are allowed. A broker
    /// that stores only an offset redelivers everything from the oldest unacknowledged message.
    fn acknowledge(&self, position: &Position);
}

/// Resolves to the broker's time for the message once it is stored. It needs no runtime, and
/// the message is sent whether or not it is awaited.
pub type Delivery = Pin<Box<dyn Future<Output = Result<Option<Timestamp>>> + Send>>;

pub trait Producer: Send + Sync {
    /// Fails at once, rather than blocking, when too much is waiting to be sent.
    fn send(&self, message: &Message) -> Result<Delivery>;

    fn flush(&self, timeout: Duration);

    /// Messages that were accepted here but never reached the broker.
    fn failed(&self) -> u64;

    /// Messages that the broker has yet to confirm, where the client can tell.
    fn waiting(&self) -> u64 {
        0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub connected: bool,
    /// Messages on the broker that have not been read yet.
    pub lag: u64,
    /// It is disconnected, or has not yet read what was there a second ago.
    pub behind: bool,
    /// The topics that cannot be read at present, sorted by name. They do not make the tap
    /// `behind`.
    pub unread: Vec<Unread>,
    pub topics: usize,
    /// What the user's topic patterns matched. Absent on a bus that does not report this.
    pub matches: Option<Matches>,
    /// Why it is disconnected, or what else it cannot do.
    pub problem: Option<String>,
}

/// Fails within a few seconds, with the cause, if the bus cannot be used.
pub fn connect(address: &Address, settings: &ClientSettings) -> Result<Arc<dyn Bus>> {
    match address {
        Address::Kafka { brokers } => Ok(Arc::new(kafka::Kafka::connect(brokers, settings)?)),
        Address::Amqp(address) => Ok(Arc::new(amqp::RabbitMq::connect(address, settings)?)),
        Address::Kinesis { region } => kinesis::connect(region, settings),
    }
}

/// Finds mistakes in the settings without touching the network.
pub fn check(address: &Address, settings: &ClientSettings) -> Result<()> {
    match address {
        Address::Kafka { brokers } => kafka::check(brokers, settings),
        Address::Amqp(address) => amqp::check(address, settings),
        Address::Kinesis { .. } => kinesis::check(settings),
    }
}

#[cfg(not(feature = "kinesis"))]
mod kinesis {
    use super::{Arc, Bus, ClientSettings, Result};

    const LEFT_OUT: &str = "this build has no Kinesis; build it with `--features kinesis`";

    pub fn connect(_region: &str, _settings: &ClientSettings) -> Result<Arc<dyn Bus>> {
        anyhow::bail!(LEFT_OUT)
    }

    pub fn check(_settings: &ClientSettings) -> Result<()> {
        anyhow::bail!(LEFT_OUT)
    }
}
