//! How far a topic's consumers are behind.

use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicLag {
    pub topic: Text,
    /// The consumer groups that have committed an offset on the topic and that we have rights to
    /// see.
    pub groups: Vec<GroupLag>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLag {
    pub name: Text,
    /// The records after its committed offsets, on all partitions together.
    pub lag: u64,
    /// It has no members.
    #[serde(default, rename = "empty")]
    pub is_empty: bool,
}
