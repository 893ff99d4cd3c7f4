//! Classifies the lines of a trajectory, which is a coding agent's log of one run.
//!
//! Such an agent writes its whole run under one name, with no useful event types. Only the shape of
//! a line then shows whether it is an action, an action's result, both, or a prompt.

use bytes::Bytes;

use super::json::{self, Member};
use super::transcript::{first, tool_block};
use super::{MAX_DEPTH, kind, value};
use crate::model::{Event, EventKind};

/// Keys under which a line may nest its real content.
const HOLDERS: [&str; 4] = ["payload", "data", "message", "item"];
const CALL_LISTS: [&str; 2] = ["tool_calls", "toolCalls"];
const TOOL_NAMES: [&str; 5] =
    ["name", "function_name", "function.name", "tool", "tool_call_metadata.function_name"];
const ARGUMENTS: [&str; 7] =
    ["arguments", "args", "function.arguments", "action_input", "tool_input", "input", "inputs"];
const RESULTS: [&str; 5] = ["observation", "result", "output", "outputs", "tool_output"];
/// Business data can have an `action` too. It is an agent's action only if one of these is present.
const SIGNS_OF_AN_ACTION: [&str; 5] =
    ["observation", "thought", "args", "action_input", "tool_call_metadata"];
/// An agent words these differently each time, so they are removed from the arguments. Otherwise
/// repeated calls would not compare equal.
const REMARKS: [&str; 5] = ["thought", "reasoning", "rationale", "justification", "why"];
const PROMPTERS: [&str; 2] = ["user", "human"];
const TOOL_ROLES: [&str; 3] = ["tool", "function", "ipython"];

/// A use of a tool, as far as one line shows it. The values are JSON.
#[derive(Default)]
struct Step<'a> {
    tool: Option<&'a str>,
    arguments: Option<String>,
    result: Option<String>,
}

/// Marks `event` as a tool call, a tool result or a prompt, if its shape shows that it is one. Call
/// this only for a message with no recipient.
pub fn type_by_shape(event: &mut Event, members: &[Member<'_>]) {
    let holder = members.iter().find(|it| HOLDERS.contains(&it.key) && it.value.starts_with('{'));
    let held = holder.map(|it| json::members(it.value)).unwrap_or_default();
    let names_tool = event.tool.is_some();
    match step_in(members, names_tool).or_else(|| step_in(&held, names_tool)) {
        Some(step) => step.apply(event),
        None => event.is_prompt = has_role(members, &PROMPTERS) || has_role(&held, &PROMPTERS),
    }
}

/// Reads a record that holds both a tool's arguments and its result or error.
pub fn type_as_whole(event: &mut Event, members: &[Member<'_>]) {
    let result = result_in(members).or_else(|| first(members, &["error"]).map(Into::into));
    if let (arguments @ Some(_), Some(_)) = (arguments_in(members), &result) {
        Step { tool: None, arguments, result }.apply(event);
    }
}

fn step_in<'a>(members: &[Member<'a>], names_tool: bool) -> Option<Step<'a>> {
    listed_calls(members)
        .or_else(|| blocks(members))
        .or_else(|| action(members))
        .or_else(|| typed(members))
        .or_else(|| outcome(members))
        .or_else(|| whole_record(members).filter(|_| names_tool))
}

fn has_role(members: &[Member<'_>], roles: &[&str]) -> bool {
    let role = ["role", "type", "from"].iter().find_map(|key| json::get(members, key));
    role.is_some_and(|role| roles.iter().any(|it| role.trim_matches('"').eq_ignore_ascii_case(it)))
}

/// Reads a list of the tool calls that a model asked for. The results may be inside each call, or
/// in an `observation` next to the list.
fn listed_calls<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let calls = json::items(first(members, &CALL_LISTS)?).ok()?;
    let calls: Vec<_> = calls.into_iter().map(json::members).collect();
    let beside = || first(members, &["observation"]).map(content_of);
    Some(Step {
        tool: first(calls.first()?, &TOOL_NAMES),
        arguments: Some(joined(calls.iter().filter_map(|call| arguments_in(call)))?),
        result: joined(calls.iter().filter_map(|call| result_in(call))).or_else(beside),
    })
}

/// A turn whose content is a list of blocks, some of which are a tool's calls or results.
fn blocks<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let blocks = json::items(first(members, &["content", "parts"])?).ok()?;
    let blocks: Vec<_> = blocks.into_iter().filter_map(tool_block).collect();
    let of = |kind| {
        let contents = blocks.iter().filter(|it| it.kind == kind && !it.content.is_empty());
        joined(contents.map(|it| it.content.into()))
    };
    let (arguments, result) = (of(EventKind::ToolCall), of(EventKind::ToolResult));
    let tool = blocks.first()?.name;
    (arguments.is_some() || result.is_some()).then_some(Step { tool, arguments, result })
}

