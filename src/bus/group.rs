//! Membership of a consumer group, which assigns partitions and stores a committed offset for each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use crate::model::{Text, Timestamp};

/// A topic, and a partition's number in it.
pub type Partition = (Text, i32);
pub type Offsets = BTreeMap<Partition, i64>;
pub type Commits = BTreeMap<Partition, Commit>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The offset of the next message to read.
    pub offset: i64,
    /// The commit's metadata. By default a broker accepts at most 4,096 bytes.
    pub note: String,
}

pub enum Rebalance {
    /// A member gets the same partition numbers in all topics that have equally many partitions.
    Assigned(BTreeSet<Partition>),
    /// The rebalance waits for this member's next poll, so there is time for a last commit.
    Revoked,
}

/// A member of a consumer group. It fetches nothing, since a tap reads the assigned partitions.
/// Dropping it leaves the group.
pub trait Membership: Send {
    fn group_id(&self) -> &str;

    /// Returns the next rebalance event. Call it often. It also tracks created and deleted topics.
    fn poll(&mut self, timeout: Duration) -> Result<Option<Rebalance>>;

    /// The group's topics, and how many partitions each has.
    fn topics(&self) -> &BTreeMap<Text, i32>;

    /// The latest commit of each partition of those topics, whoever owns it.
    fn committed(&self) -> Result<Commits>;

    fn commit(&self, commits: &Commits) -> Result<()>;

    /// The first offset at or after `time` in each partition. With no time, its end.
    fn offsets_at(
        &self,
        partitions: &BTreeSet<Partition>,
        time: Option<Timestamp>,
    ) -> Result<Offsets>;
}

/// The ways in which the common Kafka clients choose a partition for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    Murmur2,
    Crc32,
    Fnv1a,
}

impl Partitioner {
    pub const ALL: [Self; 3] = [Self::Murmur2, Self::Crc32, Self::Fnv1a];

    pub fn partition_of(self, key: &[u8], partitions: i32) -> i32 {
        super::kafka::partition_of(self, key, partitions)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Murmur2 => "murmur2 (Java's default)",
            Self::Crc32 => "CRC32 (librdkafka's default)",
            Self::Fnv1a => "FNV-1a (Sarama's default)",
        }
    }

    /// Advice on how to make every producer use this partitioner.
    pub fn remedy(self) -> String {
        let setting = match self {
            Self::Murmur2 => "murmur2_random",
            Self::Crc32 => "consistent_random",
            Self::Fnv1a => "fnv1a_random",
        };
        format!(
            "give every producer the same partitioner, which in librdkafka, confluent-kafka and kcat is `partitioner={setting}`"
        )
    }
}
