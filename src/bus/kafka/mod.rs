//! Apache Kafka, through librdkafka.

mod admin;
mod client;
mod ffi;
mod lag;
mod membership;
mod producer;
mod subscription;
mod tap;
mod token;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use client::Clients;
pub use ffi::partition_of;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::{Bus, ClientSettings, Membership, Producer, Subscription, Tap, TapPlan, TopicSpec};
use crate::model::{Text, TopicLag};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
const CONNECT_STEP: Duration = Duration::from_millis(250);
const LEADER_STEP: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Kafka {
    clients: Clients,
}

pub fn check(brokers: &str, settings: &ClientSettings) -> Result<()> {
    Clients::new(brokers, settings).map(drop)
}

/// Retries `request` while a partition has no leader yet, as when it is new or its leader is
/// moving.
fn with_leader<T>(mut request: impl FnMut() -> KafkaResult<T>) -> KafkaResult<T> {
    use RDKafkaErrorCode as Code;
    let started = Instant::now();
    loop {
        let answer = request();
        let is_passing = matches!(
            answer.as_ref().err().and_then(|error| error.rdkafka_error_code()),
            Some(
                Code::NotLeaderForPartition
                    | Code::LeaderNotAvailable
                    | Code::UnknownTopicOrPartition
                    | Code::OffsetNotAvailable
                    | Code::FencedLeaderEpoch
                    | Code::UnknownLeaderEpoch
            )
        );
        if !is_passing || started.elapsed() > REQUEST_TIMEOUT {
            return answer;
        }
        std::thread::sleep(LEADER_STEP);
    }
}

impl Kafka {
    pub fn connect(brokers: &str, settings: &ClientSettings) -> Result<Self> {
        let mut clients = Clients::new(brokers, settings)?;
        let started = Instant::now();
        let probe = clients.probe()?;
        loop {
            if let Some(cluster) = probe.client().fetch_cluster_id(CONNECT_STEP) {
                clients.embedded = cluster.starts_with("mockCluster");
                return Ok(Self { clients });
            }
            // Errors reach the context only while the client is polled.
            let _ = probe.poll(Duration::from_millis(20));
            match probe.context().trouble() {
                Some(trouble) if trouble.is_final || started.elapsed() > CONNECT_TIMEOUT => {
                    bail!("cannot connect to kafka://{brokers}: {trouble}")
                }
                None if started.elapsed() > CONNECT_TIMEOUT => {
                    bail!(
                        "cannot connect to kafka://{brokers}: no answer; check the address and any firewall"
                    )
                }
                _ => {}
            }
        }
    }
}

impl Bus for Kafka {
    fn tap(&self, plan: TapPlan) -> Result<Box<dyn Tap>> {
        Ok(Box::new(tap::KafkaTap::start(&self.clients, plan)?))
    }

    fn join(&self, name: &str, plan: TapPlan) -> Result<Box<dyn Membership>> {
        Ok(Box::new(membership::KafkaMembership::join(&self.clients, name, plan)?))
    }

    fn subscribe(&self, topic: &str, name: &str) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(subscription::KafkaSubscription::open(&self.clients, topic, name)?))
    }

    fn unsubscribe(&self, topic: &str, name: &str) -> Result<()> {
        subscription::delete(&self.clients, topic, name)
    }

    fn producer(&self) -> Result<Arc<dyn Producer>> {
        // Sends to the embedded broker are never retried, so skip idempotence and its wait for a
        // producer id.
        Ok(Arc::new(producer::KafkaProducer::new(&self.clients, !self.clients.embedded)?))
    }

    /// Not idempotent, because an idempotent producer waits half a second for its producer id.
    fn command_producer(&self, topics: &[TopicSpec]) -> Result<Arc<dyn Producer>> {
        let open = || producer::KafkaProducer::new(&self.clients, false);
        let producer = open()?;
        if producer.finds(topics)? {
            return Ok(Arc::new(producer));
        }
        self.ensure_topics(topics)?;
        // Open a new producer, because the first has cached that the topics are missing.
        Ok(Arc::new(open()?))
    }

    fn lags(&self, topics: &[Text]) -> Result<Vec<TopicLag>> {
        // The mock cannot list groups.
        if self.clients.embedded { Ok(Vec::new()) } else { lag::of(&self.clients, topics) }
    }

    fn has_topic(&self, topic: &str) -> Result<bool> {
        admin::exists(self.clients.admin()?.inner(), topic)
    }

    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        admin::ensure_topics(&self.clients, topics)
    }
}

#[cfg(test)]
mod tests {
    use RDKafkaErrorCode::{NotLeaderForPartition, TopicAuthorizationFailed};
    use rdkafka::error::KafkaError::MetadataFetch;

    use super::*;

    #[test]
    fn a_missing_leader_is_waited_for_and_a_denial_is_not() {
        for (code, succeeds) in [(NotLeaderForPartition, true), (TopicAuthorizationFailed, false)] {
            let mut answers = vec![Ok(()), Err(MetadataFetch(code))];
            assert_eq!(with_leader(|| answers.pop().unwrap()).is_ok(), succeeds);
        }
    }
}
