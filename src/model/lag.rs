//! How far a topic's consumers are behind.

use serde::{Deserialize, Serialize};

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicLag {
    pub topic: Text,
    /// Those that have committed an offset on it, as far as we may see them.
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
