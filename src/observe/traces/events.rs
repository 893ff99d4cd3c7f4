//! Converts one span into events.

use std::time::Duration;

use bytes::Bytes;
use compact_str::format_compact;

use super::tree::{Below, tool_of};
use crate::model::{Event, EventKind, Operation, Span};

/// Adds a call and its result to `events`. Adds a single event without content if the span records
/// none, or if a span below it has the same content.
pub fn add(mut event: Event, span: Span, below: &Below, events: &mut Vec<Event>) {
    event.is_span = true;
    let is_shown_below = match span.operation {
        Operation::Model => below.model_content,
        Operation::Tool => below.tool_with_content == tool_of(&event),
        // An agent whose calls are not visible, such as a hosted one, is treated like a model.
        Operation::Agent => below.content,
        Operation::Other => false,
    };
    if is_shown_below || !span.has_content {
        let is_outer_layer = is_shown_below || (below.model_call && event.tool.is_none());
        if !event.kind.is_failure() {
            event.payload = Bytes::new();
            if is_outer_layer && event.usage.is_none() {
                (event.kind, event.tool) = (EventKind::Message, None);
            }
        }
        return events.push(Event { lacks_content: true, ..event });
    }
    let call = call_of(&event, span.operation, span.input);
    let result = result_of(event);
    // An agent's final reply is a turn of its conversation, like a message on a bus.
    let reply = (span.is_reply && result.conversation.is_some()).then(|| reply_of(&result));
    events.extend([call, result].into_iter().chain(reply));
}

fn call_of(span: &Event, operation: Operation, payload: Bytes) -> Event {
    let (kind, name) = match operation {
        Operation::Tool => (EventKind::ToolCall, "tool_call"),
        _ => (EventKind::LlmCall, "llm_call"),
    };
    // Other fields that the user has mapped, such as an effect, belong to the result only.
    Event {
        id: span.id.clone(),
        ts: span.ts,
        agent: span.agent.clone(),
        type_name: Some(name.into()),
        kind,
        tool: span.tool.clone(),
        conversation: span.conversation.clone(),
        parent_id: span.parent_id.clone(),
        model: span.model.clone(),
        payload,
        message: span.message.clone(),
        siblings: span.siblings,
        is_span: true,
        ..Event::default()
    }
}

fn result_of(span: Event) -> Event {
    Event {
        id: span.id.as_ref().map(|id| format_compact!("{id}:result")),
        parent_id: span.id.clone(),
        ts: end_of(&span),
        kind: if span.kind == EventKind::Message { EventKind::LlmResult } else { span.kind },
        ..span
    }
}

fn reply_of(result: &Event) -> Event {
    Event {
        id: result.parent_id.as_ref().map(|id| format_compact!("{id}:reply")),
        parent_id: result.id.clone(),
        type_name: Some("message".into()),
        kind: EventKind::Message,
        model: None,
        ..call_of(result, Operation::Model, result.payload.clone())
    }
}

pub fn end_of(span: &Event) -> Option<crate::model::Timestamp> {
    Some(span.ts? + span.latency.unwrap_or(Duration::ZERO))
}
