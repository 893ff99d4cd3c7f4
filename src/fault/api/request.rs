//! What a request asks, and of which API.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{Api, Part, ToolCall, add_parts, as_text, list};
use crate::fault::json;
use crate::model::Text;
use crate::model::encoding::unmarked;
use crate::model::text::shorten;

const MAX_NAME_CHARS: usize = 128;
const MAX_PATH_WORD: usize = 40;
/// MCP's methods that only set a session up or keep it going.
const HOUSEKEEPING: [&str; 7] = [
    "initialize",
    "ping",
    "notifications/",
    "server/",
    "logging/",
    "subscriptions/",
    "completion/",
];

#[derive(Default, Deserialize)]
struct Body<'a> {
    jsonrpc: Option<Value>,
    id: Option<Value>,
    method: Option<Value>,
    params: Option<Value>,
    model: Option<Value>,
    previous_response_id: Option<Value>,
    conversation: Option<Value>,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    system: Option<&'a RawValue>,
    #[serde(borrow)]
    instructions: Option<&'a RawValue>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
}

impl<'a> Body<'a> {
    fn read(body: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(unmarked(body)).ok()
    }

    /// Oldest first. A history is long and mostly seen before, so each is parsed only when reached.
    fn history(&self) -> impl DoubleEndedIterator<Item = Value> + Clone {
        let items = self.messages.or(self.input).map(|all| {
            serde_json::from_str::<Vec<&RawValue>>(all.get()).unwrap_or_else(|_| vec![all])
        });
        items.unwrap_or_default().into_iter().map(value)
    }
}

fn value(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_default()
}

pub(super) fn name(text: &str) -> Text {
    shorten(text, MAX_NAME_CHARS).into()
}

/// What an agent's own tool answered, as the agent tells the model.
#[derive(Debug, PartialEq, Eq)]
pub struct ToolResult {
    pub call_id: String,
    pub content: String,
    pub failed: bool,
}

#[derive(Debug)]
pub struct Request {
    pub api: Api,
    /// Absent in a call to a model.
    pub tool: Option<Text>,
    pub model: Option<Text>,
    pub rpc_id: Value,
    /// What is new in it, without ids: the turn since the model last spoke, or a JSON-RPC
    /// request's arguments. Empty for any other tool.
    pub news: String,
    /// The same in every request of one conversation with a model.
    pub opening: u64,
    /// The model has spoken in it before.
    pub has_history: bool,
    /// The response that it continues, where the provider keeps the history.
    pub follows: Option<String>,
    pub results: Vec<ToolResult>,
}

impl Request {
    /// `None` for MCP's housekeeping, which is no call. `body` is absent if it could not be read.
    pub fn read(path: &str, body: Option<&[u8]>) -> Option<Self> {
        let api = match path.trim_end_matches('/') {
            path if path.ends_with("/chat/completions") => Api::Chat,
            path if path.ends_with("/responses") => Api::Responses,
            path if path.ends_with("/messages") => Api::Anthropic,
            _ => Api::Plain,
        };
        let parsed = body.and_then(Body::read).unwrap_or_default();
        if parsed.jsonrpc.is_some() {
            return Self::rpc(parsed);
        }
        let asks_model = body.is_none() || parsed.messages.or(parsed.input).is_some();
        Some(if api.is_model() && asks_model {
            Self::to_model(api, &parsed)
        } else {
            Self::new(Api::Plain, Some(tool_in(path)))
        })
    }

    fn new(api: Api, tool: Option<&str>) -> Self {
        Self {
            api,
            tool: tool.map(name),
            model: None,
            rpc_id: Value::Null,
            news: String::new(),
            opening: 0,
            has_history: false,
            follows: None,
            results: Vec::new(),
        }
    }

    fn rpc(body: Body<'_>) -> Option<Self> {
        let (method, rpc_id) = (body.method.as_ref()?.as_str()?, body.id?);
        let mut params = body.params.unwrap_or_default();
        if method != "tools/call" {
            let is_chore = method.ends_with("/list")
                || HOUSEKEEPING.iter().any(|start| method.starts_with(start));
            if let Some(params) = params.as_object_mut() {
                params.remove("_meta");
            }
            params.sort_all_objects();
            let request =
                || Self { rpc_id, news: params.to_string(), ..Self::new(Api::Rpc, Some(method)) };
            return (!is_chore).then(request);
        }
        let mut arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
        arguments.sort_all_objects();
        let tool = params["name"].as_str().unwrap_or(method);
        Some(Self { rpc_id, news: arguments.to_string(), ..Self::new(Api::Mcp, Some(tool)) })
    }

