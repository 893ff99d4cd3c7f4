//! OpenAI's Responses.

mod events;
mod items;

use items::{call_in, details, has_failed, kind, output, text_member, written};
use serde::Deserialize;
use serde_json::{Value, json};

use super::chat::Chat;
use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::object::Object;
use super::tree::{halve, list, sum};
use super::turn::{Item, Part, Speaker, ToolCall, ToolResult, said};
use super::{call_id, sse};
use crate::fault::json;
use crate::model::{Text, Usage};

const USUAL_ID: &str = "call_xxxxxxxxxxxxxxxxxxxxxxxx";

pub struct Responses;

#[derive(Deserialize)]
struct Tool {
    name: Option<Text>,
    /// The tools inside this entry, if it is a namespace.
    tools: Option<Vec<Tool>>,
}

impl Dialect for Responses {
    fn name(&self) -> &'static str {
        "responses"
    }

    fn serves(&self, path: &str, _body: &Object<'_>) -> bool {
        path.ends_with("/responses")
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        Prompt {
            history: body.raw("input").or_else(|| body.raw("messages")),
            system: body.get("instructions").map(|system| said(&system).into_owned()),
            follows: body.get("previous_response_id"),
            conversation: body.get("conversation"),
        }
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        let mut names = Vec::new();
        for tool in body.get::<Vec<Tool>>("tools").unwrap_or_default() {
            match tool.tools {
                Some(inner) => names.extend(inner.into_iter().filter_map(|tool| tool.name)),
                None => names.extend(tool.name),
            }
        }
        names
    }

    fn item(&self, entry: &Value) -> Item {
        let (mut item, kind) = (Item::by(&entry["role"]), kind(entry));
        if kind.ends_with("_call") || kind == "reasoning" {
            item.speaker = Speaker::Model;
            item.calls.extend(call_in(entry));
        } else if kind.ends_with("_output") || entry.get("call_id").is_some() {
            let id = entry.get("call_id").unwrap_or(&entry["id"]);
            item.add_result(ToolResult::new(id, output(&entry["output"]), has_failed(entry)));
        } else {
            item.text = said(entry).into_owned();
        }
        item
    }

    fn with_result(&self, item: &str, _: usize, content: &str, failed: bool) -> Option<String> {
        let (entry, text): (Value, _) = (serde_json::from_str(item).ok()?, json::quoted(content));
        match kind(&entry) {
            // This output must be a screenshot, so it cannot be replaced by text.
            "computer_call_output" => None,
            "shell_call_output" => {
                let (stdout, stderr) = if failed { ("", content) } else { (content, "") };
                let outcome = json!({"type": "exit", "exit_code": u8::from(failed)});
                let output = json!([{"stdout": stdout, "stderr": stderr, "outcome": outcome}]);
                json::set(item, "output", &output.to_string())
            }
            "apply_patch_call_output" if failed => {
                json::set(&json::set(item, "output", &text)?, "status", r#""failed""#)
            }
            _ => json::set(item, "output", &text),
        }
    }

    fn wrote(&self, reply: &Value) -> bool {
        reply["output"].is_array()
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        for (index, entry) in list(&reply["output"]).iter().enumerate() {
            Part::texts(&entry["content"], &format!("output.{index}.content"), parts);
            if let Some(call) = call_in(entry) {
                let arguments = text_member(entry).or(details(entry).map(|(name, _)| name).next());
                parts.push(Part::call(call, &format!("output.{index}"), arguments.unwrap_or("")));
            }
        }
    }

    /// Requires `input_tokens_details`, because Anthropic uses the same names for the other counts.
    fn usage(&self, usage: &Value) -> Option<Usage> {
        let details = usage.get("input_tokens_details")?;
        let total = Usage::new(usage["input_tokens"].as_u64()?, sum(usage, &["output_tokens"]));
        Some(
            total.with_cache(
                sum(details, &["cached_tokens"]),
                sum(details, &["cache_write_tokens"]),
            ),
        )
    }

    fn response_id<'a>(&self, reply: &'a Value) -> Option<&'a str> {
        reply["id"].as_str()
    }

    fn fetched_reply<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (_, rest) = path.split_once("/responses/")?;
        rest.split('/').next().filter(|id| id.starts_with("resp"))
    }

    fn unfinished_in_background<'a>(&self, reply: &'a Value) -> Option<&'a str> {
        let is_unfinished = matches!(reply["status"].as_str(), Some("queued" | "in_progress"));
        let goes_on = reply["status"] == "queued" || reply["background"] == true;
        reply["id"].as_str().filter(|_| is_unfinished && goes_on)
    }

    /// The provider must be sent each call that a fault invented, and a result for each real call
    /// that a fault hid from the agent.
    fn amendment(&self, real: &[u8], told: &[u8]) -> Option<(String, Vec<Value>)> {
        let calls = |reply| {
            let mut output: Vec<Value> = Object::read(reply).get("output").unwrap_or_default();
            output.retain(|entry| call_in(entry).is_some());
            output
        };
        let (real_calls, told_calls, told) = (calls(real), calls(told), Object::read(told));
        let lacks =
            |calls: &[Value], call: &Value| calls.iter().all(|it| it["call_id"] != call["call_id"]);
        let made_up = told_calls.iter().filter(|call| lacks(&real_calls, call)).cloned();
        let hidden = real_calls
            .iter()
            .filter(|call| lacks(&told_calls, call) && text_member(call).is_some());
        let result = |call: &Value| {
            let kind = format!("{}_output", kind(call));
            json!({"type": kind, "call_id": call["call_id"], "output": "The call was not made."})
        };
        let items: Vec<_> = hidden.map(result).chain(made_up).collect();
        let conversation = told.get::<Object<'_>>("conversation").and_then(|it| it.get("id"));
        Some((conversation.or_else(|| told.get("id"))?, items)).filter(|it| !it.1.is_empty())
    }

    fn amend(&self, request: &str, mut items: Vec<Value>) -> Option<String> {
        let input = Object::read(request.as_bytes()).raw("input")?.get();
        let given: Value = serde_json::from_str(input).ok()?;
        // Add an invented call only if the request has its result. Add no item that it has already.
        items.retain(|item| {
            let mut related =
                list(&given).iter().filter(|it| it["call_id"] == item["call_id"]).peekable();
            related.peek().is_some() == call_in(item).is_some()
                && related.all(|it| it["type"] != item["type"])
        });
        let mut all: Vec<_> =
            items.first().map(|_| items.iter().map(Value::to_string).collect())?;
        match input.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inside) => all.extend(Some(inside.to_owned()).filter(|it| !it.trim().is_empty())),
            None => all.push(format!(r#"{{"role":"user","content":{input}}}"#)),
        }
        Some(json::splice(request, json::span_in(request, input), &format!("[{}]", all.join(","))))
    }

    fn error(&self, trouble: Trouble<'_>) -> ErrorReply {
        Chat.error(trouble)
    }

    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        sse::named(&json!({"type": "error", "error": self.error(trouble).body["error"]}))
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> bool {
        events::absorb(reply, event)
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        events::stream(reply)
    }

    /// The provider stores its real reply and checks the next request against it: each stored call
    /// needs a result, each item id must exist, and a reasoning item needs the item that followed
    /// it. So `call` takes over the ids of a real call if there is one, and otherwise has no item
    /// id.
    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        let (output, mut new) = (reply.get_mut("output")?.as_array_mut()?, written(call));
        if let Some(own) = output.iter_mut().find(|entry| entry["type"] == new["type"]) {
            for name in ["id", "call_id"] {
                if let Some(id) = own.get(name) {
                    new[name] = id.clone();
                }
            }
            *own = new;
            return Some(());
        }
        if !output.iter().any(|entry| call_in(entry).is_some()) {
            output.clear();
        }
        new["call_id"] = json!(call_id::choose(None, &call.id, USUAL_ID, nonce));
        output.push(new);
        Some(())
    }

    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        let output = reply.get_mut("output")?.as_array_mut()?;
        let first = output.iter().position(|it| kind(it) == "message" || call_in(it).is_some());
        output.truncate(first.map_or(output.len(), |first| first + 1));
        let refusal = json!([{"type": "refusal", "refusal": Stop::REFUSAL}]);
        match (first.and_then(|first| output.get_mut(first)), stop) {
            (Some(entry), Stop::Refusal) if kind(entry) == "message" => entry["content"] = refusal,
            (_, Stop::Refusal) => {
                *output = vec![
                    json!({"type": "message", "role": "assistant", "status": "completed", "content": refusal}),
                ];
            }
            (Some(entry), _) if kind(entry) == "message" || text_member(entry).is_some() => {
                let at = text_member(entry).unwrap_or("content/0/text");
                halve(entry, &format!("/{at}"));
                entry["status"] = json!("incomplete");
            }
            // A built-in tool's call cannot be cut in half, and reasoning cannot be the last item.
            _ => output.clear(),
        }
        if stop != Stop::Refusal {
            let reason = if stop == Stop::Length { "max_output_tokens" } else { "content_filter" };
            reply["status"] = json!("incomplete");
            reply["incomplete_details"] = json!({"reason": reason});
        }
        Some(())
    }
}
