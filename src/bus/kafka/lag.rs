//! Measures the lag of a topic's consumer groups, without joining any of them.

use std::collections::BTreeMap;

use anyhow::Result;
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use super::REQUEST_TIMEOUT;
use super::client::{Clients, Context};
use super::ffi::groups::{self, CommitRequest};
use super::ffi::{Isolation, OffsetRequest};
use crate::model::{GroupLag, Text, TopicLag};

/// Each group takes a request, so no more than this many are asked about.
const MAX_GROUPS: usize = 1000;
const REQUESTS_AT_ONCE: usize = 50;

/// By partition.
type Offsets = BTreeMap<i32, i64>;

struct Extent {
    starts: Offsets,
    ends: Offsets,
}

impl Extent {
    fn of(client: &Client<Context>, topic: &str, isolation: Isolation) -> Result<Self> {
        let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        let look_up = |offset| -> Result<Offsets> {
            let mut list = TopicPartitionList::new();
            for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
                list.add_partition_offset(topic, partition.id(), offset)?;
            }
            let answers = OffsetRequest::send(client, &list, isolation, REQUEST_TIMEOUT).answers();
            Ok(answers.into_iter().map(|(_, partition, offset)| (partition, offset)).collect())
        };
        Ok(Self { starts: look_up(Offset::Beginning)?, ends: look_up(Offset::End)? })
    }

    /// The lag of a group with these commits. A partition with no commit, or with one before its
    /// first offset, counts from its first offset.
    fn beyond(&self, commits: &Offsets) -> u64 {
        let unread = |(partition, end): (&i32, &i64)| {
            let from = commits.get(partition).max(self.starts.get(partition))?;
            u64::try_from(end - from).ok()
        };
        self.ends.iter().filter_map(unread).sum()
    }
}

pub fn of(clients: &Clients, topics: &[Text]) -> Result<Vec<TopicLag>> {
    let probe = clients.probe()?;
    let client = probe.client();
    let mut commits = Vec::new();
    let mut groups = groups::list(client, REQUEST_TIMEOUT)?;
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    groups.truncate(MAX_GROUPS);
    for groups in groups.chunks(REQUESTS_AT_ONCE) {
        let requests =
            groups.iter().map(|it| CommitRequest::send(client, &it.name, REQUEST_TIMEOUT));
        for request in requests.collect::<Result<Vec<_>>>()? {
            let mut answers = request.answers();
            answers.retain(|(topic, ..)| topics.contains(topic));
            commits.push(answers);
        }
    }
    let of_topic = |topic: &Text| {
        let extent = Extent::of(client, topic, clients.isolation())?;
        let readers = groups.iter().zip(&commits).filter_map(|(group, commits)| {
            let here = commits.iter().filter(|(name, ..)| name == topic);
            let here: Offsets = here.map(|(_, partition, offset)| (*partition, *offset)).collect();
            (!here.is_empty() && !extent.ends.is_empty()).then(|| GroupLag {
                name: group.name.clone(),
                lag: extent.beyond(&here),
                is_empty: group.is_empty,
            })
        });
        Ok(TopicLag { topic: topic.clone(), groups: readers.collect() })
    };
    topics.iter().map(of_topic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_counts_what_is_still_in_the_log_after_each_commit() {
        let extent = Extent {
            starts: [(0, 0), (1, 40), (2, 5), (3, 0)].into(),
            ends: [(0, 10), (1, 50), (2, 8), (3, 6)].into(),
        };
        assert_eq!(extent.beyond(&[(0, 9), (1, 20), (3, 7)].into()), 1 + 10 + 3);
    }
}
