//! Amazon Bedrock's Converse.

use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::framing::Framing;
use super::object::Object;
use super::tree::{
    append, as_text, cut_blocks, element, fragments, list, member, members, overlay, sum,
};
use super::turn::{Item, Part, ToolCall, ToolResult, said};
use super::{aws_frames, call_id};
use crate::fault::json;
use crate::model::{Text, Usage};

const USUAL_ID: &str = "tooluse_xxxxxxxxxxxxxxxxxxxxxx";
const BLOCKS: &str = "/output/message/content";
/// The families of models that take a `status` in a tool's result. Others reject the request.
const TAKE_STATUS: [&str; 2] = ["anthropic.", "amazon.nova"];

pub struct Converse {
    takes_status: bool,
}

impl Converse {
    pub const WITH_STATUS: Self = Self { takes_status: true };
    pub const OTHER: Self = Self { takes_status: false };
}

/// A `toolConfig`, an entry of its `tools`, or the `toolSpec` in that.
#[derive(Deserialize)]
struct Tool {
    tools: Option<Vec<Tool>>,
    #[serde(rename = "toolSpec")]
    spec: Option<Box<Tool>>,
    name: Option<Text>,
}

/// The model's id in a path that ends in one of these `methods`. An ARN loses all but its last
/// part, because the rest names the account.
pub fn model_in(path: &str, methods: [&str; 2]) -> Option<String> {
    let path = methods.into_iter().find_map(|method| path.strip_suffix(method))?;
    let (_, id) = path.split_once("/model/")?;
    let id = id.replace("%3A", ":").replace("%3a", ":").replace("%2F", "/").replace("%2f", "/");
    id.rsplit('/').next().map(str::to_owned)
}

impl Dialect for Converse {
    fn name(&self) -> &'static str {
        if self.takes_status { "converse with status" } else { "converse" }
    }

    fn serves(&self, path: &str, body: &Object<'_>) -> bool {
        let takes_status = |model: String| TAKE_STATUS.iter().any(|it| model.contains(it));
        self.asked_model(path, body).map(takes_status) == Some(self.takes_status)
    }

    fn asked_model(&self, path: &str, _body: &Object<'_>) -> Option<String> {
        model_in(path, ["/converse", "/converse-stream"])
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        let system = body.get::<Value>("system").map(|it| self.item(&json!({"content": it})).text);
        Prompt { history: body.raw("messages"), system, ..Prompt::default() }
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        let tools = body.get::<Tool>("toolConfig").and_then(|config| config.tools);
        tools.into_iter().flatten().filter_map(|tool| tool.spec?.name).collect()
    }

    fn item(&self, message: &Value) -> Item {
        let mut item = Item::by(&message["role"]);
        for block in list(&message["content"]) {
            if let Some(call) = call_in(block) {
                item.calls.push(call);
            } else if let Some(result) = block.get("toolResult") {
                let words = |it: &Value| it.get("json").map_or_else(|| said(it).into(), as_text);
                let content: Vec<_> = list(&result["content"]).iter().map(words).collect();
                let failed = result["status"] == "error";
                item.add_result(ToolResult::new(&result["toolUseId"], content.join("\n"), failed));
            } else if !is_reasoning(block) && block.get("cachePoint").is_none() {
                item.add_text(&said(block));
            }
        }
        item
    }

    fn with_result(&self, item: &str, index: usize, content: &str, failed: bool) -> Option<String> {
        let message: Value = serde_json::from_str(item).ok()?;
        let blocks = list(&message["content"]).iter().enumerate();
        let (at, result) =
            blocks.filter_map(|(at, it)| Some((at, it.get("toolResult")?))).nth(index)?;
        let is_object = content.starts_with('{') && json::document(content.as_bytes()).is_some();
        let block = if is_object && result["content"][0].get("json").is_some() {
            format!(r#"{{"json":{content}}}"#)
        } else {
            json::text_object(content)
        };
        let path = format!("content.{at}.toolResult");
        let item = match list(&result["content"]) {
            [only] if only["text"].is_string() => {
                json::set(item, &format!("{path}.content.0.text"), &json::quoted(content))
            }
            _ => json::set(item, &format!("{path}.content"), &format!("[{block}]")),
        }?;
        let marks = failed && (self.takes_status || result.get("status").is_some());
        if marks { json::set(&item, &format!("{path}.status"), r#""error""#) } else { Some(item) }
    }

    fn wrote(&self, reply: &Value) -> bool {
        reply["output"]["message"].is_object()
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        for (index, block) in list(&reply["output"]["message"]["content"]).iter().enumerate() {
            let at = format!("output.message.content.{index}");
            if let Some(text) = block["text"].as_str() {
                parts.push(Part::Text { text, path: at + ".text" });
            } else if let Some(call) = call_in(block) {
                parts.push(Part::call(call, &(at + ".toolUse"), "input"));
            }
        }
    }

    /// Bedrock's `inputTokens` excludes cache reads and writes, so they are added here.
    fn usage(&self, usage: &Value) -> Option<Usage> {
        let inputs = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
        usage.get("inputTokens")?;
        let total = Usage::new(sum(usage, &inputs), sum(usage, &["outputTokens"]));
        Some(total.with_cache(sum(usage, &inputs[1..2]), sum(usage, &inputs[2..])))
    }

    fn error(&self, Trouble { status, message, .. }: Trouble<'_>) -> ErrorReply {
        let (status, name) = match status {
            400 => (400, "ValidationException"),
            429 => (429, "ThrottlingException"),
            502 => (502, "ServiceUnavailableException"),
            503 | 529 => (503, "ServiceUnavailableException"),
            504 => (408, "ModelTimeoutException"),
            _ => (500, "InternalServerException"),
        };
        // Frameworks recognize a context overflow by this wording.
        let lead = if status == 400 { "Input is too long for requested model. " } else { "" };
        let body = json!({"message": format!("{lead}{message}")});
        ErrorReply { status, body, header: Some(("x-amzn-errortype", name)) }
    }

    fn other_framing(&self, content_type: &str) -> Option<Framing> {
        content_type.contains(aws_frames::CONTENT_TYPE).then_some(Framing::Aws)
    }

    /// In a stream, the name of an exception begins in lower case.
    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        let ErrorReply { body, header, .. } = self.error(trouble);
        let (first, rest) =
            header.and_then(|(_, name)| name.split_at_checked(1)).unwrap_or_default();
        aws_frames::exception(&(first.to_lowercase() + rest), &body)
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> bool {
        let Some((kind, event)) = members(&event).next() else { return false };
        let message = member(member(reply, "output"), "message");
        match (kind, event["contentBlockIndex"].as_u64()) {
            ("messageStart", _) => *message = json!({"role": event["role"], "content": []}),
            (_, Some(index)) => {
                if let Some(block) = element(member(message, "content"), index) {
                    absorb_block(block, event);
                }
            }
            // `p` is padding.
            _ => overlay(reply, event, &["p", "output"]),
        }
        self.is_whole(reply) && reply.get("usage").is_some()
    }

    fn is_whole(&self, reply: &Value) -> bool {
        reply["stopReason"].is_string()
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        let mut events = vec![aws_frames::event("messageStart", &json!({"role": "assistant"}))];
        for (index, block) in reply.pointer(BLOCKS)?.as_array()?.iter().enumerate() {
            let event = |kind, mut payload: Value| {
                payload["contentBlockIndex"] = json!(index);
                aws_frames::event(kind, &payload)
            };
            if let Some(call) = block.get("toolUse") {
                let mut start = json!({});
                overlay(&mut start, call, &["input"]);
                events.push(event("contentBlockStart", json!({"start": {"toolUse": start}})));
            }
            events.extend(
                deltas(block).iter().map(|it| event("contentBlockDelta", json!({"delta": it}))),
            );
            events.push(event("contentBlockStop", json!({})));
        }
        let (mut stop, mut metadata) = (json!({}), json!({}));
        for (name, value) in members(reply).filter(|(name, _)| *name != "output") {
            let is_of_stop = matches!(name, "stopReason" | "additionalModelResponseFields");
            (if is_of_stop { &mut stop } else { &mut metadata })[name] = value.clone();
        }
        events.extend([
            aws_frames::event("messageStop", &stop),
            aws_frames::event("metadata", &metadata),
        ]);
        Some(events)
    }

    /// Reasoning blocks are kept, because the API requires them to be sent back with the call.
    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        let blocks = reply.pointer_mut(BLOCKS)?.as_array_mut()?;
        let own = blocks.iter().find_map(|block| block["toolUse"]["toolUseId"].as_str());
        let id = call_id::choose(own, &call.id, USUAL_ID, nonce);
        blocks.retain(is_reasoning);
        let input = call.arguments_object();
        blocks.push(json!({"toolUse": {"toolUseId": id, "name": call.name, "input": input}}));
        *member(reply, "stopReason") = json!("tool_use");
        Some(())
    }

    /// A refusal is a guardrail's message in place of the answer.
    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        let blocks = reply.pointer_mut(BLOCKS)?.as_array_mut()?;
        cut_blocks(blocks, is_reasoning);
        let reason = match stop {
            Stop::Length => "max_tokens",
            Stop::Filter => "content_filtered",
            Stop::Refusal => {
                *blocks = vec![json!({"text": Stop::REFUSAL})];
                "guardrail_intervened"
            }
        };
        *member(reply, "stopReason") = json!(reason);
        Some(())
    }
}

