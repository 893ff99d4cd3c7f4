//! The names that decide which traffic a seed hits and which field it picks.
//!
//! They never change, so that an experiment hits the same messages in every release. Everything
//! else that a fault knows of a message comes from the decoder and its table of roles.

use super::json;
use crate::model::Message;

pub const IDS: [&str; 4] = ["id", "eventid", "messageid", "msgid"];
pub const TYPES: [&str; 4] = ["type", "eventtype", "messagetype", "kind"];
pub const TOOLS: [&str; 2] = ["tool", "toolname"];
/// `drift` picks under the first of these that is present.
pub const PAYLOADS: [&str; 2] = ["payload", "data"];
/// If there is no such member, `drift` picks among all fields except these.
pub const NEVER_PICKED: [&str; 9] =
    ["id", "ts", "agent", "to", "type", "conversation", "parent_id", "seq", "idempotency_key"];

/// The value of the first of `names` found at the top level of `document`, or else in the headers.
/// Letter case, `_` and `-` are ignored.
pub fn field(names: &[&str], document: Option<&str>, message: Option<&Message>) -> Option<String> {
    let is = |given: &str, name: &str| {
        let letters = given.chars().filter(|c| !matches!(c, '_' | '-'));
        letters.map(|c| c.to_ascii_lowercase()).eq(name.chars())
    };
    let in_body = document.and_then(|text| {
        let members = json::members(text, json::root(text));
        let member = names.iter().find_map(|name| members.iter().find(|m| is(&m.name, name)))?;
        Some(&text[member.value.clone()]).filter(|value| *value != "null").map(json::plain)
    });
    in_body.or_else(|| {
        names.iter().find_map(|name| {
            let mut headers = message?.headers();
            let (_, value) =
                headers.find(|(given, _)| is(given.trim_start_matches("ce_"), name))?;
            Some(String::from_utf8_lossy(value?).into_owned())
        })
    })
}
