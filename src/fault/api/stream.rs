//! Gathers a stream of events into the reply that the same call would have had without streaming.

use serde_json::{Map, Value, json};

use super::{Api, anthropic, chat, is_rpc_answer, responses, sse};

/// Of choices, blocks or tool calls in one reply.
const MAX_ITEMS: u64 = 1024;
const MIN_FRAGMENT_CHARS: usize = 8;
const MAX_FRAGMENTS: usize = 256;
/// The reply is measured again after this many bytes of events.
const MEASURE_EVERY_BYTES: usize = 64 << 10;

pub struct Assembly {
    api: Api,
    pub reply: Value,
    /// Its last event has come.
    pub ended: bool,
    /// The size of the reply when it was last measured, and of the events since then.
    measured: usize,
    unmeasured: usize,
}

impl Assembly {
    pub fn new(api: Api) -> Self {
        Self { api, reply: json!({}), ended: false, measured: 0, unmeasured: 0 }
    }

    /// About how much memory the reply takes, which is usually far less than its events did.
    pub fn size(&mut self) -> usize {
        if self.unmeasured > MEASURE_EVERY_BYTES {
            (self.measured, self.unmeasured) = (size_of_tree(&self.reply), 0);
        }
        self.measured + self.unmeasured
    }

    pub fn absorb(&mut self, event: &[u8]) {
        let Some(data) = sse::data(event).filter(|_| !self.ended) else { return };
        self.unmeasured += data.len();
        self.ended = data.starts_with("[DONE]");
        let Ok(event @ Value::Object(_)) = serde_json::from_str(&data) else { return };
        if !event["error"].is_null() || event["type"] == "error" {
            self.reply["error"] = event.get("error").unwrap_or(&event).clone();
            self.ended = true;
            return;
        }
        match self.api {
            Api::Chat => chat::absorb(&mut self.reply, &event),
            Api::Responses => self.ended = responses::absorb(&mut self.reply, event),
            Api::Anthropic => self.ended = anthropic::absorb(&mut self.reply, &event),
            Api::Mcp if is_rpc_answer(&event) => (self.reply, self.ended) = (event, true),
            Api::Mcp | Api::Rpc | Api::Plain => {}
        }
    }

    /// Some servers send no `[DONE]` after the reason why the model stopped.
    pub fn is_whole(&self) -> bool {
        self.ended || self.reply["choices"][0]["finish_reason"].is_string()
    }
}

fn size_of_tree(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_tree).sum(),
        Value::Object(members) => {
            members.iter().map(|(name, it)| name.len() + size_of_tree(it)).sum()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    size_of::<Value>() + inside
}

/// The member `name` of `holder`, which is made an object if it is not one.
pub(super) fn member<'a>(holder: &'a mut Value, name: &str) -> &'a mut Value {
    if !holder.is_object() {
        *holder = Value::Object(Map::new());
    }
    &mut holder[name]
}

/// The element at `index` of `list`, which is made long enough.
pub(super) fn element(list: &mut Value, index: u64) -> Option<&mut Value> {
    if !list.is_array() {
        *list = Value::Array(Vec::new());
    }
    let items = list.as_array_mut().filter(|_| index < MAX_ITEMS)?;
    if items.len() <= index as usize {
        items.resize(index as usize + 1, json!({}));
    }
    items.get_mut(index as usize)
}

pub(super) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// Copies the members of `from` that are not null, but for those named in `except`.
pub(super) fn overlay(onto: &mut Value, from: &Value, except: &[&str]) {
    for (name, value) in members(from) {
        if !value.is_null() && !except.contains(&name) && onto[name] != *value {
            *member(onto, name) = value.clone();
        }
    }
}

/// Adds a fragment to a text or a list.
pub(super) fn append(whole: &mut Value, fragment: &Value) {
    match (whole, fragment) {
        (_, Value::Null) => {}
        (Value::String(whole), Value::String(fragment)) => whole.push_str(fragment),
        (Value::Array(whole), Value::Array(fragment)) => whole.extend_from_slice(fragment),
        (whole, fragment) => *whole = fragment.clone(),
    }
}

pub(super) fn fragments(text: &str) -> Vec<String> {
    let size = text.chars().count().div_ceil(MAX_FRAGMENTS).max(MIN_FRAGMENT_CHARS);
    let starts: Vec<_> = text.char_indices().step_by(size).map(|(at, _)| at).collect();
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    starts.iter().zip(ends).map(|(start, end)| text[*start..end].to_owned()).collect()
}

/// `value` with these members replaced.
pub(super) fn with<const N: usize>(value: &Value, changes: [(&str, Value); N]) -> Value {
    let mut changed = value.clone();
    for (name, value) in changes {
        *member(&mut changed, name) = value;
    }
    changed
}

/// An event that is named for its data's `type`.
pub(super) fn named(data: &Value) -> Vec<u8> {
    sse::event(data["type"].as_str(), &data.to_string())
}
