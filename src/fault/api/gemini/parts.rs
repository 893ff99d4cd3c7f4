//! The parts of which Gemini's messages consist.

use serde_json::{Value, json};

use crate::fault::api::tree::{append, fragments, overlay, with};
use crate::fault::api::turn::ToolCall;

/// Each member has two spellings, and a request may use either.
pub const CALL: [&str; 2] = ["functionCall", "function_call"];
pub const RESULT: [&str; 2] = ["functionResponse", "function_response"];
pub const SIGNATURE: [&str; 2] = ["thoughtSignature", "thought_signature"];
/// A tool's response must be an object, so frameworks put its result under one of these names.
const WRAPPERS: [&str; 5] = ["result", "output", "content", "return_value", "error"];

pub fn get<'a>(part: &'a Value, [name, other]: [&str; 2]) -> &'a Value {
    part.get(name).unwrap_or_else(|| &part[other])
}

pub fn is_thought(part: &Value) -> bool {
    part["thought"] == true
}

pub fn signature(parts: &[Value]) -> &Value {
    parts.iter().map(|part| get(part, SIGNATURE)).find(|it| !it.is_null()).unwrap_or(&Value::Null)
}

pub fn call_in(part: &Value) -> Option<ToolCall> {
    let call = get(part, CALL);
    Some(ToolCall::new(&call["id"], call.get("name")?, call.get("args").unwrap_or(&json!({}))))
}

/// The name of the only member of a tool's `response`, if that merely wraps the result.
pub fn wrapper(response: &Value) -> Option<&'static str> {
    let members = response.as_object().filter(|members| members.len() == 1)?;
    WRAPPERS.into_iter().find(|name| members.contains_key(*name))
}

/// Adds a streamed `part` to `parts`. Text is appended to the previous text part, and any other
/// part is added whole.
pub fn absorb_part(parts: &mut Value, part: &Value) {
    let continues = |last: &&mut Value| {
        last["text"].is_string() && part["text"].is_string() && is_thought(last) == is_thought(part)
    };
    match parts.as_array_mut().and_then(|parts| parts.last_mut()).filter(continues) {
        Some(last) => {
            append(&mut last["text"], &part["text"]);
            overlay(last, part, &["text"]);
        }
        None => append(parts, &json!([part])),
    }
}

/// Splits a text part into fragments for streaming. The last fragment carries the signature.
pub fn pieces(part: &Value) -> Vec<Value> {
    let mut texts = fragments(part["text"].as_str().unwrap_or_default());
    let last = texts.pop().map_or_else(|| part.clone(), |text| with(part, [("text", json!(text))]));
    let piece = |text| {
        if is_thought(part) {
            json!({"text": text, "thought": true})
        } else {
            json!({"text": text})
        }
    };
    texts.into_iter().map(piece).chain([last]).collect()
}
