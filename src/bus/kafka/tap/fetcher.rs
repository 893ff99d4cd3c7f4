//! The consumer that fetches the partitions. It carries out the ledger's orders, and passes what it
//! fetches to the ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use compact_str::ToCompactString;
use foldhash::HashSet;
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::ledger::{Ledger, Order};
use super::survey::Obstacle;
use crate::bus::kafka::client::{Clients, Context};
use crate::bus::kafka::ffi::{self, Fetched, Inbox};
use crate::model::{Entry, MAX_MESSAGE_BYTES, Message, Position, Text};

/// How many times to poll in a row. A poll with no timeout serves only one event, and cannot say
/// whether more are waiting.
const EVENTS_SERVED_AT_ONCE: usize = 16;
/// librdkafka decompresses a whole response at once, so this bounds its memory for each broker.
pub const FETCH_BYTES: usize = 512 << 10;
const SMALLEST_FETCH_BYTES: usize = 32 << 10;
/// With more than this in the client's queue, responses are decompressing to too much, and the
/// fetch size is lowered.
const FLOOD_BYTES: usize = 16 << 20;

pub struct Fetcher {
    inbox: Inbox,
    fetch_bytes: usize,
    /// The broker answers fetches at once, even when it has no records. This is for a backlog,
    /// where a resumed partition would otherwise wait behind long polls for the partitions that are
    /// at their end.
    pub is_hurried: bool,
    /// How many records it has passed to the ledger, and their total size.
    records: usize,
    bytes: usize,
    assigned: HashSet<(Text, i32)>,
    /// The latest reason why a partition was refused.
    pub problem: Option<String>,
}

impl Fetcher {
    pub fn new(clients: &Clients, fetch_bytes: usize, is_hurried: bool) -> Result<Self> {
        let inbox = Inbox::new(clients.tap_consumer(fetch_bytes, is_hurried)?);
        let assigned = HashSet::default();
        Ok(Self { inbox, fetch_bytes, is_hurried, records: 0, bytes: 0, assigned, problem: None })
    }

    /// A smaller fetch size, if responses decompress to far more than the merge can hold. Each
    /// pause of a partition would otherwise discard most of what has just been decompressed.
    pub fn better_fetch_bytes(&self) -> Option<usize> {
        let queued = self.waiting() * self.bytes.checked_div(self.records)?;
        Some(self.fetch_bytes / 4).filter(|it| queued > FLOOD_BYTES && *it >= SMALLEST_FETCH_BYTES)
    }

    pub fn client(&self) -> &Client<Context> {
        self.inbox.consumer().client()
    }

    /// Serves the client's own events, such as logs and token refreshes. Returns false if one of
    /// them says that no broker can be reached.
    pub fn serve_events(&self) -> bool {
        let events =
            (0..EVENTS_SERVED_AT_ONCE).filter_map(|_| self.inbox.consumer().poll(Duration::ZERO));
        // The client retries after any other error by itself, and the log has it.
        let codes = events.filter_map(|event| event.err()?.rdkafka_error_code());
        codes.filter(|code| *code == Code::AllBrokersDown).count() == 0
    }

    pub fn obey(&mut self, ledger: &mut Ledger) -> Result<()> {
        // Only the last order for each partition counts.
        let orders = ledger.take_orders().into_iter().map(|order| match order {
            Order::Fetch { topic, partition, offset } => ((topic, partition), Some(offset)),
            Order::Pause { topic, partition } => ((topic, partition), None),
        });
        let orders: BTreeMap<_, _> = orders.collect();
        if orders.is_empty() {
            return Ok(());
        }
        let [mut assign, mut resume, mut pause] = [(); 3].map(|()| TopicPartitionList::new());
        for (key, offset) in orders {
            let (topic, partition) = (key.0.as_str(), key.1);
            match (offset.map(Offset::Offset), self.assigned.contains(&key)) {
                (Some(offset), true) => {
                    resume.add_partition(topic, partition).set_offset(offset)?;
                }
                (Some(offset), false) => {
                    self.inbox.attach(topic, partition)?;
                    assign.add_partition(topic, partition).set_offset(offset)?;
                    self.assigned.insert(key);
                }
                (None, true) => drop(pause.add_partition(topic, partition)),
                (None, false) => {}
            }
        }
        let consumer = self.inbox.consumer();
        if pause.count() > 0 {
            // This also discards what the client has queued for these partitions.
            consumer.pause(&pause)?;
        }
        if assign.count() > 0 {
            consumer.incremental_assign(&assign)?;
        }
        if resume.count() > 0 {
            consumer.resume(&resume)?;
            // A seek also wakes the broker's thread, which could otherwise sleep for a second.
            consumer.seek_partitions(resume, Duration::ZERO)?;
        }
        Ok(())
    }

    /// An upper bound on the items that have been fetched but not yet passed to the ledger.
    pub fn waiting(&self) -> usize {
        self.inbox.waiting()
    }

    /// Passes the next record, end of partition or error to the ledger. Returns false on a timeout.
    pub fn hand_over(&mut self, ledger: &mut Ledger, timeout: Duration) -> bool {
        let Some(fetched) = self.inbox.take(timeout) else { return false };
        let (topic, partition) = (fetched.topic().unwrap_or_default(), fetched.partition());
        let Some(lane) = ledger.lane(topic, partition) else { return true };
        let first = || self.watermarks(topic, partition).0;
        match fetched.error() {
            None => {
                let record = (fetched.time(), entry(topic, &fetched));
                ledger.handle_fetched(lane, fetched.offset(), Some(record), first);
                self.records += 1;
                self.bytes += fetched.body().map_or(0, <[u8]>::len);
            }
            Some(Code::PartitionEOF) => ledger.handle_fetched(lane, fetched.offset(), None, first),
            Some(Code::TopicAuthorizationFailed) => {
                ledger.handle_refusal(lane, &Obstacle::Denied);
                let remedy = "grant Read, or choose others with --topic";
                self.problem = Some(format!("not authorised to read some topics; {remedy}"));
            }
            Some(
                code @ (Code::BadCompression
                | Code::BadMessage
                | Code::NotImplemented
                | Code::MessageSizeTooLarge),
            ) => {
                ledger.handle_refusal(lane, &Obstacle::BadBatch(code.to_string()));
                self.problem = Some(format!("a batch cannot be read: {code}"));
            }
            // The client retries the rest by itself.
            Some(code) => tracing::warn!("cannot fetch partition {partition} of {topic}: {code}"),
        }
        true
    }

    /// A partition's first offset and its end. The client forgets both when a fetch fails.
    pub fn watermarks(&self, topic: &str, partition: i32) -> (Option<i64>, Option<i64>) {
        let (first, end) = ffi::cached_watermarks(self.client(), topic, partition);
        ((first >= 0).then_some(first), (end >= 0).then_some(end))
    }
}

fn entry(topic: &str, record: &Fetched<'_>) -> Entry {
    let position = Position {
        partition: record.partition().to_compact_string(),
        offset: record.offset().to_compact_string(),
    };
    let (key, body) = (record.key(), record.body());
    if key.map_or(0, <[u8]>::len) + body.map_or(0, <[u8]>::len) > MAX_MESSAGE_BYTES {
        return Entry::oversized(format!("{topic} {position}"));
    }
    Entry::Message(Message {
        topic: topic.into(),
        position,
        time: record.time(),
        key: key.map(Bytes::copy_from_slice),
        headers: record.headers(),
        body: body.map(Bytes::copy_from_slice),
    })
}
