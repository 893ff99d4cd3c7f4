//! A broker inside this process: librdkafka's mock cluster, which speaks Kafka on loopback.

use std::net::TcpStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::mocking::MockCluster;

use super::{Address, TopicSpec};

const WAKE_INTERVAL: Duration = Duration::from_millis(5);

/// It stops when dropped.
pub struct EmbeddedBroker {
    address: Address,
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl EmbeddedBroker {
    /// Any other topic appears, with four partitions, when a client first sends to it.
    pub fn start(topics: Vec<TopicSpec>) -> Result<Self> {
        let ((listening, brokers), (created, topics_exist)) = (mpsc::channel(), mpsc::channel());
        let (stop, stopped) = mpsc::channel();
        // The cluster is not `Send`, so one thread creates it, keeps it and drops it.
        let thread = thread::spawn(move || {
            let cluster = MockCluster::new(1);
            let address = cluster.as_ref().map(MockCluster::bootstrap_servers);
            let _ = listening.send(address.map_err(Clone::clone));
            let Ok(cluster) = cluster else { return };
            let create = |topic: &TopicSpec| cluster.create_topic(&topic.name, topic.partitions, 1);
            let _ = created.send(topics.iter().try_for_each(create));
            let _ = stopped.recv();
        });
        let brokers = brokers.recv()?.context("cannot start the embedded broker")?;
        let outcome = loop {
            match topics_exist.recv_timeout(WAKE_INTERVAL) {
                // The mock often misses a request to create a topic and sleeps for a second. A
                // connection wakes it.
                Err(mpsc::RecvTimeoutError::Timeout) => drop(TcpStream::connect(&brokers)),
                outcome => break outcome?,
            }
        };
        outcome.context("cannot create the embedded broker's topics")?;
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
