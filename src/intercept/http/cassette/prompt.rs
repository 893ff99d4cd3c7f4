//! Normalizes a request to a model by removing what does not matter for matching. It goes by member
//! names, so it works for any API.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::format::parse_exactly;

pub const HISTORY: [&str; 4] = ["messages", "input", "contents", "prompt"];
pub const INSTRUCTIONS: [&str; 4] =
    ["system", "instructions", "systemInstruction", "system_instruction"];
/// These are for accounting, routing and caching.
const LABELS: [&str; 10] = [
    "user",
    "metadata",
    "requestMetadata",
    "labels",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "cache_control",
    "service_tier",
    "session_id",
];
/// These change which answer is likely, but the recorded one is still possible.
const SAMPLING: [&str; 8] = [
    "temperature",
    "top_p",
    "top_k",
    "topP",
    "topK",
    "seed",
    "presence_penalty",
    "frequency_penalty",
];
const SETTINGS: [&str; 2] = ["generationConfig", "inferenceConfig"];
/// These tie a tool's result to its call.
const CALL_IDS: [&str; 6] =
    ["id", "tool_call_id", "call_id", "tool_use_id", "toolUseId", "approval_request_id"];
/// These hold a tool's own data, in which an `id` means something.
const DATA: [&str; 6] = ["input", "args", "arguments", "response", "json", "output"];
const TOOL_LISTS: [&str; 4] =
    ["tools", "functions", "functionDeclarations", "function_declarations"];
/// Programs often make these lists from sets, whose order changes from run to run.
const SETS: [&str; 3] = ["required", "enum", "include"];

pub fn is_for_model(path: &str, body: &Value) -> bool {
    let names_model = body["model"].is_string()
        || ["/model/", "/models/", "/deployments/"].iter().any(|part| path.contains(part));
    names_model && HISTORY.iter().any(|name| body.get(name).is_some())
}

pub fn history(body: &Value) -> &[Value] {
    match HISTORY.iter().find_map(|name| body.get(name)) {
        Some(Value::Array(items)) => items,
        Some(single) => std::slice::from_ref(single),
        None => &[],
    }
}

pub fn is_instruction(item: &Value) -> bool {
    matches!(item["role"].as_str(), Some("system" | "developer"))
}

/// The instructions, whether they stand beside the history or in it.
pub fn instructions(body: &mut Value) -> impl Iterator<Item = &mut Value> {
    body.as_object_mut().into_iter().flatten().flat_map(|(name, value)| match value {
        _ if INSTRUCTIONS.contains(&name.as_str()) => vec![value],
        Value::Array(items) => items.iter_mut().filter(|item| is_instruction(item)).collect(),
        _ => Vec::new(),
    })
}

/// Removes from `body` what changes from run to run. Its members must be sorted first, so that call
/// ids are always numbered in the same order.
pub fn relax(body: &mut Value) {
    let Some(members) = body.as_object_mut() else { return };
    members.retain(|name, value| {
        let is_default = value.is_null() || (name == "stream" && *value == false);
        !is_default && !LABELS.contains(&name.as_str()) && !SAMPLING.contains(&name.as_str())
    });
    for (name, value) in members.iter_mut() {
        match (name.as_str(), &mut *value) {
            (name, Value::Array(items)) if HISTORY.contains(&name) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(remove_item_id);
                relax_messages(value, &mut HashMap::new());
            }
            (name, _) if HISTORY.contains(&name) => {}
            (name, _) if INSTRUCTIONS.contains(&name) => relax_messages(value, &mut HashMap::new()),
            (name, Value::Object(settings)) if SETTINGS.contains(&name) => {
                settings.retain(|name, _| !SAMPLING.contains(&name.as_str()));
            }
            (name, _) => sort_sets(name, value),
        }
        plain_texts(value);
    }
    members.retain(|_, value| value.as_object().is_none_or(|it| !it.is_empty()));
}

/// Removes an item's id. An item with nothing but an id refers to something that the provider
/// stores, so that id is kept.
fn remove_item_id(item: &mut Map<String, Value>) {
    let is_reference = item.keys().all(|name| name == "id" || name == "type");
    if let Some(id) = item.shift_remove("id").filter(|_| is_reference) {
        item.insert("reference".to_owned(), id);
    }
}

fn is_cache_mark(block: &Value) -> bool {
    block.get("cachePoint").is_some()
}

/// Replaces each call id with a sequence number, which still pairs each result with its call.
fn relax_messages(value: &mut Value, numbers: &mut HashMap<String, usize>) {
    match value {
        Value::Object(members) => {
            members.retain(|name, value| !value.is_null() && name != "cache_control");
            for (name, value) in members {
                if let Some(id) = value.as_str().filter(|_| CALL_IDS.contains(&name.as_str())) {
                    let next = numbers.len() + 1;
                    *value = (*numbers.entry(id.to_owned()).or_insert(next)).into();
                } else if !DATA.contains(&name.as_str()) {
                    relax_messages(value, numbers);
                }
            }
        }
        Value::Array(items) => {
            items.retain(|block| !is_cache_mark(block));
            for item in &mut *items {
                relax_messages(item, numbers);
            }
            // The results of parallel calls may be listed in the order in which they finished.
            let are_results = |a: &Value, b: &Value| answered(a).and(answered(b)).is_some();
            items.chunk_by_mut(are_results).for_each(|results| results.sort_by_key(answered));
        }
        _ => {}
    }
}

/// The number of the call whose result `item` is.
fn answered(item: &Value) -> Option<u64> {
    let ids = [
        &item["tool_call_id"],
        &item["tool_use_id"],
        &item["toolResult"]["toolUseId"],
        &item["functionResponse"]["id"],
        item.get("output").map_or(&Value::Null, |_| &item["call_id"]),
    ];
    ids.into_iter().find_map(Value::as_u64)
}

/// Sorts lists of tools, and the lists in their schemas whose order does not matter.
fn sort_sets(name: &str, value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.remove("cache_control");
            members.iter_mut().for_each(|(name, value)| sort_sets(name, value));
        }
        Value::Array(items) => {
            items.retain(|block| !is_cache_mark(block));
            for item in &mut *items {
                sort_sets("", item);
            }
            if SETS.contains(&name) || TOOL_LISTS.contains(&name) {
                items.sort_by_cached_key(Value::to_string);
            }
            if TOOL_LISTS.contains(&name) {
                *value = by_name(std::mem::take(items));
            }
        }
        _ => {}
    }
}

/// Tools under their names, so that a miss can name the one that changed.
fn by_name(tools: Vec<Value>) -> Value {
    let mut named = Map::new();
    for (index, tool) in tools.into_iter().enumerate() {
        let names = [&tool["name"], &tool["function"]["name"], &tool["toolSpec"]["name"]];
        let name = names.into_iter().find_map(Value::as_str).filter(|it| !named.contains_key(*it));
        named.insert(name.map_or_else(|| format!("#{index}"), str::to_owned), tool);
    }
    named.into()
}

/// Parses strings that hold JSON, and normalizes the white space in other strings.
fn plain_texts(value: &mut Value) {
    match value {
        Value::String(text) => {
            let words = || text.split_whitespace().collect::<Vec<_>>().join(" ").into();
            *value = parse_exactly(text).unwrap_or_else(words);
        }
        Value::Array(items) => items.iter_mut().for_each(plain_texts),
        Value::Object(members) => members.values_mut().for_each(plain_texts),
        _ => {}
    }
}
