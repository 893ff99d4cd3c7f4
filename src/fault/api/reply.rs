//! What a reply says, whichever API it is from.

use serde_json::Value;

use super::kind::DIALECTS;
use super::turn::{Part, name};
use crate::fault::json;
use crate::model::{Text, Usage};

pub fn parse(body: &[u8]) -> Option<(&str, Value)> {
    let text = std::str::from_utf8(body).ok()?;
    Some((text, serde_json::from_str(&text[json::root(text)]).ok()?))
}

/// Parses only the members of `body` that [`model`] and [`usage`] read. A tool's answer may hold
/// millions of numbers, and parsing those would take many times their size in memory.
pub fn accounting(body: &[u8]) -> Value {
    let text = std::str::from_utf8(body).unwrap_or_default();
    let root = json::root(text);
    if !text[root.clone()].starts_with('{') {
        return Value::Null;
    }
    let members = json::members(text, root).into_iter();
    members
        .filter(|member| DIALECTS.iter().any(|it| it.accounting().contains(&member.name.as_str())))
        .filter_map(|it| Some((it.name, serde_json::from_str::<Value>(&text[it.value]).ok()?)))
        .collect()
}

/// The texts and tool calls in the reply of a model or of an MCP tool.
pub fn parts(reply: &Value) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    match DIALECTS.iter().find(|dialect| dialect.wrote(reply)) {
        Some(dialect) => dialect.add_parts(reply, &mut parts),
        None => Part::texts(&reply["result"]["content"], "result.content", &mut parts),
    }
    parts
}

pub fn model(reply: &Value) -> Option<Text> {
    DIALECTS.iter().find_map(|dialect| reply[dialect.accounting()[0]].as_str()).map(name)
}

/// The token usage in `reply`. Input includes cached tokens, and output includes reasoning.
pub fn usage(reply: &Value) -> Option<Usage> {
    DIALECTS.iter().find_map(|dialect| dialect.usage(reply.get(dialect.accounting()[1])?))
}

/// The name of the member in which the JSON `text` reports its usage.
pub fn usage_member(text: &str) -> Option<&'static str> {
    let mut names = DIALECTS.iter().map(|dialect| dialect.accounting()[1]);
    names.find(|name| json::find(text, name).is_some())
}

/// If a request to `path` only fetches a stored reply, the id of that reply.
pub fn fetched_reply(path: &str) -> Option<&str> {
    DIALECTS.iter().find_map(|dialect| dialect.fetched_reply(path))
}

/// If `reply` reports a failure, the equivalent HTTP status.
pub fn failure_status(reply: &Value) -> Option<u16> {
    let error = &reply["error"];
    let is = |word| {
        [&error["type"], &error["code"]]
            .iter()
            .any(|kind| kind.as_str().is_some_and(|kind| kind.contains(word)))
    };
    let code = error["code"].as_u64().filter(|code| (400..600).contains(code));
    if let Some(status) = code {
        Some(status as u16)
    } else if is("rate_limit") || is("throttling") {
        Some(429)
    } else if is("overloaded") {
        Some(529)
    } else if is("Unavailable") {
        Some(503)
    } else {
        (!error.is_null() || reply["result"]["isError"] == true).then_some(500)
    }
}

/// Whether a JSON-RPC message answers a request.
pub fn is_rpc_answer(message: &Value) -> bool {
    message.get("method").is_none() && message.get("result").or(message.get("error")).is_some()
}

/// Whether an MCP server asks for more before it will do the work. The client then calls again.
pub fn requires_input(answer: &Value) -> bool {
    answer["result"]["resultType"] == "input_required"
}

/// Whether a JSON-RPC answer neither reports a failure nor asks for input.
pub fn is_work_done(answer: &Value) -> bool {
    failure_status(answer).is_none() && !requires_input(answer)
}

/// The id of the request that a JSON-RPC message cancels, if it does.
pub fn cancelled_call(message: &[u8]) -> Option<Value> {
    let message: Value = serde_json::from_slice(message).ok()?;
    (message["method"] == "notifications/cancelled").then(|| message["params"]["requestId"].clone())
}
