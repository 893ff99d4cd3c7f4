//! OpenAI's chat completions, and every server that copies them.

use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::object::Object;
use super::tree::{
    append, as_text, element, fragments, halve, list, member, members, overlay, sum, with,
};
use super::turn::{Item, Part, Speaker, ToolCall, ToolResult, said};
use super::{call_id, sse};
use crate::fault::json;
use crate::model::{Text, Usage};

/// The default format of a call id. Mistral requires exactly nine letters or digits, and the other
/// providers accept any id.
const USUAL_ID: &str = "xxxxxxxxx";
/// The member that holds Gemini's signature, which must be sent back with each turn's first call.
const SIGNATURE: &str = "extra_content";

pub struct Chat;

#[derive(Deserialize)]
struct Tool {
    name: Option<Text>,
    #[serde(alias = "custom")]
    function: Option<Box<Tool>>,
}

impl Dialect for Chat {
    fn name(&self) -> &'static str {
        "chat"
    }

    fn serves(&self, path: &str, _body: &Object<'_>) -> bool {
        path.ends_with("/chat/completions")
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        Prompt { history: body.raw("messages"), ..Prompt::default() }
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        let tools: Vec<Tool> = body.get("tools").unwrap_or_default();
        tools.into_iter().filter_map(|tool| tool.function.map_or(tool.name, |it| it.name)).collect()
    }

    fn item(&self, message: &Value) -> Item {
        let (mut item, content) = (Item::by(&message["role"]), said(&message["content"]));
        let name = message["name"].as_str().map(str::to_owned);
        if let Some(id) = message.get("tool_call_id").filter(|id| !id.is_null()) {
            item.add_result(ToolResult { tool: name, ..ToolResult::new(id, content, false) });
            return item;
        }
        (item.name, item.text) = (name, content.into_owned());
        if item.speaker == Speaker::Model {
            let entries = list(&message["tool_calls"]);
            let signed = |(call, ..): (ToolCall, _, _)| ToolCall {
                extra: entries[0][SIGNATURE].clone(),
                ..call
            };
            item.calls = entries.iter().filter_map(call_in).map(signed).collect();
        }
        item
    }

    fn with_result(&self, item: &str, _: usize, content: &str, _failed: bool) -> Option<String> {
        json::set(item, "content", &json::quoted(content))
    }

    fn wrote(&self, reply: &Value) -> bool {
        reply["choices"].is_array()
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        for (index, choice) in list(&reply["choices"]).iter().enumerate() {
            let message = &choice["message"];
            Part::texts(&message["content"], &format!("choices.{index}.message.content"), parts);
            for (number, entry) in list(&message["tool_calls"]).iter().enumerate() {
                parts.extend(call_in(entry).map(|(call, kind, arguments)| {
                    let at = format!("choices.{index}.message.tool_calls.{number}.{kind}");
                    Part::call(call, &at, arguments)
                }));
            }
        }
    }

    fn usage(&self, usage: &Value) -> Option<Usage> {
        let input_tokens = usage["prompt_tokens"].as_u64()?;
        // Gemini and xAI leave reasoning out of the completion's tokens, but not out of the total.
        let rest = sum(usage, &["total_tokens"]).saturating_sub(input_tokens);
        let output_tokens = sum(usage, &["completion_tokens"]).max(rest);
        // DeepSeek has its own name for what was read from the cache.
        let details = &usage["prompt_tokens_details"];
        let read = sum(details, &["cached_tokens"]).max(sum(usage, &["prompt_cache_hit_tokens"]));
        let written = sum(details, &["cache_write_tokens"]);
        Some(Usage::new(input_tokens, output_tokens).with_cache(read, written))
    }

    fn fetched_reply<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.split_once("/chat/completions/").map(|(_, id)| id).filter(|id| !id.is_empty())
    }

    fn error(&self, Trouble { status, message, .. }: Trouble<'_>) -> ErrorReply {
        let (kind, code) = match status {
            400 => ("invalid_request_error", "context_length_exceeded"),
            429 => ("requests", "rate_limit_exceeded"),
            502 => ("server_error", "bad_gateway"),
            503 => ("server_error", "service_unavailable"),
            504 => ("server_error", "timeout"),
            529 => ("server_error", "overloaded"),
            _ => ("server_error", "internal_error"),
        };
        let error = json!({"message": message, "type": kind, "param": null, "code": code});
        ErrorReply { status, body: json!({"error": error}), header: None }
    }

    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        sse::event(None, &self.error(trouble).body.to_string())
    }

    fn absorb(&self, reply: &mut Value, chunk: Value) -> bool {
        overlay(reply, &chunk, &["choices", "obfuscation"]);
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
        false
    }

    /// Some servers send no `[DONE]` after the reason why the model stopped.
    fn is_whole(&self, reply: &Value) -> bool {
        reply["choices"][0]["finish_reason"].is_string()
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        let mut base = json!({});
        overlay(&mut base, reply, &["choices", "usage"]);
        let mut chunks = Vec::new();
        for (index, choice) in reply["choices"].as_array()?.iter().enumerate() {
            let chunk = |delta: Value, finish_reason: &Value| {
                let part = json!({"index": index, "delta": delta, "finish_reason": finish_reason});
                with(&base, [("choices", json!([part]))])
            };
            chunks.extend(
                deltas(&choice["message"]).into_iter().map(|delta| chunk(delta, &Value::Null)),
            );
            chunks.push(chunk(json!({}), &choice["finish_reason"]));
        }
        if let Some(usage) = reply.get("usage") {
            chunks.push(with(&base, [("choices", json!([])), ("usage", usage.clone())]));
        }
        let data = chunks.iter().map(Value::to_string).chain(["[DONE]".to_owned()]);
        Some(data.map(|data| sse::event(None, &data)).collect())
    }

    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        let choice = reply.get_mut("choices")?.get_mut(0)?;
        let (said, own) = (&choice["message"], &choice["message"]["tool_calls"][0]);
        let id = call_id::choose(own["id"].as_str(), &call.id, USUAL_ID, nonce);
        let function = json!({"name": call.name, "arguments": call.arguments});
        let mut entry = json!({"id": id, "type": "function", "function": function});
        let signatures = [&own[SIGNATURE], &call.extra, &said[SIGNATURE]];
        if let Some(signature) = signatures.into_iter().find(|it| !it.is_null()) {
            entry[SIGNATURE] = signature.clone();
        }
        let mut message = json!({"role": "assistant", "content": null, "tool_calls": [entry]});
        // Reasoning stays, because some providers want it back together with the call.
        overlay(&mut message, said, &["content", "tool_calls", "refusal", "annotations", "audio"]);
        *member(choice, "message") = message;
        *member(choice, "finish_reason") = json!("tool_calls");
        Some(())
    }

    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        for choice in reply.get_mut("choices")?.as_array_mut()? {
            let message = member(choice, "message");
            let has_text = message["content"].as_str().is_some_and(|text| !text.is_empty());
            halve(message, "/content");
            let calls = message.as_object_mut()?.shift_remove("tool_calls").unwrap_or_default();
            let reason = match stop {
                Stop::Length => {
                    // Cut the text if there is any, and otherwise the first call's arguments.
                    if let Some(mut call) = calls.get(0).filter(|_| !has_text).cloned() {
                        halve(&mut call, "/function/arguments");
                        message["tool_calls"] = json!([call]);
                    }
                    "length"
                }
                Stop::Refusal => {
                    *message =
                        json!({"role": "assistant", "content": null, "refusal": Stop::REFUSAL});
                    "stop"
                }
                Stop::Filter => "content_filter",
            };
            *member(choice, "finish_reason") = json!(reason);
        }
        Some(())
    }
}

/// Reads an entry of `tool_calls`. Returns the call, the name of the member that holds it, and the
/// name of the member that holds its arguments.
fn call_in(entry: &Value) -> Option<(ToolCall, &'static str, &'static str)> {
    [("function", "arguments"), ("custom", "input")].into_iter().find_map(|(kind, arguments)| {
        let holder = entry.get(kind).filter(|holder| holder.is_object())?;
        Some((ToolCall::new(&entry["id"], &holder["name"], &holder[arguments]), kind, arguments))
    })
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
