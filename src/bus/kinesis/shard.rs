//! Reads one shard, by polling or through a fan-out subscription.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::{Record, ShardIteratorType};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::aggregate;
use super::client::{Client, Explained, FASTEST_POLL, backoff, explain, is_throttled};
use super::fan_out::Feed;
use super::page_size::PageSize;
use crate::model::{Entry, Gap, Text, Timestamp};

/// Half of what a shard gives all its readers.
const BYTES_PER_SECOND: f64 = (1 << 20) as f64;
/// How often to read with fan-out, where a read only collects records that were already pushed.
const COLLECT: Duration = Duration::from_millis(20);
const SHORTEST_RETENTION: Duration = Duration::from_secs(24 * 3600);
const GRACE: Duration = Duration::from_secs(2);

/// A position from which to resume reading. Unlike a shard iterator, it does not expire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cursor {
    Oldest,
    Time(Timestamp),
    At(String),
    After(String),
}

impl Cursor {
    pub fn parts(&self) -> (ShardIteratorType, Option<String>, Option<DateTime>) {
        match self {
            Self::Oldest => (ShardIteratorType::TrimHorizon, None, None),
            Self::Time(time) => {
                let time = DateTime::from_millis(time.micros() / 1000);
                (ShardIteratorType::AtTimestamp, None, Some(time))
            }
            Self::At(number) => (ShardIteratorType::AtSequenceNumber, Some(number.clone()), None),
            Self::After(number) => {
                (ShardIteratorType::AfterSequenceNumber, Some(number.clone()), None)
            }
        }
    }
}

pub struct Page {
    pub records: Vec<Record>,
    pub behind: Duration,
    /// The shard is closed, and this is its last page.
    pub is_last: bool,
    /// The sequence number to resume after, if the service gives one.
    pub continuation: Option<String>,
}

pub struct Shard {
    stream: Text,
    pub id: String,
    pub parents: Vec<String>,
    /// The shard is listed as closed, so it gets no more records.
    pub closed: bool,
    pub ended: bool,
    pub due: Instant,
    pub problem: Option<String>,
    cursor: Cursor,
    iterator: Option<String>,
    page_size: PageSize,
    /// The consumer's ARN, with fan-out.
    consumer: Option<String>,
    feed: Option<Feed>,
    failures: u32,
    /// Once it has caught up: the time up to which it has read everything.
    read_up_to: Option<SystemTime>,
}

impl Shard {
    pub fn new(stream: &str, id: &str, cursor: Cursor, consumer: Option<String>) -> Self {
        Self {
            stream: stream.into(),
            id: id.to_owned(),
            parents: Vec::new(),
            closed: false,
            ended: false,
            due: Instant::now(),
            problem: None,
            cursor,
            iterator: None,
            page_size: PageSize::new(),
            consumer,
            feed: None,
            failures: 0,
            read_up_to: None,
        }
    }

    /// Starts at the shard's end with a `LATEST` iterator, which does not depend on the local
    /// clock. If that expires unused, reading falls back to the cursor.
    pub async fn skip_the_past(&mut self, client: &Client) -> Result<()> {
        if self.consumer.is_none() {
            self.open(client, (ShardIteratorType::Latest, None, None)).await?;
        }
        Ok(())
    }

    async fn open(
        &mut self,
        client: &Client,
        (kind, number, time): (ShardIteratorType, Option<String>, Option<DateTime>),
    ) -> Result<()> {
        let request = client.admin.get_shard_iterator().stream_name(self.stream.as_str());
        let request = request.shard_id(&self.id).shard_iterator_type(kind);
        let answer = request.set_starting_sequence_number(number).set_timestamp(time).send().await;
        let answer = answer.explained().with_context(|| format!("cannot read {}", self.stream))?;
        self.ended = answer.shard_iterator.is_none();
        self.iterator = answer.shard_iterator;
        Ok(())
    }

    fn interval(&self, of_polls: Duration) -> Duration {
        if self.consumer.is_some() { COLLECT } else { of_polls }
    }

    pub fn is_behind(&self, interval: Duration) -> bool {
        let age = |time: SystemTime| time.elapsed().unwrap_or_default();
        self.read_up_to.is_none_or(|time| age(time) > self.interval(interval) + GRACE)
    }

