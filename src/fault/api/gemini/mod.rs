//! Gemini, with an API key or on Vertex AI.

mod parts;

use parts::{
    CALL, RESULT, SIGNATURE, absorb_part, call_in, get, is_thought, pieces, signature, wrapper,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::framing::Framing;
use super::object::Object;
use super::tree::{as_text, cut_blocks, element, list, member, one_or_more, overlay, sum, with};
use super::turn::{Item, Part, Ranks, ToolCall, ToolResult, said};
use super::{call_id, sse};
use crate::fault::json;
use crate::model::{Text, Usage};

pub struct Gemini {
    method: &'static str,
}

impl Gemini {
    pub const WHOLE: Self = Self { method: ":generateContent" };
    pub const STREAMED: Self = Self { method: ":streamGenerateContent" };
}

#[derive(Deserialize)]
struct Tool {
    name: Option<Text>,
    #[serde(rename = "functionDeclarations", alias = "function_declarations")]
    functions: Option<Vec<Tool>>,
}

impl Dialect for Gemini {
    fn name(&self) -> &'static str {
        self.method
    }

    fn serves(&self, path: &str, _body: &Object<'_>) -> bool {
        path.ends_with(self.method)
    }

    fn asked_model(&self, path: &str, _body: &Object<'_>) -> Option<String> {
        path.strip_suffix(self.method)?.rsplit('/').next().map(str::to_owned)
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        let system = body.get("systemInstruction").or_else(|| body.get("system_instruction"));
        let system = system.map(|content| self.item(&content).text);
        Prompt { history: body.raw("contents"), system, ..Prompt::default() }
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        let tools: Vec<Tool> = body.get("tools").unwrap_or_default();
        tools
            .into_iter()
            .filter_map(|tool| tool.functions)
            .flatten()
            .filter_map(|it| it.name)
            .collect()
    }

    fn item(&self, content: &Value) -> Item {
        let (mut item, parts) = (Item::by(&content["role"]), one_or_more(&content["parts"]));
        for part in parts.iter().filter(|part| !is_thought(part)) {
            if let Some(call) = call_in(part) {
                let extra = json!({"id": get(part, CALL)["id"], "signature": signature(parts)});
                item.calls.push(ToolCall { extra, ..call });
            } else if let result @ Value::Object(_) = get(part, RESULT) {
                let (response, tool) = (&result["response"], result["name"].as_str());
                let content = as_text(wrapper(response).map_or(response, |name| &response[name]));
                let failed = wrapper(response) == Some("error");
                let result = ToolResult::new(&result["id"], content, failed);
                item.add_result(ToolResult { tool: tool.map(str::to_owned), ..result });
            } else {
                item.add_text(&said(part));
            }
        }
        item
    }

    /// Gemini's call ids are optional, and SDKs add or drop them, so they cannot be relied on.
    fn pairs_by_order(&self) -> bool {
        true
    }

    fn with_result(&self, item: &str, index: usize, content: &str, failed: bool) -> Option<String> {
        let whole: Value = serde_json::from_str(item).ok()?;
        let parts = one_or_more(&whole["parts"]).iter().enumerate();
        let (at, part) = parts.filter(|(_, part)| get(part, RESULT).is_object()).nth(index)?;
        let place =
            if whole["parts"].is_array() { format!("parts.{at}") } else { "parts".to_owned() };
        let name = RESULT.into_iter().find(|name| part[name].is_object())?;
        let (path, response) = (format!("{place}.{name}.response"), &part[name]["response"]);
        let (quoted, document) = (json::quoted(content), json::document(content.as_bytes()));
        match wrapper(response) {
            _ if failed => json::set(item, &path, &format!(r#"{{"error":{quoted}}}"#)),
            Some(name) => {
                let value = document.filter(|_| !response[name].is_string()).unwrap_or(&quoted);
                json::set(item, &format!("{path}.{name}"), value)
            }
            None if document.is_some_and(|it| it.starts_with('{')) => {
                json::set(item, &path, content)
            }
            None => json::set(item, &path, &format!(r#"{{"output":{quoted}}}"#)),
        }
    }

    fn wrote(&self, reply: &Value) -> bool {
        reply["candidates"].is_array() || reply["promptFeedback"].is_object()
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        let mut ranks = Ranks::default();
        for (index, candidate) in list(&reply["candidates"]).iter().enumerate() {
            for (number, part) in list(&candidate["content"]["parts"]).iter().enumerate() {
                let at = format!("candidates.{index}.content.parts.{number}");
                let text = part["text"].as_str().filter(|it| !it.is_empty() && !is_thought(part));
                if let Some(text) = text {
                    parts.push(Part::Text { text, path: at + ".text" });
                } else if let Some(call) = call_in(part) {
                    let call = ToolCall { id: ranks.next_id(&call.name), ..call };
                    parts.push(Part::call(call, &(at + ".functionCall"), "args"));
                }
            }
        }
    }

    fn accounting(&self) -> [&'static str; 2] {
        ["modelVersion", "usageMetadata"]
    }

    fn usage(&self, usage: &Value) -> Option<Usage> {
        let input = sum(usage, &["promptTokenCount", "toolUsePromptTokenCount"]);
        let output = sum(usage, &["candidatesTokenCount", "thoughtsTokenCount"]);
        let cached = sum(usage, &["cachedContentTokenCount"]);
        Some(Usage::new(input, output).with_cache(cached, 0)).filter(|usage| usage.total() > 0)
    }

    fn error(&self, Trouble { status, message, retry_after }: Trouble<'_>) -> ErrorReply {
        let (status, name) = match status {
            400 => (400, "INVALID_ARGUMENT"),
            429 => (429, "RESOURCE_EXHAUSTED"),
            502 => (502, "UNAVAILABLE"),
            503 | 529 => (503, "UNAVAILABLE"),
            504 => (504, "DEADLINE_EXCEEDED"),
            _ => (500, "INTERNAL"),
        };
        // Frameworks recognize a context overflow by this wording.
        let overflow = "The input token count exceeds the maximum number of tokens allowed. ";
        let message = [if status == 400 { overflow } else { "" }, message].concat();
        let mut error = json!({"code": status, "message": message, "status": name});
        if let Some(wait) = retry_after {
            let delay = format!("{}s", wait.as_secs_f64().ceil());
            let kind = "type.googleapis.com/google.rpc.RetryInfo";
            error["details"] = json!([{"@type": kind, "retryDelay": delay}]);
        }
        ErrorReply { status, body: json!({"error": error}), header: None }
    }

    /// Without `alt=sse` a stream is one array.
    fn other_framing(&self, content_type: &str) -> Option<Framing> {
        (self.method == Self::STREAMED.method && content_type.contains("json"))
            .then_some(Framing::Array)
    }

    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        sse::event(None, &self.error(trouble).body.to_string())
    }

    /// No event says that it is the last, and the usage in each is the total so far.
    fn absorb(&self, reply: &mut Value, chunk: Value) -> bool {
        overlay(reply, &chunk, &["candidates"]);
        for piece in list(&chunk["candidates"]) {
            let index = piece["index"].as_u64().unwrap_or(0);
            let Some(candidate) = element(member(reply, "candidates"), index) else { continue };
            overlay(candidate, piece, &["content"]);
            let content = member(candidate, "content");
            overlay(content, &piece["content"], &["parts"]);
            for part in list(&piece["content"]["parts"]) {
                absorb_part(member(content, "parts"), part);
            }
        }
        false
    }

    fn is_whole(&self, reply: &Value) -> bool {
        reply["candidates"][0]["finishReason"].is_string()
            || reply["promptFeedback"]["blockReason"].is_string()
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        let (mut base, mut last, mut chunks) = (json!({}), reply.clone(), Vec::new());
        overlay(&mut base, reply, &["candidates", "usageMetadata"]);
        for (index, candidate) in list(&reply["candidates"]).iter().enumerate() {
            let content = |part| json!({"role": "model", "parts": [part]});
            let mut pieces: Vec<_> =
                list(&candidate["content"]["parts"]).iter().flat_map(pieces).collect();
            // The last piece comes together with the reason for stopping, as it does from Gemini.
            if let Some(part) = pieces.pop() {
                last["candidates"][index]["content"] = content(part);
            }
            let piece = |part| json!([{"content": content(part), "index": index}]);
            chunks
                .extend(pieces.into_iter().map(|part| with(&base, [("candidates", piece(part))])));
        }
        Some(
            chunks
                .iter()
                .chain([&last])
                .map(|chunk| sse::event(None, &chunk.to_string()))
                .collect(),
        )
    }

    /// Keeps a signature, because Gemini rejects a turn whose first call lacks one that it issued.
    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        let candidate = reply.get_mut("candidates")?.get_mut(0)?;
        let parts = list(&candidate["content"]["parts"]);
        let own = parts.iter().find(|part| call_in(part).is_some()).unwrap_or(&Value::Null);
        let mut part =
            json!({"functionCall": {"name": call.name, "args": call.arguments_object()}});
        let new_id = || call.extra["id"].as_str().map(|earlier| call_id::like(earlier, nonce));
        if let Some(id) = get(own, CALL)["id"].as_str().map(str::to_owned).or_else(new_id) {
            part["functionCall"]["id"] = json!(id);
        }
        let signatures = [get(own, SIGNATURE), &call.extra["signature"], signature(parts)];
        if let Some(signature) = signatures.into_iter().find(|it| !it.is_null()) {
            part["thoughtSignature"] = signature.clone();
        }
        *member(candidate, "content") = json!({"role": "model", "parts": [part]});
        candidate["finishReason"] = json!("STOP");
        Some(())
    }

    /// Gemini parses the arguments itself, and withholds a call whose arguments are no object.
    fn without_malformed_calls(&self, reply: &[u8]) -> Option<Value> {
        let (mut reply, mut has_any): (Value, _) = (serde_json::from_slice(reply).ok()?, false);
        let is_malformed =
            |part: &Value| get(part, CALL).get("args").is_some_and(|it| !it.is_object());
        for candidate in reply.get_mut("candidates")?.as_array_mut()? {
            if list(&candidate["content"]["parts"]).iter().any(is_malformed) {
                candidate.as_object_mut()?.shift_remove("content");
                (candidate["finishReason"], has_any) = (json!("MALFORMED_FUNCTION_CALL"), true);
            }
        }
        has_any.then_some(reply)
    }

    /// Gemini reports a refusal as a blocked prompt. Its content filter withholds the whole answer.
    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        for candidate in reply.get_mut("candidates")?.as_array_mut()? {
            if stop == Stop::Filter {
                let rating = json!({"category": "HARM_CATEGORY_DANGEROUS_CONTENT", "probability": "HIGH", "blocked": true});
                let index = candidate["index"].as_u64().unwrap_or(0);
                *candidate =
                    json!({"finishReason": "SAFETY", "index": index, "safetyRatings": [rating]});
                continue;
            }
            if let Some(Value::Array(parts)) = candidate.pointer_mut("/content/parts") {
                cut_blocks(parts, is_thought);
            }
            *member(candidate, "finishReason") = json!("MAX_TOKENS");
        }
        if stop == Stop::Refusal {
            reply.as_object_mut()?.shift_remove("candidates");
            reply["promptFeedback"] = json!({"blockReason": "PROHIBITED_CONTENT"});
        }
        Some(())
    }
}
