//! What is said in a conversation with a model, in a form that is the same for every API.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::tree::as_text;
use crate::model::Text;
use crate::model::text::shorten;

const MAX_NAME_CHARS: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Speaker {
    System,
    #[default]
    User,
    Model,
    /// The item holds the results of tools and no other words.
    Tool,
}

/// One message of a request's history.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Item {
    pub speaker: Speaker,
    /// The name that the message gives its author.
    pub name: Option<String>,
    /// The message's text, without reasoning, calls or results. An image is replaced by its hash.
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub results: Vec<ToolResult>,
}

impl Item {
    /// An empty item by the author that an API calls `role`.
    pub(super) fn by(role: &Value) -> Self {
        let speaker = match role.as_str() {
            Some("system" | "developer") => Speaker::System,
            Some("assistant" | "model") => Speaker::Model,
            _ => Speaker::User,
        };
        Self { speaker, ..Self::default() }
    }

    pub(super) fn add_text(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        } else if self.speaker == Speaker::Tool {
            self.speaker = Speaker::User;
        }
        self.text.push_str(text);
    }

    pub(super) fn add_result(&mut self, result: ToolResult) {
        if self.speaker == Speaker::User && self.text.is_empty() {
            self.speaker = Speaker::Tool;
        }
        self.results.push(result);
    }

    /// The item's tool results followed by its text, joined by newlines.
    pub(super) fn words(&self) -> Cow<'_, str> {
        if self.results.is_empty() {
            return self.text.as_str().into();
        }
        let results = self.results.iter().map(|result| result.content.as_str());
        let text = Some(self.text.as_str()).filter(|text| !text.is_empty());
        results.chain(text).collect::<Vec<_>>().join("\n").into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// For an API that pairs calls and results by name and order, as Gemini does, the id is made
    /// from those two, such as `search#2`. It is then unique only within its turn.
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be valid JSON.
    pub arguments: String,
    /// Whatever else its dialect needs to write the call again, such as a signature.
    pub extra: Value,
}

impl ToolCall {
    pub(super) fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let (id, name, arguments) = (as_text(id), as_text(name), as_text(arguments));
        Self { id, name, arguments, extra: Value::Null }
    }

    /// The arguments, for an API that takes nothing but an object.
    pub(super) fn arguments_object(&self) -> Value {
        serde_json::from_str(&self.arguments).ok().filter(Value::is_object).unwrap_or(json!({}))
    }

    /// The arguments parsed and with sorted keys, so that spacing and order do not matter.
    pub fn plain_arguments(&self) -> Value {
        let mut value =
            serde_json::from_str(&self.arguments).unwrap_or_else(|_| json!(self.arguments));
        value.sort_all_objects();
        value
    }
}

/// The result of one of the agent's tools, as the agent reports it to the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolResult {
    pub call_id: String,
    /// Known if the result names it, or if the whole history has been read and holds the call.
    pub tool: Option<String>,
    pub content: String,
    pub failed: bool,
}

impl ToolResult {
    pub(super) fn new(call_id: &Value, content: impl Into<String>, failed: bool) -> Self {
        Self { call_id: as_text(call_id), tool: None, content: content.into(), failed }
    }
}

/// Makes ids from a tool's name and from how often it has already occurred in one turn.
#[derive(Default)]
pub struct Ranks(HashMap<String, usize>);

impl Ranks {
    pub fn next_id(&mut self, tool: &str) -> String {
        let rank = self.0.entry(tool.to_owned()).or_default();
        *rank += 1;
        format!("{tool}#{rank}")
    }
}

/// Gives the calls and the results in `items` ids that pair them by name and order.
pub fn pair_by_order(items: &mut [Item]) {
    let is_model = |item: &Item| item.speaker == Speaker::Model;
    for turn in items.chunk_by_mut(|one, next| is_model(one) == is_model(next)) {
        let mut ranks = Ranks::default();
        for item in turn {
            for call in &mut item.calls {
                call.id = ranks.next_id(&call.name);
            }
            for result in &mut item.results {
                result.call_id = ranks.next_id(result.tool.as_deref().unwrap_or_default());
            }
        }
    }
}

/// A text or a tool call in a reply, with the dotted paths at which it is found.
pub enum Part<'a> {
    Text { text: &'a str, path: String },
    Call { call: ToolCall, name_path: String, arguments_path: String },
}

impl<'a> Part<'a> {
    /// A call whose `name` and `arguments` are members of the object at the path `at`.
    pub(super) fn call(call: ToolCall, at: &str, arguments: &str) -> Self {
        let (name_path, arguments_path) = (format!("{at}.name"), format!("{at}.{arguments}"));
        Self::Call { call, name_path, arguments_path }
    }

    /// The text of a message at the path `at`, whose `content` is a string or a list of blocks.
    pub(super) fn texts(content: &'a Value, at: &str, parts: &mut Vec<Self>) {
        match content {
            Value::String(text) if !text.is_empty() => {
                parts.push(Self::Text { text, path: at.to_owned() });
            }
            Value::Array(blocks) => {
                let texts = blocks.iter().enumerate();
                parts.extend(texts.filter_map(|(index, block)| Self::text(block, at, index)));
            }
            _ => {}
        }
    }

    /// The block at `index` of the list at the path `at`, if it is text.
    pub(super) fn text(block: &'a Value, at: &str, index: usize) -> Option<Self> {
        let is_text = matches!(block["type"].as_str(), Some("text" | "output_text"));
        let text = block["text"].as_str().filter(|_| is_text)?;
        Some(Self::Text { text, path: format!("{at}.{index}.text") })
    }
}

/// Shortens the name of a model or a tool to at most `MAX_NAME_CHARS`.
pub fn name(text: &str) -> Text {
    shorten(text, MAX_NAME_CHARS).into()
}

/// The text of a message, without its ids and cache markers. An image is replaced by its hash.
pub fn said(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Array(blocks) => blocks.iter().map(said).collect::<Vec<_>>().join("\n").into(),
        Value::Object(members) => {
            let hash = || format!("[{:016x}]", xxh3_64(value.to_string().as_bytes())).into();
            let inner = ["content", "output", "text"].iter().find_map(|name| members.get(*name));
            inner.map_or_else(hash, said)
        }
        Value::Null => "".into(),
        _ => value.to_string().into(),
    }
}
