//! What an event says, as text that a person can read.

use serde_json::{Map, Value};

use super::filter::own_body;
use crate::fault::json;
use crate::model::Event;
use crate::model::text::{counted, shorten};

/// A longer payload is not parsed, because every visible row is parsed again in each frame.
const MAX_PARSED_BYTES: usize = 64 << 10;
const GIST_CHARS: usize = 400;
/// A string under one of these names is shown without the name.
const TEXTS: [&str; 3] = ["text", "content", "message"];
/// In a request to a model, these fields list all the turns so far. Only the last turn is new.
const HISTORIES: [&str; 3] = ["messages", "contents", "input"];
/// The fields of a model's request or reply in which the text and tool calls are nested.
const CARRIERS: [&str; 15] = [
    "choices",
    "candidates",
    "output",
    "input",
    "prompt",
    "message",
    "content",
    "parts",
    "text",
    "tool_calls",
    "function",
    "functionCall",
    "functionResponse",
    "toolUse",
    "toolResult",
];
const ARGUMENTS: [&str; 3] = ["arguments", "input", "args"];

/// The start of what the event says, on one line.
pub fn gist(event: &Event) -> String {
    let text = said(event, ", ");
    shorten(&text, GIST_CHARS).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The payload's own fields are joined with `separator`. Text keeps its line breaks.
pub fn said(event: &Event, separator: &str) -> String {
    let has_payload = !event.payload.is_empty() || event.from_interceptor;
    let bytes = if has_payload { &event.payload } else { own_body(event) };
    let json = (bytes.len() <= MAX_PARSED_BYTES).then(|| json::opened(bytes)).flatten();
    let value = json.and_then(|text| serde_json::from_str(&text[json::root(&text)]).ok());
    match value {
        Some(Value::Object(members))
            if (event.from_interceptor || event.is_salvaged)
                && members.keys().eq(["fingerprint"]) =>
        {
            let why = if event.is_salvaged { "unreadable body" } else { "text not published" };
            format!("({why}; its {})", members_of(&members, ""))
        }
        Some(value) => {
            let turn = if event.kind.is_llm() { last_turn(&value) } else { String::new() };
            if turn.is_empty() { fields(&value, separator) } else { turn }
        }
        None => as_text(bytes),
    }
}

fn as_text(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(MAX_PARSED_BYTES)];
    let is_cut_only = |error: std::str::Utf8Error| error.error_len().is_none();
    if std::str::from_utf8(start).err().is_none_or(is_cut_only) && !start.contains(&0) {
        String::from_utf8_lossy(start).into_owned()
    } else {
        format!("({} of binary data)", counted(bytes.len() as u64, "byte"))
    }
}

/// The words and tool calls in a model's request or reply. Empty if its shape is not known.
fn last_turn(value: &Value) -> String {
    let joined = |parts: &mut dyn Iterator<Item = &Value>| {
        let texts = parts.map(last_turn).filter(|text| !text.is_empty());
        texts.collect::<Vec<_>>().join("\n")
    };
    match value {
        Value::String(_) => fields(value, ", "),
        Value::Array(turns) if turns.iter().all(|turn| turn.get("role").is_some()) => {
            turns.last().map(last_turn).unwrap_or_default()
        }
        Value::Array(parts) => joined(&mut parts.iter()),
        Value::Object(members) => {
            let arguments = ARGUMENTS.iter().find_map(|name| members.get(*name));
            let newest = HISTORIES.iter().find_map(|name| members.get(*name)?.as_array()?.last());
            match (value["name"].as_str().zip(arguments), newest) {
                (Some((tool, arguments)), _) => {
                    format!("calls {tool}({})", fields(arguments, ", "))
                }
                (None, Some(turn)) => last_turn(turn),
                (None, None) => joined(&mut CARRIERS.iter().filter_map(|name| members.get(*name))),
            }
        }
        _ => String::new(),
    }
}