    fn to_model(api: Api, body: &Body<'_>) -> Self {
        let mut request = Self::new(api, None);
        request.model = body.model.as_ref().and_then(Value::as_str).map(name);
        request.follows = body.previous_response_id.as_ref().map(as_text);
        let (history, mut turn) = (body.history(), Vec::new());
        for item in history.clone().rev() {
            if is_from_model(&item) {
                request.has_history = true;
                break;
            }
            turn.push(item);
        }
        turn.reverse();
        // A system prompt often tells the time, so it is no mark of a conversation.
        let is_task = |item: &Value| !matches!(item["role"].as_str(), Some("system" | "developer"));
        let opening = |item: &Value| xxh3_64(said(item.get("content").unwrap_or(item)).as_bytes());
        request.opening = match &body.conversation {
            Some(conversation) => Some(opening(conversation)),
            None if request.has_history => history.into_iter().find(is_task).as_ref().map(opening),
            None => turn.iter().find(|item| is_task(item)).map(opening),
        }
        .unwrap_or_default();

        let system = body.system.or(body.instructions).filter(|_| !request.has_history).map(value);
        let mut news: Vec<_> = system.iter().map(said).collect();
        for item in &turn {
            request.results.extend(results(item));
            news.push(said(item));
        }
        request.news = json::text_object(&news.join("\n"));
        request
    }
}

fn is_from_model(item: &Value) -> bool {
    item["role"] == "assistant"
        || item["type"].as_str().is_some_and(|kind| kind.ends_with("_call") || kind == "reasoning")
}

/// The words in a message, without its ids and cache marks. An image stands as its hash.
fn said(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Array(blocks) => blocks.iter().map(said).collect::<Vec<_>>().join("\n").into(),
        Value::Object(members) => {
            let hash = || format!("[{:016x}]", xxh3_64(value.to_string().as_bytes())).into();
            let inner = ["content", "output", "text"].iter().find_map(|name| members.get(*name));
            inner.map_or_else(hash, said)
        }
        _ => value.to_string().into(),
    }
}

fn results(item: &Value) -> impl Iterator<Item = ToolResult> {
    std::iter::once(item).chain(list(&item["content"])).filter_map(|holder| {
        let id =
            ["tool_call_id", "call_id", "tool_use_id"].iter().find_map(|name| holder.get(name))?;
        Some(ToolResult {
            call_id: as_text(id),
            content: said(holder).into_owned(),
            failed: holder["is_error"] == true,
        })
    })
}

/// The last part of `path` that reads as a word. One with digits may be an id or a secret.
fn tool_in(path: &str) -> &str {
    let is_word = |part: &&str| {
        let stem = part.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or(part);
        let capitals = stem.bytes().filter(u8::is_ascii_uppercase).count();
        (1..=MAX_PATH_WORD).contains(&stem.len())
            && capitals * 4 <= stem.len()
            && stem.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte))
    };
    path.rsplit('/').find(is_word).unwrap_or("http")
}

/// The latest tool call in a request's history.
pub fn last_call(request: &[u8]) -> Option<ToolCall> {
    Body::read(request)?.history().rev().find_map(|item| {
        let mut parts = Vec::new();
        add_parts(&item, "", &mut parts);
        parts.into_iter().rev().find_map(|part| match part {
            Part::Call { call, .. } => Some(call),
            Part::Text { .. } => None,
        })
    })
}

/// The name of the first tool that a request offers to the model.
pub fn first_tool(request: &[u8]) -> Option<String> {
    let tools = value(Body::read(request)?.tools?);
    list(&tools)
        .iter()
        .find_map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str())
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str, body: &Value) -> Option<Request> {
        Request::read(path, Some(body.to_string().as_bytes()))
    }

    #[test]
    fn a_growing_history_keeps_its_opening_and_a_repeated_turn_its_news() {
        let request = |rounds: usize| {
            let mut messages = vec![json!({"role": "user", "content": "Find it"})];
            for round in 0..rounds {
                let id = format!("toolu_{round}");
                let call = json!({"type": "tool_use", "id": id, "name": "search", "input": {}});
                messages.push(json!({"role": "assistant", "content": [call]}));
                let result =
                    json!({"type": "tool_result", "tool_use_id": id, "content": "nothing"});
                messages.push(json!({"role": "user", "content": [result]}));
            }
            read("/v1/messages", &json!({"system": format!("Turn {rounds}"), "messages": messages}))
                .unwrap()
        };
        let [first, second, third] = [0, 1, 2].map(request);
        assert_eq!([first.opening, second.opening], [third.opening; 2]);
        assert!(first.news != second.news && second.news == third.news);
        let result =
            ToolResult { call_id: "toolu_1".into(), content: "nothing".into(), failed: false };
        assert_eq!(third.results, [result]);
    }

    #[test]
    fn anything_else_is_a_tool_whose_name_holds_no_id() {
        for (path, tool) in [
            ("/v1/threads/t1/messages", "messages"),
            ("/orders/17/", "orders"),
            ("/hooks/T024/xQzLmPaRkWbN", "hooks"),
            ("/", "http"),
        ] {
            assert_eq!(read(path, &json!({"content": "hi"})).unwrap().tool.unwrap(), tool);
        }
    }

    #[test]
    fn of_mcp_only_the_work_is_a_call() {
        let tool = |method: &str| {
            let body =
                json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "pay"}});
            read("/messages", &body).and_then(|request| request.tool)
        };
        assert_eq!(tool("tools/call").unwrap(), "pay");
        assert_eq!(tool("resources/read").unwrap(), "resources/read");
        assert_eq!([tool("initialize"), tool("tools/list")], [None, None]);
    }
}
