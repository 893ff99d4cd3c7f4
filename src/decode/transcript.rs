//! Reads the logs that agents and tracing services write: chat turns that are made of content
//! blocks, and `LangSmith` runs, each of which is one step of a trace.

use super::json::{self, Member};
use super::search::{Candidate, Place, Search};
use super::value::{self, Raw};
use super::{Role, path, step};
use crate::model::{Event, EventKind};

/// The fields that hold a run's content. Its other fields are bookkeeping.
const RUN_CONTENT: [&str; 3] = ["inputs", "outputs", "error"];

fn offer<'a>(search: &mut Search<'a>, role: Role, value: Option<&'a str>, likelihood: u8) {
    if let Some(value) = value {
        let mut candidate = Candidate::certain(role, Raw::Json(value), Place::Top);
        candidate.rank.likelihood = likelihood;
        search.candidates.push(candidate);
    }
}

/// Adds a candidate with the best rank.
fn vouch<'a>(search: &mut Search<'a>, role: Role, value: Option<&'a str>) {
    offer(search, role, value, 0);
}

/// Adds a candidate with the worst rank, which is used only if there is no other.
fn fall_back<'a>(search: &mut Search<'a>, role: Role, value: Option<&'a str>) {
    offer(search, role, value, u8::MAX);
}

pub fn first<'a>(members: &[Member<'a>], paths: &[&str]) -> Option<&'a str> {
    paths.iter().filter_map(|it| path::find(members, it)).find(|value| *value != "null")
}

/// Whether `message` is a turn of a chat.
pub fn is_turn(message: &str) -> bool {
    let members = json::members(message);
    ["role", "content"].iter().all(|key| json::get(&members, key).is_some())
}

/// Adds the candidates of a line whose `message` is a chat turn.
pub fn search_line<'a>(members: &[Member<'a>], search: &mut Search<'a>) {
    vouch(search, Role::Id, first(members, &["uuid"]));
    fall_back(search, Role::Agent, first(members, &["message.role"]));
    fall_back(search, Role::Payload, first(members, &["message.content"]));
}

pub fn search_adk<'a>(members: &[Member<'a>], search: &mut Search<'a>) {
    vouch(search, Role::Payload, first(members, &["content.parts"]));
    fall_back(search, Role::Conversation, first(members, &["invocationId", "invocation_id"]));
    fall_back(search, Role::Model, first(members, &["modelVersion", "model_version"]));
}

/// A block that is a tool's call or result.
pub struct ToolBlock<'a> {
    pub kind: EventKind,
    pub name: Option<&'a str>,
    /// The arguments or the result, without the call's id, which differs every time.
    pub content: &'a str,
}

pub fn tool_block(block: &str) -> Option<ToolBlock<'_>> {
    let block = json::members(block);
    let call = first(&block, &["functionCall", "function_call"]);
    let result = first(&block, &["functionResponse", "function_response"]);
    let (kind, fields) = match (json::get(&block, "type"), call, result) {
        (Some("\"tool_use\""), ..) => (EventKind::ToolCall, block),
        (Some("\"tool_result\""), ..) => (EventKind::ToolResult, block),
        (_, Some(call), _) => (EventKind::ToolCall, json::members(call)),
        (_, _, Some(result)) => (EventKind::ToolResult, json::members(result)),
        _ => return None,
    };
    let content = first(&fields, &["input", "args", "content", "response"]).unwrap_or_default();
    Some(ToolBlock { kind, name: json::get(&fields, "name"), content })
}

/// Marks `event` as a tool call or result if its payload has blocks of that kind.
pub fn type_by_blocks(event: &mut Event, members: &[Member<'_>]) {
    let blocks = json::items(event.payload_text()).unwrap_or_default();
    let blocks: Vec<_> = blocks.into_iter().filter_map(tool_block).collect();
    if let Some(block) = blocks.first() {
        let name = block.name.and_then(json::string).map(|name| value::name(&name));
        let payload = if blocks.len() == 1 {
            event.payload.slice_ref(block.content.as_bytes())
        } else {
            let contents = blocks.iter().map(|it| it.content).filter(|it| !it.is_empty());
            format!("[{}]", contents.collect::<Vec<_>>().join(",")).into()
        };
        (event.kind, event.payload) = (block.kind, payload);
        event.tool = event.tool.take().or(name);
    }
    if first(members, &["errorCode", "error_code"]).is_some() {
        event.kind = EventKind::Error;
    }
}

/// A run is written after it has ended, so a model's or a tool's run counts as a result.
fn kind_of_run(members: &[Member<'_>]) -> EventKind {
    let name = first(members, &["run_type"]).unwrap_or_default();
    match name.trim_matches('"').to_ascii_lowercase().as_str() {
        "llm" | "embedding" => EventKind::LlmResult,
        "tool" | "retriever" => EventKind::ToolResult,
        _ => EventKind::Message,
    }
}

pub fn search_run<'a>(members: &[Member<'a>], search: &mut Search<'a>) {
    let kind = kind_of_run(members);
    // A run's tokens include those of its child runs, so only a model's run keeps them. Its
    // `session_id` identifies a project, not a conversation.
    search.candidates.retain(|it| {
        let is_project = it.name == "session_id" && it.place == Place::Top;
        !is_project && (kind == EventKind::LlmResult || !it.role.is_tokens())
    });
    vouch(search, Role::Time, first(members, &["start_time"]));
    vouch(search, Role::Type, first(members, &["run_type"]));
    vouch(search, Role::Tool, first(members, &["name"]).filter(|_| kind == EventKind::ToolResult));
    fall_back(search, Role::Model, first(members, &["extra.metadata.ls_model_name"]));
    let node = ["extra.metadata.langgraph_node", "metadata.langgraph_node"];
    fall_back(search, Role::Agent, first(members, &node));
    // A run that only groups other runs repeats their content, so its payload leaves that out.
    let is_said = |it: &&Member<'_>| kind != EventKind::Message && RUN_CONTENT.contains(&it.key);
    search.wrappers = members.iter().filter(|it| !is_said(it)).map(|it| it.value).collect();
}

pub fn type_run(event: &mut Event, members: &[Member<'_>]) {
    event.kind = kind_of_run(members);
    if event.kind == EventKind::ToolResult {
        step::type_as_whole(event, members);
    }
    if first(members, &["error"]).is_some_and(|error| error != "\"\"") {
        event.kind = EventKind::Error;
    }
}
