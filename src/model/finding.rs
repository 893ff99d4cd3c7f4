//! A failure that a detector saw.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Event, Example, Text, Timestamp, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Loop,
    DuplicateKey,
    DuplicateEffect,
    TokenSpike,
    RateLimitCascade,
    SchemaDrift,
    OutOfOrder,
    LostEvent,
    Stall,
    DeadLetter,
    SagaIncomplete,
}

impl FindingKind {
    pub const ALL: [Self; 11] = [
        Self::Loop,
        Self::DuplicateKey,
        Self::DuplicateEffect,
        Self::TokenSpike,
        Self::RateLimitCascade,
        Self::SchemaDrift,
        Self::OutOfOrder,
        Self::LostEvent,
        Self::Stall,
        Self::DeadLetter,
        Self::SagaIncomplete,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loop => "loop",
            Self::DuplicateKey => "duplicate_key",
            Self::DuplicateEffect => "duplicate_effect",
            Self::TokenSpike => "token_spike",
            Self::RateLimitCascade => "rate_limit_cascade",
            Self::SchemaDrift => "schema_drift",
            Self::OutOfOrder => "out_of_order",
            Self::LostEvent => "lost_event",
            Self::Stall => "stall",
            Self::DeadLetter => "dead_letter",
            Self::SagaIncomplete => "saga_incomplete",
        }
    }

    /// What usually mends it.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Loop => {
                "Cap the rounds, and hand the work to a person or a dead-letter queue when a round brings nothing new."
            }
            Self::DuplicateKey => {
                "Make consumers idempotent: remember each key, and skip one that was already handled."
            }
            Self::DuplicateEffect => {
                "Claim the idempotency key before the side effect, and pass the key on to the provider."
            }
            Self::TokenSpike => {
                "Cap tokens per call and per conversation, and trim tool output before it enters a prompt."
            }
            Self::RateLimitCascade => {
                "Give retries a budget and backoff with jitter, and give each agent its own share of the limit."
            }
            Self::SchemaDrift => {
                "Validate against a schema before publishing, and send what fails to a dead-letter queue."
            }
            Self::OutOfOrder => {
                "Key messages by conversation, use an idempotent producer, and check `seq` in the consumer."
            }
            Self::LostEvent => {
                "Publish through a transactional outbox, and commit offsets only after the work is done."
            }
            Self::Stall => {
                "Put a timeout on every model and tool call, and restart a consumer that stops making progress."
            }
            Self::DeadLetter => {
                "Read the dead letters' errors, mend the cause, then send them again."
            }
            Self::SagaIncomplete => {
                "Store the saga's state, and compensate every finished step when a later one fails."
            }
        }
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FindingKind {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.to_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            format!(
                "unknown finding `{given}`; {}",
                text::suggest(given, Self::ALL.map(Self::name))
            )
        })
    }
}

/// One episode, however long it lasts: it grows while the failure goes on.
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
    /// Those of them that were still in memory when it was raised.
    #[serde(skip)]
    pub exhibits: Vec<Arc<Event>>,
    /// On the board's time axis.
    pub raised: Timestamp,
    pub last_seen: Timestamp,
    /// When the trouble began, if that is known to be before it was raised.
    pub onset: Option<Timestamp>,
    /// How many times the episode has shown itself.
    pub occurrences: u64,
    pub wasted_tokens: u64,
    pub wasted_cost: f64,
    /// The id of the fault that probably caused it.
    pub fault: Option<Text>,
}

impl Finding {
    pub const MAX_EVIDENCE: usize = 24;

    /// A finding about `event`'s sender and conversation. The observer numbers and dates it.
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
