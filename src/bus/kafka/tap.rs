//! Reads partitions by direct assignment, and keeps track of lag and gaps.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use compact_str::ToCompactString;
use foldhash::HashMap;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::client::{Clients, Context};
use super::discovery::{Discovery, Partition};
use super::ffi;
use crate::bus::{Health, Tap, TapPlan};
use crate::model::{Entry, Gap, MAX_MESSAGE_BYTES, Message, Position, Text, Timestamp};

const TOLERATED_LAG: Duration = Duration::from_secs(1);
/// Lag that does not move for this long cannot be read: an open transaction, or a deleted topic.
const STUCK_AFTER: Duration = Duration::from_secs(5);

struct Cursor {
    next: i64,
    end: i64,
    /// The end as it was when the current lap began.
    goal: i64,
    not_before: Option<Timestamp>,
}

pub struct KafkaTap {
    consumer: Arc<BaseConsumer<Context>>,
    cursors: HashMap<Text, HashMap<i32, Cursor>>,
    discovered: mpsc::Receiver<Result<Vec<Partition>>>,
    /// Dropping it ends the discovery thread.
    _alive: mpsc::Sender<()>,
    /// A message that waits behind the gap which it revealed.
    queued: Option<Entry>,
    disconnected: Option<String>,
    problem: Option<String>,
    /// A lap ends when all that existed at its start has been read. `None` during the first.
    lap_began: Option<Instant>,
    last_progress: Instant,
    progressed: bool,
}

impl KafkaTap {
    pub fn start(clients: &Clients, plan: TapPlan) -> Result<Self> {
        let consumer = Arc::new(clients.consumer()?);
        let mut discovery = Discovery::new(Arc::clone(&consumer), plan, !clients.embedded);
        let partitions = discovery.first()?;
        let (found, discovered) = mpsc::channel();
        let (alive, dropped) = mpsc::channel();
        thread::Builder::new().name("faultdeck-discovery".into()).spawn(move || {
            while dropped.recv_timeout(discovery.rest()) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = found.send(discovery.later());
            }
        })?;
        let mut tap = Self {
            consumer,
            cursors: HashMap::default(),
            discovered,
            _alive: alive,
            queued: None,
            disconnected: None,
            problem: None,
            lap_began: None,
            last_progress: Instant::now(),
            progressed: false,
        };
        tap.assign(partitions)?;
        Ok(tap)
    }

    fn assign(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for Partition { topic, number, start, end, not_before } in partitions {
            list.add_partition_offset(&topic, number, Offset::Offset(start))?;
            let cursor = Cursor { next: start, end, goal: end, not_before };
            self.cursors.entry(topic).or_default().insert(number, cursor);
            if start < end {
                (self.lap_began, self.progressed) = (None, true);
            }
        }
        if list.count() > 0 {
            self.consumer.incremental_assign(&list)?;
        }
        Ok(())
    }

    fn take_discoveries(&mut self) {
        while let Ok(found) = self.discovered.try_recv() {
            match found.and_then(|partitions| self.assign(partitions)) {
                Ok(()) => {
                    self.progressed |= self.disconnected.take().is_some();
                    self.consumer.context().clear_trouble();
                }
                Err(error) => self.disconnected = Some(error.to_string()),
            }
        }
    }

    fn handle_message(&mut self, borrowed: &BorrowedMessage<'_>) -> Option<Entry> {
        let (topic, partition, offset) =
            (borrowed.topic(), borrowed.partition(), borrowed.offset());
        let cursor = self.cursors.get_mut(topic)?.get_mut(&partition)?;
        self.progressed = true;
        let expected = std::mem::replace(&mut cursor.next, offset + 1);
        let time = borrowed.timestamp().to_millis().map(Timestamp::from_millis);
        if time.is_some() && time < cursor.not_before {
            return None;
        }
        cursor.not_before = None;
        if offset < expected {
            (cursor.end, cursor.goal) = (offset, offset);
        }
        let position = Position {
            partition: partition.to_compact_string(),
            offset: offset.to_compact_string(),
        };
        let entry = if borrowed.payload_len() + borrowed.key_len() > MAX_MESSAGE_BYTES {
            Entry::oversized(format!("{topic} {position}"))
        } else {
            Entry::Message(Message {
                topic: topic.into(),
                position,
                time,
                key: borrowed.key().map(Bytes::copy_from_slice),
                headers: ffi::headers(borrowed),
                body: borrowed.payload().map(Bytes::copy_from_slice),
            })
        };
        let Some(gap) = self.gap_before(borrowed, expected) else { return Some(entry) };
        self.queued = Some(entry);
        Some(Entry::Gap(gap))
    }

    /// Transactions and compaction skip offsets too, so a skip alone is no loss.
    fn gap_before(&self, message: &BorrowedMessage<'_>, expected: i64) -> Option<Gap> {
        let (topic, partition) = (message.topic(), message.partition());
        let gap = |what: &str, missed| Gap {
            topic: topic.into(),
            reason: format!("partition {partition} {what}"),
            missed,
        };
        if message.offset() == expected {
            return None;
        }
        if message.offset() < expected {
            return Some(gap("went backwards: it was truncated or made anew", None));
        }
        let first_kept = ffi::cached_watermarks(self.consumer.client(), topic, partition)
            .0
            .min(message.offset());
        (first_kept > expected).then(|| {
            gap(
                "lost messages to retention before they were read",
                Some((first_kept - expected) as u64),
            )
        })
    }

    fn handle_error(&mut self, error: &KafkaError) -> Option<Entry> {
        use RDKafkaErrorCode as Code;
        let reason = match error.rdkafka_error_code()? {
            Code::AllBrokersDown => {
                self.disconnected = Some("no broker can be reached".to_owned());
                return None;
            }
            Code::TopicAuthorizationFailed => {
                "not authorised to read some topics; grant Read, or choose others with --topic"
                    .to_owned()
            }
            code @ (Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented
            | Code::MessageSizeTooLarge) => {
                format!("a batch cannot be read: {code}")
            }
            // The client retries the rest by itself, and the log has them.
            _ => return None,
        };
        let is_new = self.problem.replace(reason.clone()).as_ref() != Some(&reason);
        is_new.then(|| Entry::Gap(Gap { topic: "*".into(), reason, missed: None }))
    }

    fn cursors(&mut self) -> impl Iterator<Item = &mut Cursor> {
        self.cursors.values_mut().flat_map(HashMap::values_mut)
    }

    fn refresh_cursors(&mut self) {
        for element in self.consumer.position().unwrap_or_default().elements() {
            let (topic, partition) = (element.topic(), element.partition());
            let Some(cursor) = self.cursors.get_mut(topic).and_then(|all| all.get_mut(&partition))
            else {
                continue;
            };
            // The client's position also moves past transaction markers, which are never returned.
            if let Offset::Offset(position) = element.offset() {
                cursor.next = cursor.next.max(position);
            }
            cursor.end =
                cursor.end.max(ffi::cached_watermarks(self.consumer.client(), topic, partition).1);
        }
    }
}

