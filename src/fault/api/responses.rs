//! OpenAI's Responses.

use serde_json::{Value, json};

use super::stream::{element, fragments, member, named, overlay, with};
use super::{ToolCall, as_text, list};

pub fn put_call(reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
    *reply.get_mut("output")? = json!([{
        "type": "function_call",
        "id": format!("fc_{nonce:016x}"),
        "call_id": format!("call_{nonce:016x}"),
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    }]);
    Some(())
}

/// Whether `event` is the last. That one repeats the whole reply, on most servers with its output.
pub fn absorb(reply: &mut Value, mut event: Value) -> bool {
    match event["type"].as_str() {
        Some("response.output_item.done") => {
            // llama.cpp numbers none.
            let next = list(&reply["output"]).len() as u64;
            let index = event["output_index"].as_u64().unwrap_or(next);
            if let Some(item) = element(member(reply, "output"), index) {
                *item = event["item"].take();
            }
            false
        }
        Some("response.completed" | "response.incomplete" | "response.failed") => {
            let response = &event["response"];
            let has_more = list(&response["output"]).len() < list(&reply["output"]).len();
            overlay(reply, response, if has_more { &["output"] } else { &[] });
            true
        }
        _ => false,
    }
}

pub fn stream(reply: &Value) -> Option<Vec<Vec<u8>>> {
    let begun = with(
        reply,
        [("status", json!("in_progress")), ("output", json!([])), ("usage", Value::Null)],
    );
    let mut events = vec![
        json!({"type": "response.created", "response": begun}),
        json!({"type": "response.in_progress", "response": begun}),
    ];
    for (index, item) in reply["output"].as_array()?.iter().enumerate() {
        let (start, inner) = match item["type"].as_str() {
            Some("message") => (with(item, [("content", json!([]))]), message_events(item)),
            Some("function_call") => (with(item, [("arguments", json!(""))]), call_events(item)),
            _ => (item.clone(), Vec::new()),
        };
        events.push(
            json!({"type": "response.output_item.added", "output_index": index, "item": start}),
        );
        for mut event in inner {
            *member(&mut event, "item_id") = item["id"].clone();
            *member(&mut event, "output_index") = json!(index);
            events.push(event);
        }
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    let ending =
        reply["status"].as_str().filter(|status| matches!(*status, "incomplete" | "failed"));
    events.push(
        json!({"type": format!("response.{}", ending.unwrap_or("completed")), "response": reply}),
    );
    // Several events repeat the whole text, so each is dropped as soon as it is written.
    let numbered = |(number, mut event)| {
        *member(&mut event, "sequence_number") = json!(number);
        named(&event)
    };
    Some(events.into_iter().enumerate().map(numbered).collect())
}

fn message_events(item: &Value) -> Vec<Value> {
    let mut events = Vec::new();
    for (index, part) in list(&item["content"]).iter().enumerate() {
        let text = part["text"].as_str();
        let start = text.map_or_else(|| part.clone(), |_| with(part, [("text", json!(""))]));
        events.push(
            json!({"type": "response.content_part.added", "content_index": index, "part": start}),
        );
        if let Some(text) = text {
            let event = |step: &str, name: &str, text: &str| {
                let kind = format!("response.output_text.{step}");
                json!({"type": kind, "content_index": index, name: text, "logprobs": []})
            };
            events.extend(fragments(text).iter().map(|text| event("delta", "delta", text)));
            events.push(event("done", "text", text));
        }
        events.push(
            json!({"type": "response.content_part.done", "content_index": index, "part": part}),
        );
    }
    events
}

fn call_events(item: &Value) -> Vec<Value> {
    let arguments = as_text(&item["arguments"]);
    let delta = |text| json!({"type": "response.function_call_arguments.delta", "delta": text});
    let done = json!({"type": "response.function_call_arguments.done", "name": item["name"], "arguments": arguments});
    fragments(&arguments).into_iter().map(delta).chain([done]).collect()
}
