//! A model that invents a tool, or gets a real one's arguments wrong.

use serde_json::{Map, Value, json};

use super::api::{self, Part, ToolCall};
use super::{Asked, Dice, json};

const MODES: [&str; 2] = ["name", "arguments"];

/// Corrupts the reply's first tool call. A reply without one is replaced by a bad call, if the
/// request offered tools.
pub fn apply(
    mode: Option<&str>,
    asked: &Asked<'_>,
    text: &str,
    reply: Value,
    dice: &Dice,
) -> Option<String> {
    let renames = mode.or_else(|| dice.pick_mode(&MODES)) == Some("name");
    let first = api::parts(&reply).into_iter().find_map(|part| match part {
        Part::Call { call, name_path, arguments_path } => Some((call, name_path, arguments_path)),
        Part::Text { .. } => None,
    });
    let Some((call, name_path, arguments_path)) = first else {
        let offered = api::first_tool(asked.api, asked.request)?;
        let name = if renames { invented(&offered) } else { offered };
        // An earlier call supplies the provider's id format and a valid signature.
        let earlier = api::last_call(asked.api, asked.request).unwrap_or_default();
        let call = ToolCall { name, arguments: wrong("{}"), ..earlier };
        return asked.api.answer_with_call(reply, &call, asked.nonce);
    };
    if renames {
        return json::set(text, &name_path, &json::quoted(&invented(&call.name)));
    }
    let (place, arguments) = (json::find(text, &arguments_path)?, wrong(&call.arguments));
    let in_string = place.value(text).starts_with('"');
    Some(place.replace(text, &if in_string { json::quoted(&arguments) } else { arguments }))
}

/// Makes up a tool name from `name`. It is kept within the providers' limit of 64 characters,
/// because the agent sends it back in the next request.
fn invented(name: &str) -> String {
    format!("{}_advanced", &name[..name.floor_char_boundary(55)])
}

/// Valid JSON in which every required argument is missing and every given one is unknown.
fn wrong(arguments: &str) -> String {
    let given: Map<String, Value> = serde_json::from_str(arguments).unwrap_or_default();
    if given.is_empty() {
        return json!({"unexpected_argument": true}).to_string();
    }
    given
        .into_iter()
        .map(|(name, value)| (format!("{name}_input"), value))
        .collect::<Value>()
        .to_string()
}
