//! Applies `drift`, `set`, `malformed` and `token-bloat` to the content of a model's or an MCP
//! tool's reply. The envelope stays valid, so that the SDK passes the damaged content to the agent.

use std::ops::Range;

use serde_json::Value;

use super::api::{self, Part};
use super::{Dice, Edit, Rewrite, json, rewrite, token_bloat};
use crate::decode::Path;

const STRUCTURED: &str = "result.structuredContent";
/// Where MCP's Python servers put a result that is not an object.
const WRAPPED: &str = "result.structuredContent.result";

/// A place in the reply that holds content.
struct Slot {
    path: String,
    span: Range<usize>,
    content: String,
    in_string: bool,
    is_arguments: bool,
}

impl Slot {
    fn at(text: &str, path: &str, is_arguments: bool) -> Option<Self> {
        let place = json::find(text, path)?;
        let value = place.value(text);
        let (content, in_string) = (json::plain(value), value.starts_with('"'));
        let span = place.member().value.clone();
        (value != "null").then(|| Self {
            path: path.to_owned(),
            span,
            content,
            in_string,
            is_arguments,
        })
    }

    fn document(&self) -> Option<Range<usize>> {
        document_in(&self.content)
    }

    fn has(&self, path: &str) -> bool {
        self.document().is_some_and(|span| json::find(&self.content[span], path).is_some())
    }
}

/// The JSON in `content`, which a model may have put in a code fence or between sentences.
pub fn document_in(content: &str) -> Option<Range<usize>> {
    let between = |(open, close)| Some(content.find(open)?..content.rfind(close)? + 1);
    let mut spans: Vec<_> = [('{', '}'), ('[', ']')].into_iter().filter_map(between).collect();
    spans.sort_by_key(|span| span.start);
    // A span without quotes is data only if it is the whole content: in prose, `[1]` is a footnote.
    let is_data = |part: &str| part.contains('"') || part == content.trim();
    spans.into_iter().find(|span| {
        content
            .get(span.clone())
            .is_some_and(|part| is_data(part) && json::document(part.as_bytes()).is_some())
    })
}

fn slots(text: &str, reply: &Value) -> Vec<Slot> {
    let parts = api::parts(reply).into_iter().filter_map(|part| match part {
        Part::Text { path, .. } => Slot::at(text, &path, false),
        Part::Call { arguments_path, .. } => Slot::at(text, &arguments_path, true),
    });
    let mut slots: Vec<_> = parts.collect();
    let repeats_text = |wrapped: &Slot| {
        wrapped.in_string && slots.iter().any(|slot| slot.content == wrapped.content)
    };
    let wrapped = Slot::at(text, WRAPPED, false).filter(repeats_text);
    slots.extend(wrapped.or_else(|| Slot::at(text, STRUCTURED, false)));
    // Other JSON-RPC answers have no fixed shape, so the whole `result` is the content.
    if slots.is_empty() {
        slots.extend(Slot::at(text, "result", false));
    }
    slots
}

/// Handles a `field` that starts at the root of the body and continues into the JSON inside a
/// string, such as `content.0.text.score`. Returns only that slot and the rest of the path. For any
/// other `field`, it returns its arguments unchanged.
fn narrowed(mut slots: Vec<Slot>, field: Option<&str>) -> (Vec<Slot>, Option<&str>) {
    let inner =
        |slot: &Slot| field?.strip_prefix(&slot.path)?.strip_prefix('.').filter(|_| slot.in_string);
    match slots.iter().position(|slot| inner(slot).is_some()) {
        Some(index) => {
            let slot = slots.swap_remove(index);
            let field = inner(&slot);
            (vec![slot], field)
        }
        None => (slots, field),
    }
}

fn changed_text(rewrite: Rewrite) -> Option<String> {
    match rewrite {
        Rewrite::Changed(content) => String::from_utf8(content).ok(),
        Rewrite::Untouched | Rewrite::Undecodable | Rewrite::Refused(_) => None,
    }
}

/// Changes one field of the JSON in the content. `edit_at` gives the edit for a path in that JSON.
pub fn edit_field(
    field: Option<&str>,
    edit_at: impl FnOnce(Option<&str>) -> Edit,
    text: &str,
    reply: &Value,
    dice: &Dice,
) -> Rewrite {
    let (slots, dotted) = (slots(text, reply), field.map(Path::dotted));
    // Slot paths are dotted, so convert `field` to that form unless a slot has it as written.
    let field = field.filter(|path| slots.iter().any(|slot| slot.has(path))).or(dotted.as_deref());
    let (slots, field) = narrowed(slots, field);
    let edit = edit_at(field);
    let inside = field.is_some_and(|path| slots.iter().any(|slot| slot.has(path)));
    let in_envelope =
        |path: &str| path.split('.').next().is_some_and(|first| reply.get(first).is_some());
    if !inside && field.is_some_and(in_envelope) {
        return rewrite(&edit, text.as_bytes(), dice);
    }
    if !slots.iter().any(|slot| slot.document().is_some()) {
        return Rewrite::Undecodable;
    }
    let splices = splices(slots, |slot| {
        let span =
            slot.document().filter(|_| !inside || field.is_some_and(|path| slot.has(path)))?;
        let changed = changed_text(rewrite(&edit, slot.content[span.clone()].as_bytes(), dice))?;
        Some(json::splice(&slot.content, span, &changed))
    });
    splice_all(text, splices)
}

/// Makes `edit` in each piece of content as a whole, whether or not it is JSON.
pub fn edit_whole(edit: &Edit, text: &str, reply: Value, dice: &Dice) -> Rewrite {
    let slots = slots(text, &reply);
    drop(reply);
    let change = |slot: &Slot| changed_text(rewrite(edit, slot.content.as_bytes(), dice));
    splice_all(text, splices(slots, change))
}