/// Formats an object without its braces. A string that holds a JSON object is treated the same,
/// because models and tools often answer that way.
fn fields(value: &Value, separator: &str) -> String {
    match value {
        Value::Null => String::new(),
        Value::Object(members) => members_of(members, separator),
        Value::String(text) => embedded(text, separator).unwrap_or_else(|| {
            // A prompt is often an instruction followed by a line of JSON.
            let lines = text.split('\n');
            let lines = lines.map(|line| embedded(line, ", ").unwrap_or_else(|| line.to_owned()));
            lines.collect::<Vec<_>>().join("\n")
        }),
        other => nested(other),
    }
}

/// Formats `text` if all of it is a JSON object or array.
fn embedded(text: &str, separator: &str) -> Option<String> {
    let is_json_like = text.trim_start().starts_with(['{', '[']);
    let value: Value = is_json_like.then(|| serde_json::from_str(text).ok()).flatten()?;
    Some(fields(&value, separator))
}

fn members_of(members: &Map<String, Value>, separator: &str) -> String {
    let member = |(name, value): (&String, &Value)| {
        if TEXTS.contains(&name.as_str()) && value.as_str().is_some_and(|text| !text.is_empty()) {
            fields(value, separator)
        } else {
            format!("{name}: {}", nested(value))
        }
    };
    members.iter().map(member).collect::<Vec<_>>().join(separator)
}

fn nested(value: &Value) -> String {
    // Without quotes, these strings would look like another type, or be invisible.
    let needs_quotes =
        |text: &str| matches!(text, "" | "true" | "false" | "null") || text.parse::<f64>().is_ok();
    match value {
        Value::String(text) if !needs_quotes(text) => text.clone(),
        Value::Object(members) => format!("{{{}}}", members_of(members, ", ")),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(nested).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::EventKind;

    fn gist_of(kind: EventKind, payload: impl Into<Vec<u8>>) -> String {
        let payload = payload.into().into();
        gist(&Event { kind, payload, from_interceptor: true, ..Event::default() })
    }

    #[test]
    fn a_model_call_reads_as_its_last_turn() {
        let function = json!({"name": "refund", "arguments": r#"{"number":1}"#});
        let turns =
            json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]);
        for (payload, expected) in [
            (
                json!({"text": "", "tool_calls": [{"name": "hand_over", "arguments": {}}]}),
                "calls hand_over()",
            ),
            (
                json!({"choices": [{"message": {"content": null, "tool_calls": [{"function": function}]}}]}),
                "calls refund(number: 1)",
            ),
            (
                json!({"content": [{"text": "Wait."}, {"name": "find", "input": {"id": "a"}}]}),
                "Wait. calls find(id: a)",
            ),
            (
                json!({"candidates": [{"content": {"parts": [{"text": r#"{"risk":"low"}"#}]}}]}),
                "risk: low",
            ),
            (json!({"model": "m", "messages": turns}), "Hi"),
            (turns, "Hi"),
            (json!({"text": "Check this.\n{\"total\":5}"}), "Check this. total: 5"),
            (json!({"text": r#"[{"id":"a"}]"#}), "[{id: a}]"),
            (json!({"text": "[sic] {so}"}), "[sic] {so}"),
            (json!({"verdict": "fine"}), "verdict: fine"),
            (json!({"fingerprint": "a1"}), "(text not published; its fingerprint: a1)"),
        ] {
            assert_eq!(gist_of(EventKind::LlmResult, payload.to_string()), expected);
        }
    }

    #[test]
    fn other_payloads_keep_their_nesting_and_their_types() {
        let gist = |payload: &[u8]| gist_of(EventKind::Message, payload);
        let order =
            br#"{"order":{"n":5,"total":"12"},"tags":["a"],"note":"","text":"Thanks,\nAda"}"#;
        assert_eq!(gist(order), r#"order: {n: 5, total: "12"}, tags: [a], note: "", Thanks, Ada"#);
        assert_eq!(gist(br#"{"cut":"sho"#), r#"{"cut":"sho"#);
        assert_eq!(gist(b"\0\0\x07\xff"), "(4 bytes of binary data)");
    }

    #[test]
    fn an_unreadable_body_is_not_shown_as_a_field_named_fingerprint() {
        let payload = r#"{"fingerprint":"a1"}"#.into();
        let event = Event { payload, is_salvaged: true, ..Event::default() };
        assert_eq!(gist(&event), "(unreadable body; its fingerprint: a1)");
    }
}