fn is_reasoning(block: &Value) -> bool {
    block.get("reasoningContent").is_some()
}

fn call_in(block: &Value) -> Option<ToolCall> {
    let call = block.get("toolUse")?;
    // A stream has no fragment of the input when there are no arguments.
    Some(ToolCall::new(&call["toolUseId"], &call["name"], call.get("input").unwrap_or(&json!({}))))
}

fn absorb_block(block: &mut Value, event: &Value) {
    overlay(block, &event["start"], &[]);
    for (kind, delta) in members(&event["delta"]) {
        if !delta.is_object() {
            append(member(block, kind), delta);
        }
        // A call's input is kept as text, because parsing could round a large integer.
        for (name, fragment) in members(delta).filter(|(_, fragment)| *fragment != "") {
            let mut holder = member(block, kind);
            if kind == "reasoningContent" && name != "redactedContent" {
                holder = member(holder, "reasoningText");
            }
            append(member(holder, name), fragment);
        }
    }
}

fn deltas(block: &Value) -> Vec<Value> {
    let mut deltas = Vec::new();
    for (kind, content) in members(block) {
        match (kind, content.get("reasoningText")) {
            ("text", _) => {
                deltas
                    .extend(fragments(&as_text(content)).iter().map(|text| json!({"text": text})));
            }
            ("toolUse", _) => {
                let input = fragments(&content.get("input").map(as_text).unwrap_or_default());
                deltas.extend(input.iter().map(|text| json!({"toolUse": {"input": text}})));
            }
            (_, Some(reasoning)) => {
                deltas.extend(members(reasoning).map(|(name, it)| json!({kind: {name: it}})));
            }
            _ => deltas.push(json!({kind: content})),
        }
    }
    deltas
}
