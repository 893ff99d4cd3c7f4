//! What the brokers said about the watched topics at one moment, as plain data.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Text, Timestamp};

/// The result of one poll of the brokers. Surveys are at least a second apart.
pub struct Survey {
    /// When the survey began. Everything in it was true at or after this moment.
    pub asked: Instant,
    /// If no other survey has come by then, the brokers have stopped answering.
    pub expires: Instant,
    /// A topic that was here before and is missing now has been deleted.
    pub topics: BTreeMap<Text, TopicState>,
}

pub struct TopicState {
    /// The id changes when the topic is deleted and recreated.
    pub id: u128,
    pub partitions: BTreeMap<i32, PartitionState>,
}

#[derive(Clone)]
pub struct PartitionState {
    pub ends: Result<Ends, Obstacle>,
    /// Where to begin if the tap does not read it yet. `None` while that cannot be looked up.
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy)]
pub struct Ends {
    /// The tap can read up to here. It is lower than `written` while a transaction is open.
    pub readable: i64,
    /// The high watermark.
    pub written: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub offset: i64,
    /// If the broker cannot seek by time, the tap skips the records that are older than this.
    pub not_before: Option<Timestamp>,
}

/// Why a partition cannot be read to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    OpenTransaction,
    NoLeader,
    LeaderSilent,
    Denied,
    /// With the client's name for the error.
    BadBatch(String),
    /// The partition has records, but the broker sends none and gives no error.
    NothingComes,
}

impl Obstacle {
    pub fn describe(&self, partition: i32) -> String {
        let cause = match self {
            Self::OpenTransaction => {
                "is held up by an open transaction; have its producer commit or abort, \
                 or use -X isolation.level=read_uncommitted"
            }
            Self::NoLeader => "has no leader; start a broker that holds a replica of it",
            Self::LeaderSilent => "has a leader that does not answer; check that broker",
            Self::Denied => "may not be read; grant Describe and Read on the topic",
            Self::BadBatch(error) => &format!("holds a batch that cannot be read: {error}"),
            Self::NothingComes => "holds records that its broker does not send; check that broker",
        };
        format!("partition {partition} {cause}")
    }
}
