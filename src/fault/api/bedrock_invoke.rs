//! Anthropic's models through Bedrock's `InvokeModel`: Anthropic's bodies, with Bedrock's paths,
//! errors and frames around them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::anthropic::{self, Anthropic};
use super::aws_frames;
use super::bedrock::{Converse, model_in};
use super::dialect::{Dialect, ErrorReply, Prompt, Stop, Trouble};
use super::framing::Framing;
use super::object::Object;
use super::turn::{Item, Part, ToolCall};
use crate::model::{Text, Usage};

pub struct InvokedAnthropic;

impl Dialect for InvokedAnthropic {
    fn name(&self) -> &'static str {
        "anthropic on bedrock"
    }

    /// The id of an inference profile does not name the model's vendor, so the body is checked too.
    fn serves(&self, path: &str, body: &Object<'_>) -> bool {
        self.asked_model(path, body).is_some_and(|model| {
            model.contains("anthropic.") || body.raw("anthropic_version").is_some()
        })
    }

    fn asked_model(&self, path: &str, _body: &Object<'_>) -> Option<String> {
        model_in(path, ["/invoke", "/invoke-with-response-stream"])
    }

    fn prompt<'a>(&self, body: &Object<'a>) -> Prompt<'a> {
        Anthropic.prompt(body)
    }

    fn tools(&self, body: &Object<'_>) -> Vec<Text> {
        Anthropic.tools(body)
    }

    fn item(&self, item: &Value) -> Item {
        Anthropic.item(item)
    }

    fn with_result(&self, item: &str, index: usize, content: &str, failed: bool) -> Option<String> {
        Anthropic.with_result(item, index, content, failed)
    }

    fn wrote(&self, reply: &Value) -> bool {
        Anthropic.wrote(reply)
    }

    fn add_parts<'a>(&self, reply: &'a Value, parts: &mut Vec<Part<'a>>) {
        Anthropic.add_parts(reply, parts);
    }

    fn usage(&self, usage: &Value) -> Option<Usage> {
        Anthropic.usage(usage)
    }

    fn error(&self, trouble: Trouble<'_>) -> ErrorReply {
        Converse::OTHER.error(trouble)
    }

    fn other_framing(&self, content_type: &str) -> Option<Framing> {
        Converse::OTHER.other_framing(content_type)
    }

    fn error_event(&self, trouble: Trouble<'_>) -> Vec<u8> {
        Converse::OTHER.error_event(trouble)
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> bool {
        let bytes = event["chunk"]["bytes"].as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
        let inner = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        inner.is_some_and(|inner| Anthropic.absorb(reply, inner))
    }

    fn stream(&self, reply: &Value) -> Option<Vec<Vec<u8>>> {
        let (mut events, usage) = (anthropic::events(reply)?, &reply["usage"]);
        // LangChain takes the usage from here.
        let count = |name: &str| usage[name].as_u64().unwrap_or(0);
        events.last_mut()?["amazon-bedrock-invocationMetrics"] = json!({
            "inputTokenCount": count("input_tokens"),
            "outputTokenCount": count("output_tokens"),
            "cacheReadInputTokenCount": count("cache_read_input_tokens"),
            "cacheWriteInputTokenCount": count("cache_creation_input_tokens"),
        });
        let chunk = |event: &Value| json!({"bytes": BASE64_STANDARD.encode(event.to_string())});
        Some(events.iter().map(|event| aws_frames::event("chunk", &chunk(event))).collect())
    }

    fn put_call(&self, reply: &mut Value, call: &ToolCall, nonce: u64) -> Option<()> {
        Anthropic.put_call(reply, call, nonce)
    }

    fn stop_early(&self, reply: &mut Value, stop: Stop) -> Option<()> {
        Anthropic.stop_early(reply, stop)
    }
}
