//! What a span says beyond the fields of an event. The observer needs it to fit the span into its
//! trace, whose other spans may come in other messages.

use bytes::Bytes;

use super::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// A hash of the trace's id.
    pub trace: u64,
    /// Hashes that identify this span and its parent. They are unique across traces.
    pub key: Option<u64>,
    pub parent: Option<u64>,
    pub operation: Operation,
    /// The agent and the conversation, if the span itself names them. The event holds the
    /// fallbacks.
    pub agent: Option<Text>,
    pub conversation: Option<Text>,
    /// `agent` was taken from the span's name, so it may be the name of a whole workflow.
    pub is_agent_guessed: bool,
    /// What the call was given, as JSON. The event's payload is what it returned.
    pub input: Bytes,
    /// The span records the call's input or output, and not only that the call failed.
    pub has_content: bool,
    /// The model answered in words, and asked for no tool.
    pub is_reply: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    Model,
    Tool,
    /// One run of an agent.
    Agent,
    #[default]
    Other,
}
