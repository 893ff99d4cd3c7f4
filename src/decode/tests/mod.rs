mod any_input;
mod formats;
mod mapping;
mod names;
mod values;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Decoder, Mapping};
use crate::model::{Event, Message};

fn message(body: &Value) -> Message {
    Message::new("topic", body.to_string())
}

fn with_headers(message: Message, headers: &[(&str, &str)]) -> Message {
    headers.iter().fold(message, |message, (name, value)| message.with_header(name, *value))
}

fn decoder(mapping: &str) -> Decoder {
    Decoder::new(&toml::from_str::<Mapping>(mapping).unwrap())
}

fn decode(decoder: &mut Decoder, message: Message) -> (Vec<Event>, Result<(), String>) {
    let mut events = Vec::new();
    let result = decoder.decode(&Arc::new(message), &mut events);
    (events, result)
}

/// The event in the native envelope, with its tokens as a pair.
fn shown(event: &Event) -> Value {
    let mut shown = json!({
        "id": event.id, "ts": event.ts, "agent": event.agent, "to": event.to,
        "type": event.type_name, "tool": event.tool, "conversation": event.conversation,
        "parent_id": event.parent_id, "seq": event.seq, "idempotency_key": event.idempotency_key,
        "effect": event.effect, "state": event.state, "model": event.model,
        "tokens": event.usage.map(|usage| [usage.input_tokens, usage.output_tokens]),
        "payload": serde_json::from_slice::<Value>(&event.payload).ok(),
    });
    shown.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    shown
}

#[track_caller]
fn read_with(decoder: &mut Decoder, message: Message) -> Value {
    let (events, result) = decode(decoder, message);
    assert_eq!((events.len(), result), (1, Ok(())));
    shown(&events[0])
}

#[track_caller]
fn read(message: Message) -> Value {
    read_with(&mut decoder(""), message)
}
