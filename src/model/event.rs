//! An event: what faultdeck decodes from a message.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{AnswerPart, Message, Span, Text, Ties, Timestamp, TokenReport, Usage, agent_name};

/// The agent's name when an event has no sender and its file has no topic to fall back on.
pub const UNKNOWN_AGENT: &str = "unknown";

/// An event in faultdeck's own envelope, onto which every other format is mapped. Users' events may
/// lack any field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Event {
    pub id: Option<Text>,
    /// The sender's timestamp, if it gave a plausible one.
    pub ts: Option<Timestamp>,
    /// The sender, or the topic if the event names no sender.
    pub agent: Text,
    pub to: Option<Text>,
    /// The `type` field as written.
    pub type_name: Option<Text>,
    pub kind: EventKind,
    pub tool: Option<Text>,
    pub conversation: Option<Text>,
    pub parent_id: Option<Text>,
    pub seq: Option<u64>,
    pub idempotency_key: Option<Text>,
    pub effect: Option<Text>,
    pub state: Option<Text>,
    pub model: Option<Text>,
    pub usage: Option<Usage>,
    /// Present if this is one part of an answer, whose other parts may have the same id.
    pub part: Option<AnswerPart>,
    pub extra: Option<Box<Extra>>,
    /// JSON text, usually a slice of the message's body; empty if there is none.
    pub payload: Bytes,
    /// The message that the event was decoded from.
    #[serde(skip)]
    pub message: Arc<Message>,
    /// How many other events that message holds.
    pub siblings: u32,
    /// An interceptor published it on the agent's behalf.
    pub from_interceptor: bool,
    /// Its message's body is unreadable, so it was made from the key and the headers.
    pub is_salvaged: bool,
    /// It was made from a span. A span is exported when it ends, so it arrives late and before its
    /// parent.
    pub is_span: bool,
    /// Its span did not record inputs or outputs, so the payload can only describe a failure.
    pub lacks_content: bool,
    /// It is a tool's result whose payload holds both the `arguments` and the `result`.
    pub includes_call: bool,
    /// It has the user's role in a transcript. There, `agent` may be the agent that is addressed.
    pub is_prompt: bool,
    /// Values that may identify its conversation. They are kept until the observer has chosen one.
    #[serde(skip)]
    pub ties: Option<Box<Ties>>,

    // The observer fills in the rest, before detectors see the event.
    /// The event named no conversation, so the observer assigned one from a value that recurs in
    /// the traffic.
    pub is_placed: bool,
    /// Its place in the order of arrival, from 0.
    pub arrival: u64,
    /// The sender's timestamp, else the broker's, else the time when the tap saw it. Absent if the
    /// input has no times at all.
    pub time: Option<Timestamp>,
    /// Its time on the observer's clock, which rates and timeouts use. Unlike `time` it is always
    /// present, and a sender's wrong clock does not affect it.
    pub seen: Timestamp,
    /// The agent whose event this one answers: by `parent_id`, else by turn order.
    pub answers: Option<Text>,
    /// The answered event named no recipient, so this event is the only sign of who received it.
    pub answers_unaddressed: bool,
    /// The time since the answered event. For a result, this is how long the call took.
    pub latency: Option<Duration>,
    /// The price of `usage`, if the price table knows the model.
    pub cost: Option<f64>,
}

/// Data that only some events have. The variants share one `Box`, so that `Event` stays small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Extra {
    Tokens(TokenReport),
    /// Kept only until the observer has fitted the span into its trace.
    #[serde(skip)]
    Span(Span),
}

// An event and the two reference counts of its `Arc` must fit the allocator's 512-byte size class.
// The next class is a quarter larger, and the observer and the console hold very many events.
const _: () = assert!(size_of::<Event>() + 2 * size_of::<usize>() <= 512);

impl Event {
    pub fn span(&self) -> Option<&Span> {
        if let Extra::Span(span) = self.extra.as_deref()? { Some(span) } else { None }
    }

    pub fn token_report(&self) -> Option<&TokenReport> {
        if let Extra::Tokens(report) = self.extra.as_deref()? { Some(report) } else { None }
    }

    /// The name that findings use for this event: its id, or else its message's topic and position.
    pub fn name(&self) -> Text {
        self.id.clone().unwrap_or_else(|| self.message.place().into())
    }

    pub fn is_named(&self, name: &str) -> bool {
        match &self.id {
            Some(id) => id == name,
            None => name.ends_with(self.message.position.offset.as_str()) && self.name() == name,
        }
    }

    /// Whether it says who sent it, or at least which side of a transcript did.
    pub fn has_sender(&self) -> bool {
        self.agent != UNKNOWN_AGENT || self.is_prompt
    }

    pub fn payload_text(&self) -> &str {
        std::str::from_utf8(&self.payload).unwrap_or_default()
    }

    /// Whether `agent` sent it, or is the process of the agent that did.
    pub fn is_by(&self, agent: &str) -> bool {
        self.agent == agent
            || (self.from_interceptor && agent_name::process_of(&self.agent) == agent)
    }

    /// The agent's previous name, if this is the event with which a sidecar renames an agent.
    pub fn former_name(&self) -> Option<Text> {
        if !self.from_interceptor || self.type_name.as_deref() != Some(agent_name::RENAMED) {
            return None;
        }
        let payload: serde_json::Value = serde_json::from_slice(&self.payload).ok()?;
        payload["was"].as_str().map(Text::from)
    }

    pub fn tokens(&self) -> u64 {
        self.usage.map_or(0, Usage::total)
    }

    /// Roughly the memory that keeping it takes.
    pub fn size(&self) -> usize {
        // The events of a batch share one message.
        let share = self.message.size() / (self.siblings as usize + 1);
        let ties = self.ties.as_ref().map_or(0, |ties| ties.size());
        size_of::<Self>() + size_of::<Message>() + ties + share.max(self.payload.len())
    }
}

/// The event types that faultdeck recognises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum EventKind {
    /// Also any type that is none of the others.
    #[default]
    Message,
    ToolCall,
    ToolResult,
    LlmCall,
    LlmResult,
    Error,
    DeadLetter,
}

impl EventKind {
    pub fn is_call(self) -> bool {
        matches!(self, Self::ToolCall | Self::LlmCall)
    }

    pub fn is_result(self) -> bool {
        matches!(self, Self::ToolResult | Self::LlmResult)
    }

    pub fn is_llm(self) -> bool {
        matches!(self, Self::LlmCall | Self::LlmResult)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::DeadLetter)
    }
}
