//! An event while its roles are being filled.

use std::sync::Arc;

use bytes::Bytes;

use super::value::{self, Raw};
use super::{Role, kind};
use crate::model::{Event, Message, Text, Timestamp, Usage};

/// The agent of an event that names none, in a file that names no topic.
pub const UNKNOWN_AGENT: &str = "unknown";

#[derive(Default)]
pub struct Draft<'a> {
    id: Option<Text>,
    ts: Option<Timestamp>,
    agent: Option<Text>,
    to: Option<Text>,
    type_name: Option<Text>,
    tool: Option<Text>,
    conversation: Option<Text>,
    parent_id: Option<Text>,
    seq: Option<u64>,
    idempotency_key: Option<Text>,
    effect: Option<Text>,
    state: Option<Text>,
    model: Option<Text>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    pub payload: Option<Raw<'a>>,
}

impl<'a> Draft<'a> {
    /// False, with nothing changed, if `raw` is no value for `role`.
    pub fn fill(&mut self, role: Role, raw: Raw<'a>) -> bool {
        fn set<T>(slot: &mut Option<T>, value: Option<T>) -> bool {
            value.map(|value| *slot = Some(value)).is_some()
        }
        let name = || raw.text(role).map(|text| value::name(&text));
        let count = || value::count(&raw.text(role)?);
        match role {
            Role::Id => set(&mut self.id, name()),
            Role::Time => set(&mut self.ts, raw.text(role).and_then(|text| value::time(&text))),
            Role::Agent => set(&mut self.agent, name()),
            Role::To => set(&mut self.to, name()),
            Role::Type => set(&mut self.type_name, name()),
            Role::Tool => set(&mut self.tool, name()),
            Role::Conversation => {
                let trace = raw.text(role).map(|text| value::name(value::trace_of(&text)));
                set(&mut self.conversation, trace)
            }
            Role::Parent => set(&mut self.parent_id, name()),
            Role::Seq => set(&mut self.seq, count()),
            Role::IdempotencyKey => set(&mut self.idempotency_key, name()),
            Role::Effect => set(&mut self.effect, name()),
            Role::State => set(&mut self.state, name()),
            Role::Model => set(&mut self.model, name()),
            Role::InputTokens => set(&mut self.input_tokens, count()),
            Role::OutputTokens => set(&mut self.output_tokens, count()),
            Role::TotalTokens => set(&mut self.total_tokens, count()),
            Role::Payload => {
                set(&mut self.payload, Some(raw).filter(|raw| *raw != Raw::Json("null")))
            }
        }
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    fn usage(&self) -> Option<Usage> {
        let output_tokens = self.output_tokens.unwrap_or(0);
        let rest = self.total_tokens.map(|total| total.saturating_sub(output_tokens));
        let input_tokens = self.input_tokens.or(rest).or(self.output_tokens.map(|_| 0))?;
        let unnamed = || self.total_tokens.unwrap_or(0).saturating_sub(input_tokens);
        Some(Usage { input_tokens, output_tokens: self.output_tokens.unwrap_or_else(unnamed) })
    }

    pub fn finish(self, message: &Arc<Message>, payload: Bytes) -> Event {
        let topic = || if message.topic.is_empty() { UNKNOWN_AGENT } else { &message.topic };
        Event {
            usage: self.usage(),
            id: self.id,
            ts: self.ts,
            agent: self.agent.unwrap_or_else(|| value::name(topic())),
            to: self.to,
            kind: self.type_name.as_deref().map(kind::of).unwrap_or_default(),
            type_name: self.type_name,
            tool: self.tool,
            conversation: self.conversation,
            parent_id: self.parent_id,
            seq: self.seq,
            idempotency_key: self.idempotency_key,
            effect: self.effect,
            state: self.state,
            model: self.model,
            payload,
            message: Arc::clone(message),
            // `..Event::default()` would allocate a message only to drop it.
            siblings: 0,
            from_interceptor: false,
            is_salvaged: false,
            lineage: None,
            arrival: 0,
            time: None,
            seen: Timestamp::default(),
            answers: None,
            answers_unaddressed: false,
            latency: None,
            cost: None,
        }
    }
}