    /// Reads once, and sets when to read again, counting from `round` to keep shards in step.
    pub async fn read(
        &mut self,
        client: &Client,
        round: Instant,
        interval: Duration,
    ) -> Vec<Entry> {
        let interval = self.interval(interval);
        let page = match self.fetch(client).await {
            Ok(page) => page,
            Err(cause) => {
                self.due = Instant::now() + backoff(interval.max(FASTEST_POLL), self.failures);
                self.failures += 1;
                // A single failure is not reported.
                self.problem = (self.failures > 1).then(|| format!("{cause:#}"));
                return Vec::new();
            }
        };
        (self.failures, self.problem) = (0, None);
        // The service measures lag in milliseconds, so it can report zero while records still wait.
        let cut_short = self.consumer.is_none() && self.page_size.cut_short(page.records.len());
        self.due =
            round + if self.consumer.is_some() { interval } else { self.pause(&page, interval) };
        let away = self.read_up_to.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let gap = (away > SHORTEST_RETENTION && page.behind + GRACE * 60 < away).then(|| Gap {
            topic: self.stream.clone(),
            reason: "the tap was away for longer than the stream may keep records".to_owned(),
            missed: None,
        });
        if (page.behind.is_zero() && !cut_short) || self.read_up_to.is_some() {
            self.read_up_to = SystemTime::now().checked_sub(page.behind);
        }
        let last_number = page.records.last().map(|record| record.sequence_number.clone());
        if let Some(number) = page.continuation.or(last_number) {
            self.cursor = Cursor::After(number);
        }
        self.ended |= page.is_last;
        let messages = page.records.into_iter();
        let messages =
            messages.flat_map(|record| aggregate::messages(&self.stream, &self.id, record));
        gap.map(Entry::Gap).into_iter().chain(messages.map(Entry::Message)).collect()
    }

    /// Adjusts the next poll's record limit from this page, and returns how long to wait before it.
    fn pause(&mut self, page: &Page, interval: Duration) -> Duration {
        let records = page.records.len();
        let bytes = page.records.iter().map(|record| record.data.as_ref().len()).sum();
        // Catching up on a quiet shard returns many empty pages, so an empty page is not the end.
        let has_more =
            self.page_size.cut_short(records) || (records == 0 && !page.behind.is_zero());
        self.page_size.learn(records, bytes);
        let shortest = if has_more { FASTEST_POLL.mul_f64(1.5).min(interval) } else { interval };
        shortest.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND))
    }

    async fn fetch(&mut self, client: &Client) -> Result<Page> {
        let Some(consumer) = &self.consumer else { return self.poll(client).await };
        loop {
            let feed = match &mut self.feed {
                Some(feed) => feed,
                none => none.insert(Feed::open(client, consumer, &self.id, &self.cursor).await?),
            };
            match feed.take().await {
                Ok(Some(page)) => return Ok(page),
                // The service ends each subscription after five minutes.
                Ok(None) => self.feed = None,
                Err(cause) => {
                    self.feed = None;
                    return Err(cause);
                }
            }
        }
    }

    async fn poll(&mut self, client: &Client) -> Result<Page> {
        if self.iterator.is_none() {
            self.open(client, self.cursor.parts()).await?;
        }
        let Some(iterator) = &self.iterator else {
            let (records, behind) = (Vec::new(), Duration::ZERO);
            return Ok(Page { records, behind, is_last: true, continuation: None });
        };
        let request =
            client.data.get_records().shard_iterator(iterator).limit(self.page_size.limit());
        let answer = request.send().await.map_err(|error| {
            if is_throttled(&error) {
                let remedy = if client.options.is_own(&self.stream) {
                    "put the control topics on another broker with --control-bus"
                } else {
                    "use -X fanout.consumer=NAME"
                };
                return anyhow!(
                    "{} is throttled; raise -X poll.interval, or {remedy}",
                    self.stream
                );
            }
            if error.code() == Some("ExpiredIteratorException") {
                self.iterator = None;
            }
            explain(&error).context(format!("cannot read {}", self.stream))
        })?;
        let behind = Duration::from_millis(answer.millis_behind_latest.unwrap_or(0).max(0) as u64);
        // Emulators keep returning an iterator for a closed shard, so detect its end by an empty
        // page.
        let drained = self.closed && answer.records.is_empty() && behind.is_zero();
        self.iterator = answer.next_shard_iterator;
        let is_last = drained || self.iterator.is_none();
        Ok(Page { records: answer.records, behind, is_last, continuation: None })
    }
}
