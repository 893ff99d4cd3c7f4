//! How the observer reads a message. This module calls the observer's own decoder, so that
//! interceptors and the observer cannot disagree.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Traffic, json};
use crate::decode::{Decoder, Mapping, batch_in};
use crate::model::{Event, Message, Point, Text};

/// An interceptor does not know the user's mapping, so it goes by the usual names.
fn decoder() -> Decoder {
    Decoder::new(&Mapping::default())
}

pub fn events(message: &Message) -> Vec<Event> {
    let mut events = Vec::new();
    // Ignore errors: the observer reports them, and an unreadable message may still yield an event.
    let _ = decoder().decode(&Arc::new(message.clone()), &mut events);
    events
}

fn place(message: &Message) -> Option<Text> {
    (!message.position.offset.is_empty()).then(|| message.place().into())
}

/// The name under which a hit on `message` is reported: its event's id, or else its position on the
/// bus. A batch is named by its position if it has one, because that covers all of its events.
pub fn hit_name(message: &Message) -> Option<Text> {
    let events = events(message);
    let whole = place(message).filter(|_| events.len() > 1);
    whole.or_else(|| events.into_iter().find_map(|event| event.id)).or_else(|| place(message))
}

/// What a receipt for `message` lists: the name of each of its events.
pub fn receipt_names(message: &Message) -> Vec<Text> {
    let events = events(message);
    let count = events.len();
    let mut names: Vec<_> = events.into_iter().filter_map(|event| event.id).collect();
    if names.is_empty() {
        // The decoder may have taken an `id` for business data. List it anyway, because the user's
        // mapping may make it the event's id.
        names.extend(Traffic::message(Point::Consume, message).own_id().map(Text::from));
        names.extend(place(message));
    } else if names.len() < count {
        names.extend(place(message));
    }
    names
}

/// The spans of `text` that are payload and not envelope, in order. `text` is `message`'s JSON.
pub fn payload_spans(message: &Message, text: &str) -> Vec<Range<usize>> {
    let root = json::root(text);
    let array = Some(&text[root.clone()]).filter(|value| value.starts_with('['));
    let objects = match array.or_else(|| batch_in(&text[root.clone()])) {
        Some(array) => {
            let items = json::members(text, json::span_in(text, array));
            items.into_iter().map(|item| item.value).collect()
        }
        None => vec![root],
    };
    let (mut decoder, mut spans) = (decoder(), Vec::new());
    for object in objects {
        let body = Bytes::copy_from_slice(text[object.clone()].as_bytes());
        let alone = Arc::new(Message { body: Some(body), ..message.clone() });
        let mut events = Vec::new();
        if !alone.body().starts_with(b"{") || decoder.decode(&alone, &mut events).is_err() {
            spans.push(object);
        } else if let [event] = &events[..] {
            let payload = event.payload_text();
            if alone.body().as_ptr_range().contains(&payload.as_ptr()) {
                let start = object.start + (payload.as_ptr().addr() - alone.body().as_ptr().addr());
                spans.push(start..start + payload.len());
            } else {
                add_kept(text, object, payload, &mut spans);
            }
        }
    }
    spans
}

/// Adds to `spans` the parts of the value at `span` that also appear in `rest`. `rest` is the same
/// value with the envelope's fields removed.
fn add_kept(text: &str, span: Range<usize>, rest: &str, spans: &mut Vec<Range<usize>>) {
    if text[span.clone()] == *rest {
        return spans.push(span);
    }
    let mut kept = json::members(rest, json::root(rest)).into_iter().peekable();
    for member in json::members(text, span) {
        if let Some(same) = kept.next_if(|it| it.name == member.name) {
            add_kept(text, member.value, &rest[same.value], spans);
        }
    }
}
