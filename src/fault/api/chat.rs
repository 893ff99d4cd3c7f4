//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::stream::{append, element, fragments, member, members, overlay, with};
use super::{ToolCall, as_text, list, sse};

pub fn put_call(reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
    let choice = reply.get_mut("choices")?.get_mut(0)?;
    let function = json!({"name": call.name, "arguments": call.arguments});
    let call =
        json!({"id": format!("call_{nonce:016x}"), "type": "function", "function": function});
    *member(choice, "message") =
        json!({"role": "assistant", "content": null, "tool_calls": [call]});
    *member(choice, "finish_reason") = json!("tool_calls");
    Some(())
}

pub fn absorb(reply: &mut Value, chunk: &Value) {
    overlay(reply, chunk, &["choices", "obfuscation"]);
    for part in list(&chunk["choices"]) {
        let index = part["index"].as_u64().unwrap_or(0);
        let Some(choice) = element(member(reply, "choices"), index) else { continue };
        overlay(choice, part, &["delta", "logprobs"]);
        let message = member(choice, "message");
        for (name, value) in members(&part["delta"]) {
            match name {
                "role" if !value.is_null() => *member(message, name) = value.clone(),
                "tool_calls" => absorb_calls(message, list(value)),
                _ => append(member(message, name), value),
            }
        }
    }
}

fn absorb_calls(message: &mut Value, parts: &[Value]) {
    for part in parts {
        // Some servers send each call whole, without an index.
        let index = part["index"].as_u64().unwrap_or(list(&message["tool_calls"]).len() as u64);
        let Some(call) = element(member(message, "tool_calls"), index) else { continue };
        overlay(call, part, &["index", "function"]);
        for (name, value) in members(&part["function"]) {
            append(member(member(call, "function"), name), value);
        }
    }
}

pub fn stream(reply: &Value) -> Option<Vec<Vec<u8>>> {
    let mut base = json!({});
    overlay(&mut base, reply, &["choices", "usage"]);
    let mut chunks = Vec::new();
    for (index, choice) in reply["choices"].as_array()?.iter().enumerate() {
        let chunk = |delta: Value, finish_reason: &Value| {
            let part = json!({"index": index, "delta": delta, "finish_reason": finish_reason});
            with(&base, [("choices", json!([part]))])
        };
        chunks
            .extend(deltas(&choice["message"]).into_iter().map(|delta| chunk(delta, &Value::Null)));
        chunks.push(chunk(json!({}), &choice["finish_reason"]));
    }
    if let Some(usage) = reply.get("usage") {
        chunks.push(with(&base, [("choices", json!([])), ("usage", usage.clone())]));
    }
    let data = chunks.iter().map(Value::to_string).chain(["[DONE]".to_owned()]);
    Some(data.map(|data| sse::event(None, &data)).collect())
}

fn deltas(message: &Value) -> Vec<Value> {
    let text = message["content"].as_str();
    let mut first = json!({"content": text.map(|_| "")});
    overlay(
        &mut first,
        message,
        if text.is_some() { &["content", "tool_calls"] } else { &["tool_calls"] },
    );
    let mut deltas = vec![first];
    deltas.extend(fragments(text.unwrap_or_default()).iter().map(|text| json!({"content": text})));
    for (index, call) in list(&message["tool_calls"]).iter().enumerate() {
        let function = with(&call["function"], [("arguments", json!(""))]);
        deltas.push(
            json!({"tool_calls": [with(call, [("index", json!(index)), ("function", function)])]}),
        );
        for text in fragments(&as_text(&call["function"]["arguments"])) {
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}));
        }
    }
    deltas
}
