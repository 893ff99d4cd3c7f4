//! Anthropic's messages, from Anthropic itself or from Vertex AI.

use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::object::Object;
use super::tree::{
    append, as_text, cut_blocks, element, fragments, list, member, members, one_or_more, overlay,
    sum, with,
};
use super::turn::{Item, Part, ToolCall, ToolResult, said};
use super::{call_id, sse};
use crate::fault::json;
use crate::model::{Text, Usage};

const USUAL_ID: &str = "toolu_xxxxxxxxxxxxxxxxxxxxxxxx";

pub struct Anthropic;

#[derive(Deserialize)]
struct Tool {
    name: Option<Text>,
}

impl Dialect for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic"
    }

    fn serves(&self, path: &str, _body: &Object<'_>) -> bool {
        path.ends_with("/messages") || model_on_vertex(path).is_some()
    }

    fn asked_model(&self, path: &str, body: &Object<'_>) -> Option<String> {
        model_on_vertex(path).map(str::to_owned).or_else(|| body.get("model"))
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        let system = body.get("system").map(|system| said(&system).into_owned());
        Prompt { history: body.raw("messages"), system, ..Prompt::default() }
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        let tools: Vec<Tool> = body.get("tools").unwrap_or_default();
        tools.into_iter().filter_map(|tool| tool.name).collect()
    }

    fn item(&self, message: &Value) -> Item {
        let mut item = Item::by(&message["role"]);
        for block in one_or_more(&message["content"]) {
            match block["type"].as_str() {
                Some("tool_use") => item.calls.push(call_in(block)),
                Some("tool_result") => {
                    let (content, failed) = (said(&block["content"]), block["is_error"] == true);
                    item.add_result(ToolResult::new(&block["tool_use_id"], content, failed));
                }
                _ if is_thinking(block) => {}
                _ => item.add_text(&said(block)),
            }
        }
        item
    }

    fn with_result(&self, item: &str, index: usize, content: &str, failed: bool) -> Option<String> {
        let message: Value = serde_json::from_str(item).ok()?;
        let blocks = list(&message["content"]).iter().enumerate();
        let (at, _) = blocks.filter(|(_, block)| block["type"] == "tool_result").nth(index)?;
        let item = json::set(item, &format!("content.{at}.content"), &json::quoted(content))?;
        if failed {
            json::set(&item, &format!("content.{at}.is_error"), "true")
        } else {
            Some(item)
        }
    }

    fn wrote(&self, reply: &Value) -> bool {
        reply["content"].is_array()
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        for (index, block) in list(&reply["content"]).iter().enumerate() {
            if block["type"] == "tool_use" {
                parts.push(Part::call(call_in(block), &format!("content.{index}"), "input"));
            }
            parts.extend(Part::text(block, "content", index));
        }
    }

    /// Anthropic's `input_tokens` excludes cache reads and writes, so they are added here.
    fn usage(&self, usage: &Value) -> Option<Usage> {
        let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        usage.get("input_tokens").or(usage.get("output_tokens"))?;
        let total = Usage::new(sum(usage, &inputs), sum(usage, &["output_tokens"]));
        Some(total.with_cache(sum(usage, &inputs[1..2]), sum(usage, &inputs[2..])))
    }

    fn error(&self, Trouble { status, message, .. }: Trouble<'_>) -> ErrorReply {
        let kind = match status {
            400 => "invalid_request_error",
            429 => "rate_limit_error",
            504 => "timeout_error",
            529 => "overloaded_error",
            _ => "api_error",
        };
        // Frameworks recognize a context overflow by this wording.
        let lead = if status == 400 { "prompt is too long: " } else { "" };
        let error = json!({"type": kind, "message": format!("{lead}{message}")});
        let body = json!({"type": "error", "error": error, "request_id": "req_faultdeck"});
        ErrorReply { status, body, header: None }
    }

    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        sse::named(&self.error(trouble).body)
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> bool {
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => overlay(reply, &event["message"], &[]),
            "message_delta" => {
                overlay(reply, &event["delta"], &[]);
                // These counts are running totals, so they replace the earlier ones.
                overlay(member(reply, "usage"), &event["usage"], &[]);
            }
            "message_stop" => return true,
            kind => {
                let block = event["index"]
                    .as_u64()
                    .and_then(|index| element(member(reply, "content"), index));
                if let Some(block) = block {
                    absorb_block(block, kind, &event);
                }
            }
        }
        false
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        Some(events(reply)?.iter().map(sse::named).collect())
    }

    /// Thinking blocks are kept, because the API requires them to be sent back with the call.
    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        let blocks = reply.get_mut("content")?.as_array_mut()?;
        let own = blocks.iter().find(|block| block["type"] == "tool_use");
        let id = call_id::choose(own.and_then(|it| it["id"].as_str()), &call.id, USUAL_ID, nonce);
        blocks.retain(is_thinking);
        let input = call.arguments_object();
        blocks.push(json!({"type": "tool_use", "id": id, "name": call.name, "input": input}));
        *member(reply, "stop_reason") = json!("tool_use");
        Some(())
    }

    /// A content filter also has the stop reason `refusal`, but keeps the text written so far.
    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        let blocks = reply.get_mut("content")?.as_array_mut()?;
        if stop == Stop::Refusal {
            blocks.clear();
        } else {
            cut_blocks(blocks, is_thinking);
        }
        reply["stop_reason"] = json!(if stop == Stop::Length { "max_tokens" } else { "refusal" });
        reply["stop_sequence"] = Value::Null;
        Some(())
    }
}