/// Inflates the texts and the usage, and leaves a tool call's arguments as they are.
pub fn bloat(factor: f64, text: &str, reply: Value) -> Rewrite {
    let slots = slots(text, &reply);
    drop(reply);
    let text_factor = token_bloat::text_factor(factor, text.len());
    let mut splices = splices(slots, |slot| match slot {
        Slot { is_arguments: true, .. } => None,
        Slot { in_string: true, .. } => Some(token_bloat::repeated(&slot.content, text_factor)),
        _ => changed_text(token_bloat::apply(factor, slot.content.as_bytes())),
    });
    splices.extend(scaled_usage(text, factor));
    splice_all(text, splices)
}

/// A span of the reply, and what takes its place.
type Splice = (Range<usize>, String);

/// Applies `change` to each slot. Content that is no longer valid JSON is written as a string, so
/// that the envelope stays valid.
fn splices(slots: Vec<Slot>, change: impl Fn(&Slot) -> Option<String>) -> Vec<Splice> {
    let splice = |slot: Slot| {
        let content = change(&slot).filter(|content| *content != slot.content)?;
        drop(slot.content);
        let bare = !slot.in_string && json::document(content.as_bytes()).is_some();
        Some((slot.span, if bare { content } else { json::quoted(&content) }))
    };
    slots.into_iter().filter_map(splice).collect()
}

fn scaled_usage(text: &str, factor: f64) -> Vec<Splice> {
    let usage = api::usage_member(text).and_then(|name| json::find(text, name));
    let Some(usage) = usage else { return Vec::new() };
    let counts = json::leaves(text, usage.member().value.clone());
    let scaled = |(path, place): (String, json::Place)| {
        let count: u64 =
            place.value(text).parse().ok().filter(|_| path.to_lowercase().contains("token"))?;
        Some((place.member().value.clone(), ((count as f64 * factor).round() as u64).to_string()))
    };
    counts.into_iter().filter_map(scaled).collect()
}

fn splice_all(text: &str, mut splices: Vec<Splice>) -> Rewrite {
    splices.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let growth = |(span, value): &Splice| value.len().saturating_sub(span.len());
    let mut changed = String::with_capacity(text.len() + splices.iter().map(growth).sum::<usize>());
    changed.push_str(text);
    for (span, value) in splices {
        changed.replace_range(span, &value);
    }
    if changed == text { Rewrite::Untouched } else { Rewrite::Changed(changed.into()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fault::{Asked, edit_from_flags, rewrite_reply};

    fn applied(kind: &str, flags: &[(&str, &str)], text: &str) -> Rewrite {
        let (edit, dice) = edit_from_flags(kind, flags);
        let asked = Asked { api: api::Api::CHAT, request: b"", last_call: None, nonce: 0 };
        rewrite_reply(&edit, &asked, text.as_bytes(), &dice)
    }

    fn chat(content: &str) -> String {
        json!({"model": "m", "choices": [{"message": {"content": content}}]}).to_string()
    }

    #[test]
    fn json_is_found_in_a_fence_and_prose_is_counted_as_undecodable() {
        let fenced = |score| chat(&format!("See [1].\n```json\n{{\"score\": {score}}}\n```"));
        let drifted = applied("drift", &[("mode", "label")], &fenced("0.9"));
        assert_eq!(drifted, Rewrite::Changed(fenced("\"High\"").into()));
        assert_eq!(applied("drift", &[], &chat("} See [1]. {")), Rewrite::Undecodable);
        let set = applied("set", &[("field", "verdict"), ("value", "1")], &chat("It looks fine."));
        assert_eq!(set, Rewrite::Undecodable);
    }

    #[test]
    fn a_path_means_the_content_first_and_the_envelope_second() {
        let set = |field, content| {
            applied("set", &[("field", field), ("value", "\"x\"")], &chat(content))
        };
        assert_eq!(
            set("model", r#"{"model":1}"#),
            Rewrite::Changed(chat(r#"{"model":"x"}"#).into())
        );
        assert_eq!(set("choices.0.message.content", "{}"), Rewrite::Changed(chat("x").into()));
        assert_eq!(set("choices.0.message.content.new", "{}"), set("new", "{}"));
        assert_eq!(set("$.choices[0].message.content.new", "{}"), set("new", "{}"));
        assert_eq!(set("new", "{}"), Rewrite::Changed(chat(r#"{"new":"x"}"#).into()));
    }

    #[test]
    fn both_forms_of_an_mcp_result_change_alike() {
        let result = |n: &str| {
            let text = json::quoted(&format!(r#"{{"n":{n}}}"#));
            format!(
                r#"{{"result":{{"content":[{{"type":"text","text":{text}}}],"structuredContent":{{"n":{n}}}}}}}"#
            )
        };
        let big = "123456789012345678901234567890";
        let expected = result(&format!("{big}00"));
        assert_eq!(
            applied("drift", &[("mode", "scale")], &result(big)),
            Rewrite::Changed(expected.into())
        );
    }

    #[test]
    fn bloat_leaves_a_tool_call_callable() {
        let reply = |tokens: u32| {
            let call =
                json!({"type": "tool_use", "id": "toolu_1", "name": "t", "input": {"text": "a"}});
            json!({"content": [call], "usage": {"output_tokens": tokens}}).to_string()
        };
        assert_eq!(applied("token-bloat", &[], &reply(3)), Rewrite::Changed(reply(30).into()));
    }
}
