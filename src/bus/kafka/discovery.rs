//! Finds the partitions that a tap should read, now and as they appear, and where to start each.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, anyhow, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Context;
use super::{REQUEST_TIMEOUT, with_leader};
use crate::bus::{Start, TapPlan};
use crate::model::text::suggest;
use crate::model::{Text, Timestamp};

const MAX_NAMES_SUGGESTED: usize = 12;
const PARTITIONS_LISTED_PER_SECOND: u64 = 2000;
const LONGEST_REST_SECONDS: u64 = 10;

pub struct Partition {
    pub topic: Text,
    pub number: i32,
    pub start: i64,
    pub end: i64,
    /// Where the broker cannot seek by time, the tap passes over what is older than this.
    pub not_before: Option<Timestamp>,
}

type Key = (Text, i32);

pub struct Discovery {
    consumer: Arc<BaseConsumer<Context>>,
    plan: TapPlan,
    seeks_by_time: bool,
    known: HashSet<Key>,
    /// How many partitions the last listing held, wanted or not.
    listed: usize,
}

impl Discovery {
    pub fn new(consumer: Arc<BaseConsumer<Context>>, plan: TapPlan, seeks_by_time: bool) -> Self {
        Self { consumer, plan, seeks_by_time, known: HashSet::new(), listed: 0 }
    }

    /// How long to wait before looking again. A large cluster is asked less often.
    pub fn rest(&self) -> Duration {
        Duration::from_secs(
            (self.listed as u64 / PARTITIONS_LISTED_PER_SECOND).clamp(1, LONGEST_REST_SECONDS),
        )
    }

    /// The partitions that exist as the tap starts.
    pub fn first(&mut self) -> Result<Vec<Partition>> {
        let keys = self.list()?;
        if let Some(name) =
            self.plan.required().find(|name| keys.iter().all(|(topic, _)| topic != name))
        {
            return Err(self.explain_missing(name));
        }
        let now = Timestamp::from(SystemTime::now());
        let mut partitions = self.open(keys)?;
        let mut by_time = TopicPartitionList::new();
        for partition in &mut partitions {
            match self.plan.start_of(&partition.topic) {
                Some(Start::Now) => partition.start = partition.end,
                Some(Start::Ago(age)) if self.seeks_by_time => {
                    let millis = Offset::Offset((now - age).millis().max(0));
                    by_time.add_partition_offset(&partition.topic, partition.number, millis)?;
                    // It stays at the end if nothing is that recent.
                    partition.start = partition.end;
                }
                Some(Start::Ago(age)) => partition.not_before = Some(now - age),
                Some(Start::Beginning) | None => {}
            }
        }
        let found = self.look_up(&by_time)?;
        for partition in &mut partitions {
            if let Some(offset) = found.get(&(partition.topic.clone(), partition.number)) {
                partition.start = *offset;
            }
        }
        Ok(partitions)
    }

    /// The partitions that have appeared since the last call, from their beginning.
    pub fn later(&mut self) -> Result<Vec<Partition>> {
        let mut keys = self.list()?;
        keys.retain(|key| !self.known.contains(key));
        self.open(keys)
    }

    fn list(&mut self) -> Result<Vec<Key>> {
        // Listing every topic of a large cluster is costly, so it is only done for a glob.
        let requests =
            self.plan.names().map_or(vec![None], |names| names.into_iter().map(Some).collect());
        let mut keys = Vec::new();
        for request in requests {
            let metadata = self.consumer.fetch_metadata(request, REQUEST_TIMEOUT);
            let metadata = metadata.context("the broker does not answer")?;
            self.listed = metadata.topics().iter().map(|topic| topic.partitions().len()).sum();
            for topic in
                metadata.topics().iter().filter(|topic| self.plan.start_of(topic.name()).is_some())
            {
                keys.extend(
                    topic
                        .partitions()
                        .iter()
                        .map(|partition| (topic.name().into(), partition.id())),
                );
            }
        }
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// A partition that has no leader just now is left for a later call.
    fn open(&mut self, keys: Vec<Key>) -> Result<Vec<Partition>> {
        let bounds = |bound| {
            let mut list = TopicPartitionList::new();
            keys.iter()
                .try_for_each(|(topic, number)| list.add_partition_offset(topic, *number, bound))?;
            self.look_up(&list)
        };
        let (starts, ends) = (bounds(Offset::Beginning)?, bounds(Offset::End)?);
        let partitions = keys.into_iter().filter_map(|key| {
            let (start, end) = (*starts.get(&key)?, *ends.get(&key)?);
            self.known.insert(key.clone());
            Some(Partition { topic: key.0, number: key.1, start, end, not_before: None })
        });
        Ok(partitions.collect())
    }

    fn look_up(&self, list: &TopicPartitionList) -> Result<BTreeMap<Key, i64>> {
        if list.count() == 0 {
            return Ok(BTreeMap::new());
        }
        let found = with_leader(|| self.consumer.offsets_for_times(list.clone(), REQUEST_TIMEOUT));
        let found = found.context("cannot look up where the topics start and end")?;
        let offsets = found.elements().into_iter().filter_map(|element| match element.offset() {
            Offset::Offset(offset) if element.error().is_ok() => {
                Some(((element.topic().into(), element.partition()), offset))
            }
            _ => None,
        });
        Ok(offsets.collect())
    }

    fn explain_missing(&self, name: &str) -> anyhow::Error {
        let explain = || -> Result<std::convert::Infallible> {
            let named = self.consumer.fetch_metadata(Some(name), REQUEST_TIMEOUT)?;
            let code =
                named.topics().first().and_then(|topic| topic.error()).map(RDKafkaErrorCode::from);
            if code == Some(RDKafkaErrorCode::TopicAuthorizationFailed) {
                bail!(
                    "not authorised to see topic `{name}`; this principal needs Describe and Read on it"
                );
            }
            let all = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT)?;
            let mut names: Vec<_> =
                all.topics().iter().map(|t| t.name()).filter(|t| !t.starts_with('_')).collect();
            names.sort_by(|a, b| {
                strsim::jaro_winkler(b, name).total_cmp(&strsim::jaro_winkler(a, name))
            });
            names.truncate(MAX_NAMES_SUGGESTED);
            if names.is_empty() {
                bail!(
                    "topic `{name}` does not exist; to wait for it, use a glob such as '{name}*'"
                );
            }
            Err(anyhow!("topic `{name}` does not exist; {}", suggest(name, names)))
        };
        let Err(error) = explain();
        error
    }
}
