//! Extracts a tool call's arguments, result and id from a payload, in the shapes that different
//! frameworks use.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Event, reports_failure};

/// This list and those below hold member names in lower case and without separators.
const ARGUMENTS: [&str; 9] = [
    "arguments",
    "args",
    "input",
    "parameters",
    "params",
    "toolinput",
    "toolargs",
    "toolarguments",
    "genaitoolcallarguments",
];
const RESULTS: [&str; 8] = [
    "result",
    "output",
    "response",
    "content",
    "toolresult",
    "tooloutput",
    "toolresponse",
    "genaitoolcallresult",
];
const CALL_IDS: [&str; 3] = ["toolcallid", "callid", "tooluseid"];
/// Members that may wrap the object that describes the call.
const WRAPPERS: [&str; 6] =
    ["function", "functioncall", "toolcall", "toolcalls", "tooluse", "content"];
const MAX_WRAPPERS: usize = 3;

pub struct Payload<'e> {
    event: &'e Event,
    /// `None` if it is not JSON.
    value: Option<Value>,
}

/// The first member with one of `names`, in any letter case and with any separators.
fn member<'v>(object: &'v Value, names: &[&str]) -> Option<&'v Value> {
    let members = object.as_object()?;
    names.iter().find_map(|name| members.iter().find(|(key, _)| is_named(key, name))).map(|it| it.1)
}

fn is_named(key: &str, name: &str) -> bool {
    let letters = key.bytes().filter(u8::is_ascii_alphanumeric);
    letters.map(|letter| letter.to_ascii_lowercase()).eq(name.bytes())
}

/// Whether an error says that its call took effect anyway, as errors from the `lost-ack` fault do.
pub fn took_effect(event: &Event) -> bool {
    Payload::of(event).took_effect()
}

impl<'e> Payload<'e> {
    pub fn of(event: &'e Event) -> Self {
        Self { event, value: serde_json::from_slice(&event.payload).ok() }
    }

    /// The payload, followed by each object that is nested in it under one of the `WRAPPERS`.
    fn layers(&self) -> impl Iterator<Item = &Value> {
        let first = self.value.as_ref().filter(|_| !self.event.from_interceptor);
        let layers = std::iter::successors(first, |layer| match member(layer, &WRAPPERS)? {
            Value::Array(items) if items.len() == 1 => items.first(),
            inner => Some(inner),
        });
        layers.take(1 + MAX_WRAPPERS)
    }

    /// Whether the payload was assembled from the fields outside the envelope, because the message
    /// has no payload field. Such a payload is not a slice of the message's body.
    fn is_remainder(&self) -> bool {
        !self.event.message.body().as_ptr_range().contains(&self.event.payload.as_ptr())
    }

    pub fn took_effect(&self) -> bool {
        self.value.as_ref().is_some_and(|value| value["took_effect"] == true)
    }

    /// Whether a result says that the tool has not run, as MCP's `input_required` does.
    pub fn had_no_effect(&self) -> bool {
        self.value.as_ref().is_some_and(|value| value["took_effect"] == false)
    }

    /// The key of the call's id, which links a call to its result when there is no `parent_id`.
    pub fn call_id(&self) -> Option<u64> {
        let id = self.layers().find_map(|layer| {
            let is_record = member(layer, &ARGUMENTS).or(member(layer, &WRAPPERS)).is_some();
            member(layer, &CALL_IDS).or(layer.get("id").filter(|_| is_record))
        });
        id.map(key_of_value)
    }

    /// The key of the arguments, if the payload holds them in a member such as `arguments` or
    /// `input`.
    pub fn named_arguments(&self, tool: &str) -> Option<u64> {
        let arguments = self.layers().find_map(|layer| {
            let arguments =
                member(layer, &ARGUMENTS).filter(|it| it.is_object() || it.is_string())?;
            // A tool may have an argument of its own called `input`, so look for another sign that
            // this object describes the call.
            let is_record = self.is_remainder()
                || member(layer, &CALL_IDS).or(member(layer, &RESULTS)).is_some()
                || layer.as_object()?.values().any(|it| it == tool);
            is_record.then_some(arguments)
        });
        arguments.map(key_of_value)
    }

    /// The key of a call's arguments, or `None` if the event omits them.
    pub fn arguments(&self, tool: &str) -> Option<u64> {
        self.named_arguments(tool).or_else(|| {
            let mut value = self.value.clone()?;
            if let Some(members) = value.as_object_mut().filter(|_| !self.event.from_interceptor) {
                let is_bookkeeping = |key: &str| CALL_IDS.iter().any(|name| is_named(key, name));
                members.retain(|key, _| !is_bookkeeping(key));
                if members.is_empty() && self.is_remainder() {
                    return None;
                }
            }
            Some(key_of_value(&value))
        })
    }

    /// The key of the arguments, ignoring strings that contain a space. `None` unless an
    /// interceptor published the event.
    pub fn arguments_without_prose(&self) -> Option<u64> {
        let mut value = self.value.clone().filter(|_| self.event.from_interceptor)?;
        remove_prose(&mut value);
        Some(key_of_value(&value))
    }

    /// Whether it holds the call's result as well as its arguments.
    pub fn has_result(&self) -> bool {
        let has_both = |layer| member(layer, &ARGUMENTS).and(member(layer, &RESULTS)).is_some();
        self.layers().any(has_both)
    }

    pub fn reports_failure(&self) -> bool {
        let inner = self.layers().filter_map(|layer| member(layer, &RESULTS));
        let mut answers = self.layers().skip(1).chain(inner).chain(self.published_text());
        reports_failure(self.event.payload_text())
            || answers.any(|answer| reports_failure(&answer.to_string()))
    }

    /// An interceptor publishes an answer that is not JSON in the member `text`.
    fn published_text(&self) -> Option<&Value> {
        self.value.as_ref().filter(|_| self.event.from_interceptor)?.get("text")
    }
}

/// Hashes a JSON value, ignoring spacing, member order and number format. A string that holds a
/// JSON object, which is how models write arguments, is hashed as that object.
fn key_of_value(value: &Value) -> u64 {
    let inner = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let mut value = inner.filter(Value::is_object).unwrap_or_else(|| value.clone());
    normalise(&mut value);
    xxh3_64(value.to_string().as_bytes())
}

fn remove_prose(value: &mut Value) {
    match value {
        Value::Object(members) => members.values_mut().for_each(remove_prose),
        Value::Array(items) => items.iter_mut().for_each(remove_prose),
        Value::String(text) if text.contains(' ') => text.clear(),
        _ => {}
    }
}

fn normalise(value: &mut Value) {
    /// Up to this value, an `f64` represents every integer exactly.
    const EXACT: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Object(members) => {
            members.sort_keys();
            members.values_mut().for_each(normalise);
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < EXACT)
            {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}
