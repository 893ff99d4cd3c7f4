//! Anthropic's messages.

use serde_json::{Value, json};

use super::stream::{append, element, fragments, member, members, named, overlay, with};
use super::{ToolCall, as_text, list};

/// Thinking stays, because the API wants it back together with the call.
pub fn put_call(reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
    let blocks = reply.get_mut("content")?.as_array_mut()?;
    blocks.retain(|block| block["type"].as_str().is_some_and(|kind| kind.ends_with("thinking")));
    let input = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
    let id = format!("toolu_{nonce:016x}");
    blocks.push(json!({"type": "tool_use", "id": id, "name": call.name, "input": input}));
    *member(reply, "stop_reason") = json!("tool_use");
    Some(())
}

/// Whether `event` is the last.
pub fn absorb(reply: &mut Value, event: &Value) -> bool {
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => overlay(reply, &event["message"], &[]),
        "message_delta" => {
            overlay(reply, &event["delta"], &[]);
            // These counts are totals.
            overlay(member(reply, "usage"), &event["usage"], &[]);
        }
        "message_stop" => return true,
        kind => {
            let block =
                event["index"].as_u64().and_then(|index| element(member(reply, "content"), index));
            if let Some(block) = block {
                absorb_block(block, kind, event);
            }
        }
    }
    false
}

fn absorb_block(block: &mut Value, kind: &str, event: &Value) {
    if kind == "content_block_start" {
        *block = event["content_block"].clone();
    }
    for (name, value) in members(&event["delta"]) {
        match name {
            "type" => {}
            "partial_json" if value == "" => {}
            // It stays text, so that no large integer in it is rounded.
            "partial_json" => append(member(block, "input"), value),
            "citation" => append(member(block, "citations"), &json!([value])),
            _ => append(member(block, name), value),
        }
    }
}

pub fn stream(reply: &Value) -> Option<Vec<Vec<u8>>> {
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
    Some(events.iter().map(named).collect())
}
