//! Brings `drift`, `set`, `malformed` and `token-bloat` to what a model or an MCP tool says,
//! and leaves the envelope whole, so that the SDK hands the damage on to the agent.

use std::ops::Range;

use serde_json::Value;

use super::api::{self, Part};
use super::{Dice, Rewrite, json, rewrite, token_bloat};
use crate::model::{Fault, FaultKind};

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

    /// The JSON in it, which a model may have put in a code fence or between sentences.
    fn document(&self) -> Option<Range<usize>> {
        let content = &self.content;
        let between = |(open, close)| Some(content.find(open)?..content.rfind(close)? + 1);
        let mut spans: Vec<_> = [('{', '}'), ('[', ']')].into_iter().filter_map(between).collect();
        spans.sort_by_key(|span| span.start);
        // In prose, `[1]` is a footnote.
        let is_data = |part: &str| part.contains('"') || part == content.trim();
        spans.into_iter().find(|span| {
            content
                .get(span.clone())
                .is_some_and(|part| is_data(part) && json::document(part.as_bytes()).is_some())
        })
    }

    fn has(&self, path: &str) -> bool {
        self.document().is_some_and(|span| json::find(&self.content[span], path).is_some())
    }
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
    // The answer to any other JSON-RPC request has no set shape.
    if slots.is_empty() {
        slots.extend(Slot::at(text, "result", false));
    }
    slots
}

/// A path from the root of the body may lead on into a text, as in `content.0.text.score`.
fn narrowed(mut slots: Vec<Slot>, fault: &Fault) -> (Vec<Slot>, Fault) {
    let inner = |slot: &Slot| {
        let rest = fault.field.as_ref()?.strip_prefix(&slot.path)?.strip_prefix('.')?;
        slot.in_string.then(|| rest.to_owned())
    };
    match slots.iter().position(|slot| inner(slot).is_some()) {
        Some(index) => {
            let slot = slots.swap_remove(index);
            let fault = Fault { field: inner(&slot), ..fault.clone() };
            (vec![slot], fault)
        }
        None => (slots, fault.clone()),
    }
}

pub fn apply(kind: FaultKind, fault: &Fault, text: &str, reply: &Value, dice: &Dice) -> Rewrite {
    let (slots, fault) = narrowed(slots(text, reply), fault);
    let fault = &fault;
    let changed = |content: &str| match rewrite(kind, fault, content.as_bytes(), dice) {
        Rewrite::Changed(content) => String::from_utf8(content).ok(),
        _ => None,
    };
    let edits = match kind {
        FaultKind::Malformed => edit(&slots, |slot| changed(&slot.content)),
        FaultKind::TokenBloat => {
            let (factor, text_factor) = token_bloat::factors(fault, text.len());
            let mut edits = edit(&slots, |slot| match slot {
                Slot { is_arguments: true, .. } => None,
                Slot { in_string: true, .. } => {
                    Some(token_bloat::repeated(&slot.content, text_factor))
                }
                _ => changed(&slot.content),
            });
            edits.extend(scaled_usage(text, factor));
            edits
        }
        _ => {
            let field = fault.field.as_deref();
            let inside = field.is_some_and(|path| slots.iter().any(|slot| slot.has(path)));
            let has_json = slots.iter().any(|slot| slot.document().is_some());
            let in_envelope =
                |path: &str| path.split('.').next().is_some_and(|first| reply.get(first).is_some());
            if !inside && field.is_some_and(in_envelope) {
                return rewrite(kind, fault, text.as_bytes(), dice);
            }
            if !has_json {
                return Rewrite::Undecodable;
            }
            edit(&slots, |slot| {
                let span = slot
                    .document()
                    .filter(|_| !inside || field.is_some_and(|path| slot.has(path)))?;
                Some(json::splice(&slot.content, span.clone(), &changed(&slot.content[span])?))
            })
        }
    };
    splice_all(text, edits)
}

type Edit = (Range<usize>, String);

/// What is no longer JSON cannot stand in the envelope bare, so it becomes a string.
fn edit(slots: &[Slot], change: impl Fn(&Slot) -> Option<String>) -> Vec<Edit> {
    let edit = |slot: &Slot| {
        let content = change(slot).filter(|content| *content != slot.content)?;
        let bare = !slot.in_string && json::document(content.as_bytes()).is_some();
        Some((slot.span.clone(), if bare { content } else { json::quoted(&content) }))
    };
    slots.iter().filter_map(edit).collect()
}

fn scaled_usage(text: &str, factor: f64) -> Vec<Edit> {
    let Some(usage) = json::find(text, "usage") else { return Vec::new() };
    let counts = json::leaves(text, usage.member().value.clone());
    let scaled = |(path, place): (String, json::Place)| {
        let count: u64 = place.value(text).parse().ok().filter(|_| path.contains("tokens"))?;
        Some((place.member().value.clone(), ((count as f64 * factor).round() as u64).to_string()))
    };
    counts.into_iter().filter_map(scaled).collect()
}

fn splice_all(text: &str, mut edits: Vec<Edit>) -> Rewrite {
    edits.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
    let mut changed = text.to_owned();
    for (span, value) in edits {
        changed.replace_range(span, &value);
    }
    if changed == text { Rewrite::Untouched } else { Rewrite::Changed(changed.into()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn applied(kind: &str, flags: &[(&str, &str)], text: &str) -> Rewrite {
        let fault = Fault::from_flags(kind, flags.iter().copied()).unwrap();
        let reply = serde_json::from_str(text).unwrap();
        apply(fault.check().unwrap(), &fault, text, &reply, &Dice::new(&fault, "m", 0))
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
