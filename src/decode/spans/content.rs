//! Extracts a call's input and output from its span. It leaves out what is the same in every call,
//! such as the history, and what always differs, such as ids.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::names::{self, Keys};
use crate::decode::{MAX_DEPTH, json};
use crate::model::Operation;

/// What `OpenInference` writes in place of the content that it was told to hide.
const HIDDEN: &str = "__REDACTED__";
/// Members of a message that are metadata and not content.
const BOOKKEEPING: [&str; 12] = [
    "id",
    "role",
    "type",
    "index",
    "finish_reason",
    "tool_call_id",
    "toolCallId",
    "call_id",
    "usage",
    "usage_metadata",
    "response_metadata",
    "config",
];
/// Members of a message that hold a tool's own data. They are kept whole, even if they have keys
/// from `BOOKKEEPING`.
const TOOL_DATA: [&str; 5] = ["arguments", "args", "input", "result", "response"];
/// An answer that asks for a tool has one of these in a name or a type.
const TOOL_REQUESTS: [&str; 5] = ["tool_call", "toolCall", "tool_use", "toolUse", "function_call"];

/// The input and the output are JSON, or empty if the span does not record them.
#[derive(Default)]
pub struct Content {
    pub input: Bytes,
    pub output: Bytes,
    pub is_reply: bool,
}

pub fn of(fields: &Fields<'_>, operation: Operation) -> Content {
    let written = |value: Option<Value>| value.map(|it| it.to_string().into()).unwrap_or_default();
    match operation {
        Operation::Tool => {
            let value = |keys| fields.first(keys).and_then(|member| parsed(member.value));
            let input = value(names::ARGUMENTS).map(|arguments| json!({"arguments": arguments}));
            Content {
                input: written(input),
                output: written(value(names::RESULT).map(without_history)),
                is_reply: false,
            }
        }
        Operation::Model | Operation::Agent => {
            let (prompt, answer) =
                (messages(fields, names::PROMPT), messages(fields, names::ANSWER));
            // A prompt repeats the whole history. Only what follows the model's last message is
            // new.
            let news = prompt.rsplit(is_from_model).next().unwrap_or_default();
            let output = text_of(&answer);
            let is_reply = output.is_some() && !answer.iter().any(asks_for_tool);
            Content { input: written(text_of(news)), output: written(output), is_reply }
        }
        Operation::Other => Content::default(),
    }
}

/// A `LangGraph` handoff tool returns the whole history. Only the last message is the tool's
/// result.
fn without_history(mut result: Value) -> Value {
    let history = result.pointer_mut("/update/messages").and_then(Value::as_array_mut);
    history.and_then(Vec::pop).unwrap_or(result)
}

/// The payload for a failed span: its error fields, or `output` if it has none.
pub fn failure(fields: &Fields<'_>, output: Bytes) -> Bytes {
    let causes: Vec<_> = names::FAILURE.iter().filter_map(|key| fields.first(&[key])).collect();
    let mut payload = String::new();
    json::write_without(&causes, &[], &mut payload);
    if payload.is_empty() { output } else { payload.into() }
}

/// An attribute's value. Structured ones are mostly written as JSON inside a string.
fn parsed(written: &str) -> Option<Value> {
    let text = json::string(written);
    let is_structured =
        |text: &&str| text.starts_with(['{', '[']) && !json::is_deeper_than(text, MAX_DEPTH - 1);
    let inner = text.as_deref().filter(is_structured).and_then(|it| serde_json::from_str(it).ok());
    let value = inner.or_else(|| serde_json::from_str(written).ok().map(untyped))?;
    (value != HIDDEN).then_some(value)
}

/// Turns OTLP's typed lists and maps into plain ones.
fn untyped(value: Value) -> Value {
    let inner = |typed: Value| match typed {
        Value::Object(typed) => typed.into_values().next().map_or(Value::Null, untyped),
        plain => plain,
    };
    match value {
        Value::Object(mut list) if list.len() == 1 && list.get("values").is_some_and(is_typed) => {
            let Some(Value::Array(items)) = list.remove("values") else { return Value::Null };
            if items.iter().any(|item| item.get("key").is_none()) {
                return items.into_iter().map(inner).collect();
            }
            let entry = |mut pair: Value| {
                (pair["key"].as_str().unwrap_or_default().to_owned(), inner(pair["value"].take()))
            };
            Value::Object(items.into_iter().map(entry).collect())
        }
        plain => plain,
    }
}

fn is_typed(values: &Value) -> bool {
    let names_a_type = |key: &String| key.to_ascii_lowercase().ends_with("value");
    let is_typed = |item: &Value| item.as_object().is_some_and(|it| it.keys().any(names_a_type));
    values.as_array().is_some_and(|items| items.iter().all(is_typed))
}

/// The messages under the first of `keys` that has any.
fn messages(fields: &Fields<'_>, keys: Keys) -> Vec<Value> {
    let whole = |key| {
        let mut value = parsed(fields.first(&[key])?.value)?;
        let list =
            ["messages", "contents"].iter().find_map(|it| value.get_mut(it).map(Value::take));
        Some(match list.unwrap_or(value) {
            Value::Array(messages) => messages,
            one => vec![one],
        })
    };
    keys.iter().find_map(|key| numbered(fields, key).or_else(|| whole(key))).unwrap_or_default()
}

/// Gathers attributes such as `llm.input_messages.3.message.role` into messages.
fn numbered(fields: &Fields<'_>, prefix: &str) -> Option<Vec<Value>> {
    let mut messages = BTreeMap::<u32, Map<String, Value>>::new();
    for member in fields.all() {
        let rest = member.key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.'));
        if let Some((number, key)) = rest.and_then(|rest| rest.split_once('.'))
            && let Ok(number) = number.parse()
            && let Some(text) = json::scalar(member.value).filter(|text| text != HIDDEN)
        {
            messages.entry(number).or_default().insert(key.to_owned(), text.into());
        }
    }
    (!messages.is_empty()).then(|| messages.into_values().map(Value::Object).collect())
}

fn is_from_model(message: &Value) -> bool {
    let role = message.get("role").or(message.get("message.role")).and_then(Value::as_str);
    matches!(role, Some("assistant" | "model" | "ai"))
}

fn asks_for_tool(value: &Value) -> bool {
    let is_request = |name: &str| TOOL_REQUESTS.iter().any(|sign| name.contains(sign));
    match value {
        Value::Array(items) => items.iter().any(asks_for_tool),
        Value::Object(members) => members.iter().any(|(key, value)| match value {
            Value::Null => false,
            Value::Array(items) if items.is_empty() => false,
            Value::String(kind) if key.ends_with("type") => is_request(kind),
            _ => is_request(key) || asks_for_tool(value),
        }),
        _ => false,
    }
}

/// The text of all the `messages`, joined into one string.
fn text_of(messages: &[Value]) -> Option<Value> {
    let mut parts = Vec::new();
    for message in messages {
        add_text(message, &mut parts);
    }
    (!parts.is_empty()).then(|| parts.join("\n").into())
}

fn add_text(value: &Value, parts: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::String(text) => parts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| add_text(item, parts)),
        Value::Object(members) => {
            for (key, value) in members {
                let name = key.rsplit('.').next().unwrap_or(key);
                if TOOL_DATA.contains(&name) && !value.is_string() {
                    parts.push(value.to_string());
                } else if !BOOKKEEPING.contains(&name) {
                    add_text(value, parts);
                }
            }
        }
        scalar => parts.push(scalar.to_string()),
    }
}
