//! A broker inside this process: librdkafka's mock cluster, which speaks Kafka on loopback.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rdkafka::error::KafkaResult;
use rdkafka::mocking::MockCluster;

use super::{Address, TopicSpec};

/// It stops when dropped.
pub struct EmbeddedBroker {
    address: Address,
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl EmbeddedBroker {
    /// Any other topic appears, with four partitions, when a client first sends to it.
    pub fn start(topics: Vec<TopicSpec>) -> Result<Self> {
        let (started, brokers) = mpsc::channel::<KafkaResult<String>>();
        let (stop, stopped) = mpsc::channel();
        // The cluster is not `Send`, so it lives out its life on one thread.
        let thread = thread::spawn(move || {
            let cluster = MockCluster::new(1).and_then(|cluster| {
                topics
                    .iter()
                    .try_for_each(|topic| cluster.create_topic(&topic.name, topic.partitions, 1))?;
                Ok(cluster)
            });
            let _ = started
                .send(cluster.as_ref().map(MockCluster::bootstrap_servers).map_err(Clone::clone));
            let _ = stopped.recv();
        });
        let brokers = brokers.recv()?.context("cannot start the embedded broker")?;
        Ok(Self { address: Address::Kafka { brokers }, stop: Some(stop), thread: Some(thread) })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl Drop for EmbeddedBroker {
    fn drop(&mut self) {
        drop(self.stop.take());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
