//! An event under construction, whose fields are filled in one role at a time.

use std::sync::Arc;

use bytes::Bytes;

use super::usage::Breakdown;
use super::value::{self, Raw};
use super::{Role, kind};
use crate::model::{AnswerPart, Event, Message, Text, Timestamp, UNKNOWN_AGENT, Usage};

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
    pub breakdown: Breakdown,
    pub payload: Option<Raw<'a>>,
}

impl<'a> Draft<'a> {
    /// Sets the field for `role`. Returns false, and changes nothing, if `raw` is not valid for it.
    pub fn fill(&mut self, role: Role, raw: Raw<'a>) -> bool {
        fn set<T>(slot: &mut Option<T>, value: Option<T>) -> bool {
            value.map(|value| *slot = Some(value)).is_some()
        }
        if role == Role::Payload {
            return set(&mut self.payload, Some(raw).filter(|raw| *raw != Raw::Json("null")));
        }
        let Some(text) = raw.text(role) else { return false };
        let slot = match role {
            Role::Time => return set(&mut self.ts, value::time(&text)),
            Role::Seq => return set(&mut self.seq, value::count(&text)),
            Role::InputTokens => return set(&mut self.input_tokens, value::count(&text)),
            Role::OutputTokens => return set(&mut self.output_tokens, value::count(&text)),
            Role::TotalTokens => return set(&mut self.total_tokens, value::count(&text)),
            Role::Payload => return false,
            Role::Id => &mut self.id,
            Role::Agent => &mut self.agent,
            Role::To => &mut self.to,
            Role::Type => &mut self.type_name,
            Role::Tool => &mut self.tool,
            Role::Conversation => &mut self.conversation,
            Role::Parent => &mut self.parent_id,
            Role::IdempotencyKey => &mut self.idempotency_key,
            Role::Effect => &mut self.effect,
            Role::State => &mut self.state,
            Role::Model => &mut self.model,
        };
        let name = if role == Role::Conversation { value::trace_of(&text) } else { &text };
        *slot = Some(value::name(name));
        true
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    pub fn usage(&self) -> Option<Usage> {
        self.breakdown.usage(self.input_tokens, self.output_tokens, self.total_tokens)
    }

    #[inline]
    pub fn finish(self, message: &Arc<Message>, payload: Bytes) -> Event {
        let topic = || if message.topic.is_empty() { UNKNOWN_AGENT } else { &message.topic };
        let (kind, is_chunk) = self.type_name.as_deref().map(kind::read).unwrap_or_default();
        let chunk = if self.seq.is_some() { AnswerPart::Block } else { AnswerPart::Chunk };
        Event {
            part: is_chunk.then_some(chunk),
            extra: None,
            usage: self.usage(),
            id: self.id,
            ts: self.ts,
            agent: self.agent.unwrap_or_else(|| value::name(topic())),
            to: self.to,
            kind,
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
            is_span: false,
            lacks_content: false,
            includes_call: false,
            is_prompt: false,
            ties: None,
            is_placed: false,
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
