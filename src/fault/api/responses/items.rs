//! The calls and their outputs among a response's items.

use serde_json::{Value, json};

use crate::fault::api::tree::{list, members, overlay, with};
use crate::fault::api::turn::{ToolCall, said};

/// The members of a call that do not say what is to be done.
const LABELS: [&str; 7] = ["type", "id", "call_id", "status", "name", "namespace", "created_by"];

pub fn kind(entry: &Value) -> &str {
    entry["type"].as_str().unwrap_or_default()
}

/// The member in which a function or a custom tool is given its arguments as text.
pub fn text_member(entry: &Value) -> Option<&'static str> {
    match kind(entry) {
        "function_call" => Some("arguments"),
        "custom_tool_call" => Some("input"),
        _ => None,
    }
}

/// The members of a built-in tool's call that say what to do, such as `action` or `operation`.
pub fn details(entry: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    members(entry).filter(move |(name, value)| !LABELS.contains(name) && !is_empty(value))
}

/// Reads `entry` as a call that the agent must run, which is any `…_call` item with a `call_id`. A
/// built-in tool is named after the item's type: `apply_patch_call` gives `apply_patch`.
pub fn call_in(entry: &Value) -> Option<ToolCall> {
    let tool = kind(entry).strip_suffix("_call")?;
    let id = entry.get("call_id").filter(|id| !id.is_null())?;
    let mut extra = json!({"type": entry["type"]});
    if let Some(namespace) = entry.get("namespace") {
        extra["namespace"] = namespace.clone();
    }
    let call = if let Some(arguments) = text_member(entry) {
        ToolCall::new(id, &entry["name"], &entry[arguments])
    } else {
        let details = details(entry).map(|(name, value)| (name, value.clone())).collect();
        ToolCall::new(id, &json!(tool), &details)
    };
    // `extra` is keyed by the tool's name, so that it is ignored if a fault renames the call.
    Some(ToolCall { extra: json!({&call.name: extra}), ..call })
}

/// The inverse of [`call_in`]: writes `call` as an item, without its ids.
pub fn written(call: &ToolCall) -> Value {
    let mut entry = json!({"type": "function_call", "status": "completed"});
    overlay(&mut entry, &call.extra[&call.name], &[]);
    if let Some(arguments) = text_member(&entry) {
        return with(&entry, [("name", json!(call.name)), (arguments, json!(call.arguments))]);
    }
    overlay(&mut entry, &call.arguments_object(), &[]);
    entry
}

/// The text of a tool's output. For a shell, this is what each of its commands printed.
pub fn output(output: &Value) -> String {
    if output[0].get("stdout").is_none() {
        return said(output).into_owned();
    }
    let printed = list(output).iter().flat_map(|command| [&command["stdout"], &command["stderr"]]);
    printed.filter_map(Value::as_str).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn has_failed(entry: &Value) -> bool {
    let failed =
        |command: &Value| command.get("outcome").is_some_and(|outcome| outcome["exit_code"] != 0);
    entry["status"] == "failed" || list(&entry["output"]).iter().any(failed)
}
