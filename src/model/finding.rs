//! A failure that a detector saw.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::{Event, Example, FindingKind, Text, Timestamp};

/// One episode of a failure. While the failure goes on, the same finding is updated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Counts from 1 within a session.
    pub number: u64,
    pub kind: FindingKind,
    pub agents: Vec<Text>,
    pub conversation: Option<Text>,
    /// The name of the event that raised it.
    pub event: Text,
    pub summary: String,
    /// Names of the events that show it, oldest first.
    pub evidence: Vec<Text>,
    /// The events of `evidence` that were still in memory when the finding was raised.
    #[serde(skip)]
    pub exhibits: Vec<Arc<Event>>,
    /// When the finding was raised, on the observer's clock.
    pub raised: Timestamp,
    pub last_seen: Timestamp,
    /// When the trouble began, if that is known to be before it was raised.
    pub onset: Option<Timestamp>,
    /// How many times the failure has occurred in this episode.
    pub occurrences: u64,
    pub wasted_tokens: u64,
    pub wasted_cost: f64,
    /// The id of the fault that probably caused it.
    pub fault: Option<Text>,
}

/// A finding's id, which is the same in every process that sees the same events. It is shown as 16
/// hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FindingId(pub u64);

impl FindingId {
    /// The id to use if this one is taken by a finding of the same kind about an event of the same
    /// name.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for FindingId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Finding {
    pub const MAX_EVIDENCE: usize = 24;

    /// A finding about `event`'s sender and conversation. The observer fills in its number and
    /// times.
    pub fn new(kind: FindingKind, event: &Event, summary: String) -> Self {
        Self {
            number: 0,
            kind,
            agents: vec![event.agent.clone()],
            conversation: event.conversation.clone(),
            event: event.name(),
            summary,
            evidence: vec![event.name()],
            exhibits: Vec::new(),
            raised: Timestamp::default(),
            last_seen: Timestamp::default(),
            onset: None,
            occurrences: 1,
            wasted_tokens: 0,
            wasted_cost: 0.0,
            fault: None,
        }
    }

    pub fn id(&self) -> FindingId {
        let conversation = self.conversation.as_deref().unwrap_or_default();
        FindingId(xxh3_64([self.kind.name(), conversation, &self.event].join("\0").as_bytes()))
    }

    pub fn example(&self) -> Example {
        Example { event: Some(self.event.clone()), conversation: self.conversation.clone() }
    }

    pub fn began(&self) -> Timestamp {
        self.onset.map_or(self.raised, |onset| onset.min(self.raised))
    }

    /// Counts what `event` spent as wasted.
    pub fn waste(&mut self, event: &Event) {
        self.wasted_tokens = self.wasted_tokens.saturating_add(event.tokens());
        self.wasted_cost += event.cost.unwrap_or(0.0);
    }
}
