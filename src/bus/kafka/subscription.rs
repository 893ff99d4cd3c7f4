//! A durable subscription: committed offsets under a group id.
//!
//! A subscription has only one reader, so it assigns itself every partition. That avoids joining
//! the group, which takes seconds.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::client::{Clients, Context};
use super::{REQUEST_TIMEOUT, ffi, with_leader};
use crate::bus::Subscription;
use crate::model::{Message, Position, Timestamp};

/// This is long because a new cluster creates its offsets topic when the first group needs it.
pub const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(20);
const PARTITION_CHECK: Duration = Duration::from_secs(10);
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

/// One partition's messages that were received but not acknowledged.
#[derive(Default)]
struct Outstanding {
    offsets: BTreeSet<i64>,
    next: i64,
}

impl Outstanding {
    fn add(&mut self, offset: i64) {
        self.offsets.insert(offset);
        self.next = offset + 1;
    }

    /// Marks `offset` as acknowledged. Returns the new offset to commit, if that has advanced.
    fn settle(&mut self, offset: i64) -> Option<i64> {
        let was_oldest = self.offsets.first() == Some(&offset);
        self.offsets.remove(&offset);
        was_oldest.then(|| self.offsets.first().copied().unwrap_or(self.next))
    }
}

pub struct KafkaSubscription {
    consumer: BaseConsumer<Context>,
    topic: String,
    outstanding: Mutex<HashMap<i32, Outstanding>>,
    /// How many partitions it reads, and when it last looked for more.
    assigned: Mutex<(usize, Instant)>,
}

fn group(clients: &Clients, topic: &str, name: &str) -> String {
    clients.group(&format!("{topic}.{name}"))
}

impl KafkaSubscription {
    pub fn open(clients: &Clients, topic: &str, name: &str) -> Result<Self> {
        let group = group(clients, topic, name);
        let consumer = clients.consumer_in(&group)?;
        let metadata = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
        let metadata = metadata.with_context(|| format!("cannot look up {topic}"))?;
        let mut partitions = TopicPartitionList::new();
        for partition in metadata.topics().iter().flat_map(|found| found.partitions()) {
            partitions.add_partition(topic, partition.id());
        }
        ensure!(partitions.count() > 0, "topic `{topic}` does not exist");

        let denied =
            || format!("cannot keep offsets in group {group}; it needs Read on that group");
        let committed = consumer.committed_offsets(partitions, COORDINATOR_TIMEOUT);
        let committed = committed.with_context(denied)?;
        let is_known =
            committed.elements().iter().any(|it| matches!(it.offset(), Offset::Offset(_)));
        let mut starts = TopicPartitionList::new();
        for element in committed.elements() {
            element.error().with_context(denied)?;
            let partition = element.partition();
            let start = if let Offset::Offset(offset) = element.offset() {
                offset
            } else {
                let (low, high) =
                    with_leader(|| consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT))?;
                // A new subscription starts at the end. For an existing one, a partition with no
                // commit was added later, so it is read from its start.
                if is_known { low } else { high }
            };
            starts.add_partition_offset(topic, partition, Offset::Offset(start))?;
        }
        // Commit the start now. Otherwise a reader that dies before its first acknowledgement would
        // restart at the end, and skip messages.
        consumer.commit(&starts, CommitMode::Sync).with_context(denied)?;
        consumer.assign(&starts)?;
        let assigned = Mutex::new((starts.count(), Instant::now()));
        Ok(Self { consumer, topic: topic.to_owned(), outstanding: Mutex::default(), assigned })
    }

    fn take_new_partitions(&self) -> Result<()> {
        let mut assigned = self.assigned.lock();
        let (count, checked) = &mut *assigned;
        if checked.elapsed() < PARTITION_CHECK {
            return Ok(());
        }
        *checked = Instant::now();
        let metadata = self.consumer.fetch_metadata(Some(&self.topic), METADATA_TIMEOUT)?;
        let found = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        if found > *count {
            let mut added = TopicPartitionList::new();
            for partition in *count..found {
                added.add_partition_offset(&self.topic, partition as i32, Offset::Beginning)?;
            }
            self.consumer.incremental_assign(&added)?;
            *count = found;
        }
        Ok(())
    }

    fn commit(&self, position: &Position) -> Result<()> {
        let (partition, offset) = (position.partition.parse()?, position.offset.parse()?);
        // The lock is held until the commit is queued, so that commits are sent in order.
        let mut outstanding = self.outstanding.lock();
        if let Some(next) = outstanding.get_mut(&partition).and_then(|it| it.settle(offset)) {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&self.topic, partition, Offset::Offset(next))?;
            self.consumer.commit(&list, CommitMode::Async)?;
        }
        Ok(())
    }
}

impl Subscription for KafkaSubscription {
    fn receive(&self, timeout: Duration) -> Option<Message> {
        if let Err(error) = self.take_new_partitions() {
            tracing::warn!("cannot look for new partitions of {}: {error}", self.topic);
        }
        // The client retries after an error by itself, and the log has it.
        let record = self.consumer.poll(timeout)?.ok()?;
        self.outstanding.lock().entry(record.partition()).or_default().add(record.offset());
        let message = Message {
            topic: record.topic().into(),
            position: Position::default(),
            time: record.timestamp().to_millis().map(Timestamp::from_millis),
            key: record.key().map(Bytes::copy_from_slice),
            headers: ffi::headers(&record),
            body: record.payload().map(Bytes::copy_from_slice),
        };
        Some(message.with_position(record.partition(), record.offset()))
    }

    fn acknowledge(&self, position: &Position) {
        if let Err(error) = self.commit(position) {
            tracing::warn!("{} {position} may be delivered again: {error}", self.topic);
        }
    }
}

pub fn delete(clients: &Clients, topic: &str, name: &str) -> Result<()> {
    // The mock has no DeleteGroups, and nothing of it outlasts its process.
    if clients.embedded {
        return Ok(());
    }
    let (admin, group) = (clients.admin()?, group(clients, topic, name));
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    for result in futures_executor::block_on(admin.delete_groups(&[&group], &options))? {
        match result {
            Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound)) => {}
            Err((_, code)) => bail!("cannot delete group {group}: {code}"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::{self, ClientSettings, EmbeddedBroker, TopicSpec};

    fn next(subscription: &dyn Subscription) -> Message {
        let mut tries = (0..600).map(|_| subscription.receive(Duration::from_millis(100)));
        tries.find_map(|message| message).expect("a message")
    }

    #[test]
    fn the_next_reader_resumes_at_the_oldest_unacknowledged_message() {
        let (name, retention) = ("work".to_owned(), Duration::from_secs(60));
        let topic = TopicSpec { name, partitions: 1, retention, broker_time: false };
        let broker = EmbeddedBroker::start(vec![topic]).unwrap();
        let bus = bus::connect(broker.address(), &ClientSettings::default()).unwrap();
        let producer = bus.producer().unwrap();
        let send = |body: &str| {
            futures_executor::block_on(producer.send(&Message::new("work", body)).unwrap()).unwrap()
        };
        send("before");
        drop(bus.subscribe("work", "a").unwrap());
        let _ = ["1", "2", "3", "4"].map(send);

        let first = bus.subscribe("work", "a").unwrap();
        let received = [(); 4].map(|()| next(&*first));
        assert_eq!(received[0].body(), b"1");
        for index in [1, 3, 0, 0] {
            first.acknowledge(&received[index].position);
        }
        drop(first);
        assert_eq!(next(&*bus.subscribe("work", "a").unwrap()).body(), b"3");
    }
}
