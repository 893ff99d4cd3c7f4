//! The events in which a response is streamed.

use serde_json::{Value, json};

use super::items::kind;
use crate::fault::api::sse;
use crate::fault::api::tree::{append, as_text, element, fragments, list, member, overlay, with};

/// Merges `event` into `reply`, and returns whether it was the last. The last event repeats the
/// whole reply, though some servers leave out the output.
pub fn absorb(reply: &mut Value, mut event: Value) -> bool {
    match event["type"].as_str() {
        Some("response.created") => {
            overlay(reply, &event["response"], &["output", "usage"]);
            false
        }
        Some("response.output_text.delta" | "response.function_call_arguments.delta") => {
            absorb_fragment(reply, &event);
            false
        }
        Some("response.output_item.done") => {
            // llama.cpp sends no `output_index`.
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

/// Keeps the text of an unfinished item, so that a stream that breaks shows how much had come.
fn absorb_fragment(reply: &mut Value, event: &Value) -> Option<()> {
    let item = element(member(reply, "output"), event["output_index"].as_u64()?)?;
    if item.get("type").is_none() {
        append(member(item, "content"), &event["delta"]);
    }
    Some(())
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
        sse::named(&event)
    };
    Some(events.into_iter().enumerate().map(numbered).collect())
}

fn message_events(item: &Value) -> Vec<Value> {
    let mut events = Vec::new();
    for (index, part) in list(&item["content"]).iter().enumerate() {
        let name = if kind(part) == "refusal" { "refusal" } else { "text" };
        let text = part[name].as_str();
        let start = text.map_or_else(|| part.clone(), |_| with(part, [(name, json!(""))]));
        events.push(
            json!({"type": "response.content_part.added", "content_index": index, "part": start}),
        );
        if let Some(text) = text {
            let event = |step: &str, name: &str, text: &str| {
                let kind = format!("response.{}.{step}", kind(part));
                json!({"type": kind, "content_index": index, name: text, "logprobs": []})
            };
            events.extend(fragments(text).iter().map(|text| event("delta", "delta", text)));
            events.push(event("done", name, text));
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