impl Tap for KafkaTap {
    fn poll(&mut self, timeout: Duration) -> Option<Entry> {
        if let Some(entry) = self.queued.take() {
            return Some(entry);
        }
        self.take_discoveries();
        let consumer = Arc::clone(&self.consumer);
        loop {
            match consumer.poll(timeout)? {
                Ok(message) => match self.handle_message(&message) {
                    None => {}
                    entry => return entry,
                },
                Err(error) => return self.handle_error(&error),
            }
        }
    }

    fn health(&mut self) -> Health {
        self.refresh_cursors();
        let now = Instant::now();
        if std::mem::take(&mut self.progressed) {
            self.last_progress = now;
        }
        let connected = self.disconnected.is_none();
        let stuck = now - self.last_progress > STUCK_AFTER;
        if !connected {
            self.lap_began = None;
        } else if stuck || self.cursors().all(|cursor| cursor.next >= cursor.goal) {
            self.lap_began = Some(now);
            self.cursors().for_each(|cursor| cursor.goal = cursor.end);
        }
        let trouble = self
            .consumer
            .context()
            .trouble()
            .filter(|_| !connected)
            .map(|trouble| trouble.to_string());
        Health {
            connected,
            lag: self.cursors().map(|cursor| (cursor.end - cursor.next).max(0) as u64).sum(),
            behind: self.lap_began.is_none_or(|began| now - began > TOLERATED_LAG),
            unread: Vec::new(),
            topics: self.cursors.len(),
            problem: trouble.or(self.disconnected.clone()).or(self.problem.clone()),
        }
    }
}