/// The model named in a Vertex AI path. `count-tokens` appears in that position but is no model.
fn model_on_vertex(path: &str) -> Option<&str> {
    let path = path.strip_suffix(":rawPredict").or(path.strip_suffix(":streamRawPredict"))?;
    let (_, model) = path.rsplit_once("/publishers/anthropic/models/")?;
    (model != "count-tokens").then_some(model)
}

fn call_in(block: &Value) -> ToolCall {
    ToolCall::new(&block["id"], &block["name"], &block["input"])
}

fn is_thinking(block: &Value) -> bool {
    block["type"].as_str().is_some_and(|kind| kind.ends_with("thinking"))
}

fn absorb_block(block: &mut Value, kind: &str, event: &Value) {
    if kind == "content_block_start" {
        *block = event["content_block"].clone();
    }
    for (name, value) in members(&event["delta"]) {
        match name {
            "type" => {}
            "partial_json" if value == "" => {}
            // The input is kept as text, because parsing could round a large integer.
            "partial_json" => append(member(block, "input"), value),
            "citation" => append(member(block, "citations"), &json!([value])),
            _ => append(member(block, name), value),
        }
    }
}

/// The data of the events in which `reply` would have been streamed.
pub fn events(reply: &Value) -> Option<Vec<Value>> {
    reply["content"].as_array()?;
    let usage = with(&reply["usage"], [("output_tokens", json!(1))]);
    let message = with(
        reply,
        [
            ("content", json!([])),
            ("stop_reason", Value::Null),
            ("stop_sequence", Value::Null),
            ("usage", usage),
        ],
    );
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, block) in list(&reply["content"]).iter().enumerate() {
        let (mut start, mut deltas) = (block.clone(), Vec::new());
        for name in ["text", "thinking"] {
            if let Some(text) = block[name].as_str() {
                start[name] = json!("");
                let delta = |text| json!({"type": format!("{name}_delta"), name: text});
                deltas.extend(fragments(text).into_iter().map(delta));
            }
        }
        if let Some(signature) = block.get("signature") {
            start["signature"] = json!("");
            deltas.push(json!({"type": "signature_delta", "signature": signature}));
        }
        if let Some(input) = block.get("input") {
            start["input"] = json!({});
            let delta = |text| json!({"type": "input_json_delta", "partial_json": text});
            deltas.extend(fragments(&as_text(input)).into_iter().map(delta));
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        let event = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.extend(deltas.into_iter().map(event));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta =
        json!({"stop_reason": reply["stop_reason"], "stop_sequence": reply["stop_sequence"]});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": reply["usage"]}));
    events.push(json!({"type": "message_stop"}));
    Some(events)
}