/// Reads a line with an `action`. That is a tool's name if the line has arguments, and otherwise a
/// whole command.
fn action<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let action = json::get(members, "action").filter(|it| !["null", "\"\""].contains(it))?;
    if action == "\"message\"" || first(members, &SIGNS_OF_AN_ACTION).is_none() {
        return None;
    }
    let called = first(members, &["tool_call_metadata.function_name"]);
    let arguments = arguments_in(members).or_else(|| {
        let description = first(members, &["message"]).filter(|_| called.is_some());
        description.map(Into::into)
    });
    Some(Step {
        tool: called.or(arguments.is_some().then_some(action)),
        arguments: arguments.or_else(|| Some(action.into())),
        result: result_in(members),
    })
}

/// Reads an object whose `type` says that it is a tool call or result. A nested object may have
/// such a type even though the line itself does not.
fn typed<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let tool = first(members, &TOOL_NAMES);
    let result = || result_in(members).or_else(|| first(members, &["content"]).map(content_of));
    match kind::read(&json::string(json::get(members, "type")?)?).0 {
        EventKind::ToolCall => {
            Some(Step { tool, arguments: Some(arguments_in(members)?), result: result_in(members) })
        }
        EventKind::ToolResult => Some(Step { tool, arguments: None, result: Some(result()?) }),
        _ => None,
    }
}

/// Reads the result of an earlier line's action from `content`. If the line also has an
/// `observation`, that only names the kind of result.
fn outcome<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let content = first(members, &["content"])?;
    let is_outcome = has_role(members, &TOOL_ROLES) || first(members, &["observation"]).is_some();
    let result = is_outcome.then(|| content_of(content))?;
    Some(Step { tool: first(members, &TOOL_NAMES), arguments: None, result: Some(result) })
}

fn whole_record<'a>(members: &[Member<'a>]) -> Option<Step<'a>> {
    let (arguments, result) = (arguments_in(members)?, result_in(members)?);
    Some(Step { tool: None, arguments: Some(arguments), result: Some(result) })
}

fn arguments_in(members: &[Member<'_>]) -> Option<String> {
    let arguments = first(members, &ARGUMENTS)?;
    // Models write their arguments as JSON inside a string.
    let unquoted =
        json::string(arguments).filter(|text| !json::is_deeper_than(text, MAX_DEPTH - 2));
    let fields = json::members(unquoted.as_deref().unwrap_or(arguments));
    let remarks: Vec<_> = REMARKS.iter().filter_map(|name| json::get(&fields, name)).collect();
    let mut rest = String::new();
    json::write_without(&fields, &remarks, &mut rest);
    Some(if rest.is_empty() { arguments.into() } else { rest })
}

fn result_in(members: &[Member<'_>]) -> Option<String> {
    first(members, &RESULTS).map(content_of)
}

/// A result without the blocks that wrap it, because their ids differ in every call.
fn content_of(result: &str) -> String {
    let list = json::get(&json::members(result), "results").unwrap_or(result);
    let blocks = json::items(list).unwrap_or_default();
    let content = |block: &&str| {
        let own = tool_block(block).map(|it| it.content).filter(|it| !it.is_empty());
        own.or_else(|| first(&json::members(block), &["content"])).map(String::from)
    };
    let contents: Option<Vec<_>> = blocks.iter().map(content).collect();
    contents.and_then(|all| joined(all.into_iter())).unwrap_or_else(|| result.into())
}

/// Returns a single value unchanged, several as a JSON array, and `None` if there are none.
fn joined(values: impl Iterator<Item = String>) -> Option<String> {
    let mut values: Vec<_> = values.collect();
    if values.len() > 1 { Some(format!("[{}]", values.join(","))) } else { values.pop() }
}

impl Step<'_> {
    fn apply(self, event: &mut Event) {
        event.includes_call = self.arguments.is_some() && self.result.is_some();
        let (kind, payload) = match (self.arguments, self.result) {
            (Some(arguments), Some(result)) => {
                (EventKind::ToolResult, format!(r#"{{"arguments":{arguments},"result":{result}}}"#))
            }
            (Some(arguments), None) => (EventKind::ToolCall, arguments),
            (None, result) => (EventKind::ToolResult, result.unwrap_or_default()),
        };
        (event.kind, event.payload) = (kind, Bytes::from(payload));
        let tool = self.tool.and_then(json::string).map(|name| value::name(&name));
        event.tool = event.tool.take().or(tool);
    }
}
