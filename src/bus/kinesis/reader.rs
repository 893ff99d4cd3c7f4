//! Reads streams in rounds. Each round reads the shards that are due, and a child shard waits until
//! its parents have been read to their end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::client::Client;
use super::shard::{Cursor, Shard};
use super::{fan_out, streams};
use crate::bus::Health;
use crate::model::{Entry, Gap, Timestamp};

pub const RELIST: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(1);
/// Bounds a round's memory.
const SHARDS_AT_ONCE: usize = 32;

/// Where to begin in the shards that a stream has when it is added.
pub enum Origin {
    Now,
    From { usual: Cursor, by_shard: BTreeMap<String, Cursor> },
}

struct Stream {
    shards: Vec<Shard>,
    /// The shards that are still listed, but have been read to their end.
    ended: BTreeSet<String>,
    consumer: Option<String>,
    list_at: Instant,
}

pub struct Reader {
    client: Arc<Client>,
    interval: Duration,
    streams: BTreeMap<String, Stream>,
    problem: Option<String>,
}

impl Reader {
    /// `usual` is the interval for polling where the settings give none.
    pub fn new(client: Arc<Client>, usual: Option<Duration>) -> Self {
        let interval = client.options.poll_interval.or(usual).unwrap_or(POLL);
        Self { client, interval, streams: BTreeMap::new(), problem: None }
    }

    pub fn has(&self, stream: &str) -> bool {
        self.streams.contains_key(stream)
    }

    /// Starts reading a stream. Returns false if it does not exist.
    pub async fn add(&mut self, name: &str, origin: Origin) -> Result<bool> {
        let now = Timestamp::from(SystemTime::now());
        let Some(listed) = streams::shards(&self.client, name).await? else { return Ok(false) };
        let consumer = match self.client.options.consumer_of(name) {
            Some(consumer) => Some(fan_out::consumer(&self.client, name, consumer).await?),
            None => None,
        };
        let list_at = Instant::now() + RELIST;
        let mut stream = Stream { shards: Vec::new(), ended: BTreeSet::new(), consumer, list_at };
        stream.learn(name, listed, |shard| match &origin {
            Origin::Now => Cursor::Time(now),
            Origin::From { usual, by_shard } => by_shard.get(shard).unwrap_or(usual).clone(),
        });
        if matches!(origin, Origin::Now) {
            stream.shards.iter_mut().for_each(|shard| shard.ended = shard.closed);
            stream.retire();
            for shards in stream.shards.chunks_mut(SHARDS_AT_ONCE) {
                try_join_all(shards.iter_mut().map(|it| it.skip_the_past(&self.client))).await?;
            }
        }
        self.streams.insert(name.to_owned(), stream);
        Ok(true)
    }

    /// Waits for the next shards to be due, but no longer than `patience`, and reads them.
    pub async fn round(&mut self, patience: Duration) -> Vec<Entry> {
        let due = self.streams.values_mut().flat_map(Stream::readable).map(|shard| shard.due);
        tokio::time::sleep_until(due.fold(Instant::now() + patience, Instant::min)).await;
        let mut entries = self.relist().await;
        let (client, round, interval) = (&self.client, Instant::now(), self.interval);
        let mut shards: Vec<_> = self.streams.values_mut().flat_map(Stream::readable).collect();
        shards.retain(|shard| shard.due <= round);
        shards.sort_by_key(|shard| shard.due);
        shards.truncate(SHARDS_AT_ONCE);
        let pages = join_all(shards.into_iter().map(|it| it.read(client, round, interval))).await;
        entries.extend(merge(pages));
        for stream in self.streams.values_mut() {
            if stream.retire() {
                stream.list_at = round;
            }
        }
        entries
    }

    async fn relist(&mut self) -> Vec<Entry> {
        let mut gone = Vec::new();
        for (name, stream) in &mut self.streams {
            if stream.list_at <= Instant::now() {
                stream.list_at = Instant::now() + RELIST;
                match streams::shards(&self.client, name).await {
                    Ok(Some(listed)) => {
                        self.problem = None;
                        stream.learn(name, listed, |_| Cursor::Oldest);
                    }
                    Ok(None) => gone.push(name.clone()),
                    Err(cause) => self.problem = Some(format!("{cause:#}")),
                }
            }
        }
        let gap = |name: String| {
            self.streams.remove(&name);
            let reason = "the stream was deleted".to_owned();
            Entry::Gap(Gap { topic: name.into(), reason, missed: None })
        };
        gone.into_iter().map(gap).collect()
    }

    pub fn health(&self) -> Health {
        let shards = || self.streams.values().flat_map(|stream| &stream.shards);
        let failing = shards().find_map(|shard| shard.problem.clone());
        Health {
            connected: self.problem.is_none() || failing.is_none(),
            lag: 0,
            behind: shards().any(|shard| shard.is_behind(self.interval))
                || self.streams.values().any(|stream| stream.shards.is_empty()),
            unread: Vec::new(),
            topics: self.streams.len(),
            matches: None,
            problem: failing.or(self.problem.clone()),
        }
    }
}

impl Stream {
    fn learn(
        &mut self,
        name: &str,
        listed: Vec<aws_sdk_kinesis::types::Shard>,
        cursor: impl Fn(&str) -> Cursor,
    ) {
        let is_listed = |id: &String| listed.iter().any(|shard| shard.shard_id == *id);
        self.ended.retain(is_listed);
        self.shards.retain(|shard| is_listed(&shard.id));
        for found in listed.into_iter().filter(|found| !self.ended.contains(&found.shard_id)) {
            let id = &found.shard_id;
            let index = self.shards.iter().position(|shard| shard.id == *id).unwrap_or_else(|| {
                self.shards.push(Shard::new(name, id, cursor(id), self.consumer.clone()));
                self.shards.len() - 1
            });
            let shard = &mut self.shards[index];
            shard.parents =
                found.parent_shard_id.into_iter().chain(found.adjacent_parent_shard_id).collect();
            shard.closed =
                found.sequence_number_range.is_some_and(|it| it.ending_sequence_number.is_some());
        }
    }

    /// The shards whose parents have been read to their end. After a reshard, a key's later records
    /// are in the child, so reading it earlier would break their order.
    fn readable(&mut self) -> impl Iterator<Item = &mut Shard> {
        let unread: BTreeSet<_> = self.shards.iter().map(|shard| shard.id.clone()).collect();
        self.shards
            .iter_mut()
            .filter(move |shard| !shard.parents.iter().any(|it| unread.contains(it)))
    }

    /// Moves the finished shards to `ended`, and returns whether there were any.
    fn retire(&mut self) -> bool {
        let before = self.ended.len();
        self.ended.extend(self.shards.extract_if(.., |shard| shard.ended).map(|shard| shard.id));
        self.ended.len() > before
    }
}

/// Merges pages by arrival time, so that a cause comes before its effect in another stream. Within
/// a shard that time can run backwards, and then the shard's own order is kept.
fn merge(pages: Vec<Vec<Entry>>) -> impl Iterator<Item = Entry> {
    let mut timed = Vec::new();
    for page in pages {
        let mut latest = None;
        for entry in page {
            if let Entry::Message(message) = &entry {
                latest = latest.max(message.time);
            }
            timed.push((latest, entry));
        }
    }
    timed.sort_by_key(|(time, _)| *time);
    timed.into_iter().map(|(_, entry)| entry)
}
