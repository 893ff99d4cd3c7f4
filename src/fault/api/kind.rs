//! The APIs that a call can be made in.

use std::fmt;

use serde_json::Value;

use super::anthropic::Anthropic;
use super::bedrock::Converse;
use super::bedrock_invoke::InvokedAnthropic;
use super::chat::Chat;
use super::dialect::{Dialect, Stop};
use super::framing::Framing;
use super::gemini::Gemini;
use super::responses::Responses;
use super::turn::ToolCall;

/// Every model API. A request belongs to the first dialect that serves it.
pub const DIALECTS: &[&dyn Dialect] = &[
    &Chat,
    &Responses,
    &Anthropic,
    &Gemini::WHOLE,
    &Gemini::STREAMED,
    &Converse::WITH_STATUS,
    &Converse::OTHER,
    &InvokedAnthropic,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Model(&'static dyn Dialect),
    /// MCP's `tools/call`.
    Mcp,
    /// Any other JSON-RPC request. Its answer is a JSON-RPC message, not a plain HTTP response.
    Rpc,
    /// Any other request, which counts as a call to a tool.
    Plain,
}

impl PartialEq for dyn Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn Dialect {}

impl fmt::Debug for dyn Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Api {
    /// OpenAI's chat completions. Its error format is the default when no other API applies.
    pub const CHAT: Self = Self::Model(&Chat);

    /// Every model API.
    #[cfg(any(test, fuzzing))]
    pub fn models() -> impl Iterator<Item = Self> {
        DIALECTS.iter().map(|dialect| Self::Model(*dialect))
    }

    /// The model API whose shape `reply` has, or else [`Self::Plain`].
    pub fn of_reply(reply: &Value) -> Self {
        DIALECTS.iter().find(|it| it.wrote(reply)).map_or(Self::Plain, |it| Self::Model(*it))
    }

    pub fn dialect(self) -> Option<&'static dyn Dialect> {
        if let Self::Model(dialect) = self { Some(dialect) } else { None }
    }

    pub fn is_model(self) -> bool {
        self.dialect().is_some()
    }

    /// Whether this is JSON-RPC, in which an answer carries the id of its request.
    pub fn is_rpc(self) -> bool {
        matches!(self, Self::Mcp | Self::Rpc)
    }

    /// The id by which a later request can continue `reply`, where the provider keeps the history.
    pub fn response_id(self, reply: &Value) -> Option<&str> {
        self.dialect()?.response_id(reply)
    }

    /// `reply` with `call` in place of what the model said.
    pub fn answer_with_call(self, mut reply: Value, call: &ToolCall, nonce: u64) -> Option<String> {
        self.dialect()?.put_call(&mut reply, call, nonce)?;
        Some(reply.to_string())
    }

    /// `reply` as it would be if the model had stopped early for this reason.
    pub fn stopped_early(self, mut reply: Value, stop: Stop) -> Option<String> {
        self.dialect()?.stop_early(&mut reply, stop)?;
        Some(reply.to_string())
    }

    /// The framing of a response with this lower-case content type. `None` if it is not a stream.
    pub fn framing(self, content_type: &str) -> Option<Framing> {
        if content_type.contains("text/event-stream") {
            return Some(Framing::Sse);
        }
        self.dialect()?.other_framing(content_type)
    }

    /// The events in which a model would have streamed `reply`.
    pub fn stream(self, reply: &Value, framing: Framing) -> Option<Vec<Vec<u8>>> {
        Some(framing.last_events(self.dialect()?.stream(reply)?, true))
    }
}
