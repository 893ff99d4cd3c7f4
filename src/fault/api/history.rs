//! The whole history in a request's body. Reading it is costly, so it is done only on demand.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::dialect::Prompt;
use super::kind::Api;
use super::object::{Object, elements, value};
use super::turn::{Item, Speaker, ToolCall, pair_by_order};
use crate::fault::json;

pub(super) fn raw_items<'a>(prompt: &Prompt<'a>) -> Vec<&'a RawValue> {
    prompt.history.map(elements).unwrap_or_default()
}

/// Every item of a request to a model, oldest first. Instructions that the API keeps outside
/// the history come first, as an item of their own.
pub fn history(api: Api, request: &[u8]) -> Vec<Item> {
    let Some(dialect) = api.dialect() else { return Vec::new() };
    let prompt = dialect.prompt(&Object::read(request));
    let rest = raw_items(&prompt).into_iter().map(|raw| dialect.item(&value(raw)));
    let system =
        prompt.system.map(|text| Item { speaker: Speaker::System, text, ..Item::default() });
    let mut items: Vec<_> = system.into_iter().chain(rest).collect();
    if dialect.pairs_by_order() {
        pair_by_order(&mut items);
    }
    let mut tools = HashMap::new();
    for item in &mut items {
        tools.extend(item.calls.iter().map(|call| (call.id.clone(), call.name.clone())));
        for result in &mut item.results {
            result.tool = tools.get(&result.call_id).cloned().or(result.tool.take());
        }
    }
    items
}

/// Returns `request` with the content of one tool result replaced, and every other byte unchanged.
/// The result is `history(api, request)[item].results[result]`. If `failed` is set, it is also
/// marked as an error, in APIs that have such a flag.
pub fn with_result(
    api: Api,
    request: &[u8],
    (item, result): (usize, usize),
    content: &str,
    failed: bool,
) -> Option<Vec<u8>> {
    let (dialect, text) = (api.dialect()?, std::str::from_utf8(request).ok()?);
    let prompt = dialect.prompt(&Object::read(request));
    let raw = *raw_items(&prompt).get(item.checked_sub(prompt.system.is_some().into())?)?;
    dialect.item(&value(raw)).results.get(result)?;
    let changed = dialect.with_result(raw.get(), result, content, failed)?;
    Some(json::splice(text, json::span_in(text, raw.get()), &changed).into())
}

/// The id of the stored history that a request continues. The flag is true if the id names a
/// conversation, and false if it names one reply.
pub fn continued(api: Api, request: &[u8]) -> Option<(String, bool)> {
    let Prompt { follows, conversation, .. } = api.dialect()?.prompt(&Object::read(request));
    let id = |it: Value| Some(it.get("id").unwrap_or(&it).as_str()?.to_owned());
    follows.map(|id| (id, false)).or_else(|| Some((id(conversation?)?, true)))
}

/// The latest tool call in a request's history.
pub fn last_call(api: Api, request: &[u8]) -> Option<ToolCall> {
    let dialect = api.dialect()?;
    let items = raw_items(&dialect.prompt(&Object::read(request)));
    items.into_iter().rev().find_map(|raw| dialect.item(&value(raw)).calls.pop())
}

/// The name of the first tool that a request offers to the model.
pub fn first_tool(api: Api, request: &[u8]) -> Option<String> {
    api.dialect()?.tools(&Object::read(request)).first().map(ToString::to_string)
}
