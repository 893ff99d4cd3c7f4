//! OpenTelemetry spans, in any of their layouts and conventions. `docs/traces.md` has the rules.
//!
//! Each span is read on its own here. Whatever depends on the rest of its trace is left to the
//! observer.

mod content;
mod fields;
mod layouts;
mod names;
pub mod protobuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use content::Content;
pub use fields::{Fields, visit_attributes};
pub use layouts::find;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::draft::Draft;
use super::envelope::{Reading, opaque};
use super::json::{self, Member};
use super::path::{Path, follow};
use super::search::Rank;
use super::value::{self, Raw};
use super::{MAX_BATCH, MAX_DEPTH, Role, broken};
use crate::model::{Event, EventKind, Extra, Operation, Span, Text, Timestamp};

pub const FORMAT: &str = "OpenTelemetry spans";

/// Where a role's value was found.
type Found<'a> = (Role, Path, Raw<'a>);

/// How many spans an export in OTLP JSON holds, or why the decoder could not read it.
pub fn count_in_export(export: &str) -> Result<usize, String> {
    if json::is_deeper_than(export, MAX_DEPTH) {
        return Err(format!("JSON nested more than {MAX_DEPTH} deep"));
    }
    // Check this first, because the parser's error for another type of JSON would quote the input.
    if !export.starts_with('{') {
        return Err("it is not a JSON object".to_owned());
    }
    let members = json::parse(export).map_err(|error| broken(&error))?;
    let is_export = |it: &Member<'_>| matches!(it.key, "resourceSpans" | "resource_spans");
    match find(&members).filter(|_| members.iter().any(is_export)).map(|spans| spans.len()) {
        Some(count) if count > MAX_BATCH => Err(format!("it has more than {MAX_BATCH} spans")),
        Some(count) => Ok(count),
        None if members.is_empty() => Ok(0),
        None => Err("it has no list of `resourceSpans`".to_owned()),
    }
}

/// Adds an event for each span. Also returns an error if the SDK dropped a span's token counts.
pub fn read(
    spans: &[Fields<'_>],
    reading: &mut Reading<'_>,
    events: &mut Vec<Event>,
) -> Result<(), String> {
    // Logfire announces a span when it starts, and sends it again under another id when it ends.
    let is_pending = |span: &&Fields<'_>| {
        span.text(&["logfire.span_type"]).is_some_and(|it| it == "pending_span")
    };
    events.extend(spans.iter().filter(|span| !is_pending(span)).map(|span| event(span, reading)));
    if spans.iter().any(has_lost_its_answer) {
        let cause = "the SDK dropped a model call's tokens from its span";
        return Err(format!("{cause}; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"));
    }
    Ok(())
}

fn event(fields: &Fields<'_>, reading: &mut Reading<'_>) -> Event {
    let (message, operation) = (reading.message, operation(fields));
    let mut draft = Draft::default();
    let mut found = roles(fields, operation, reading);
    found.retain(|(role, _, raw)| draft.fill(*role, *raw));
    survey(&found, reading);
    add_breakdown(fields, &mut draft);
    let path_of = |role| found.iter().find(|it| it.0 == role).map(|it| it.1.to_string());
    let is_from = |role, keys: &[&str]| path_of(role).is_none_or(|path| keys.contains(&&*path));

    let is_whole = !has_lost_its_answer(fields);
    let mut content = if is_whole { content::of(fields, operation) } else { Content::default() };
    if let Some(raw) = draft.payload {
        content.output = opaque(raw.written().as_bytes());
    }
    let has_content = !content.input.is_empty() || !content.output.is_empty();
    let has_failed = has_failed(fields);
    let payload =
        if has_failed { content::failure(fields, content.output) } else { content.output };
    let mut event = draft.finish(message, payload);
    event.kind = match operation {
        _ if has_failed => EventKind::Error,
        Operation::Model => EventKind::LlmResult,
        Operation::Tool => EventKind::ToolResult,
        Operation::Agent | Operation::Other => EventKind::Message,
    };
    event.latency = event.ts.and_then(|start| duration(fields, start));
    (event.id, event.parent_id) = (event.id.and_then(plain_id), event.parent_id.and_then(plain_id));

    let trace = fields.text(names::TRACE).and_then(|id| plain_id(value::name(&id)));
    let trace_key = trace.as_ref().map_or(0, |id| xxh3_64(id.as_bytes()));
    let key = |id: &Option<Text>| Some(xxh3_64_with_seed(id.as_ref()?.as_bytes(), trace_key));
    let conversation = std::mem::replace(&mut event.conversation, trace);
    event.extra = Some(Box::new(Extra::Span(Span {
        trace: trace_key,
        key: key(&event.id),
        parent: key(&event.parent_id),
        operation,
        agent: (!is_from(Role::Agent, names::SERVICE)).then(|| event.agent.clone()),
        conversation: conversation.filter(|_| !is_from(Role::Conversation, names::TRACE)),
        is_agent_guessed: is_from(Role::Agent, names::NAME),
        input: content.input,
        has_content,
        is_reply: content.is_reply && !has_failed,
    })));
    event
}

/// The field for each role: the one that the user has mapped, or else the likeliest.
fn roles<'a, 'r: 'a>(
    fields: &'a Fields<'_>,
    operation: Operation,
    reading: &mut Reading<'r>,
) -> Vec<Found<'a>> {
    let if_it_is = |wanted, keys| if operation == wanted { keys } else { &[][..] };
    let keys: [(Role, &[&[&str]]); 11] = [
        (Role::Id, &[names::ID]),
        (Role::Parent, &[names::PARENT]),
        (Role::Time, &[names::START]),
        (Role::Type, &[&[names::OPERATION], names::NAME]),
        (Role::Agent, &[names::AGENT, if_it_is(Operation::Agent, names::NAME), names::SERVICE]),
        (Role::Conversation, &[names::CONVERSATION, names::TRACE]),
        (Role::Tool, &[names::TOOL, names::NAME].map(|keys| if_it_is(Operation::Tool, keys))),
        (Role::Model, &[names::MODEL]),
        (Role::InputTokens, &[names::INPUT_TOKENS]),
        (Role::OutputTokens, &[names::OUTPUT_TOKENS]),
        (Role::TotalTokens, &[names::TOTAL_TOKENS]),
    ];
    let likeliest = |(role, lists): (Role, &[&[&str]])| {
        let Member { key, value } = lists.iter().find_map(|keys| fields.first(keys))?;
        Some((role, Path::Body(key.to_owned()), Raw::Json(value)))
    };
    let mut found: Vec<_> = keys.into_iter().filter_map(likeliest).collect();
    let message = reading.message;
    for rule in reading.rules.for_topic(&message.topic) {
        let members: Vec<_> = fields.all().collect();
        found.retain(|(role, ..)| *role != rule.role);
        found.extend(rule.paths.iter().find_map(|path| {
            let raw = follow(path, message, &members)?;
            rule.has_matched = true;
            Some((rule.role, path.clone(), raw))
        }));
    }
    found
}

/// Adds the span's counts of cached and reasoning tokens to `draft`.
fn add_breakdown(fields: &Fields<'_>, draft: &mut Draft<'_>) {
    let of_gen_ai = fields.all().filter(|member| member.key.starts_with("gen_ai.usage."));
    let renamed = names::BREAKDOWN
        .iter()
        .filter_map(|(theirs, key)| Some(Member { key, value: fields.first(&[theirs])?.value }));
    of_gen_ai.chain(renamed).for_each(|member| draft.breakdown.add(member));
}

/// Whether the SDK dropped a model call's answer and token counts from its span. An SDK keeps 128
/// attributes by default, and some conventions use several for each message of a prompt. The answer
/// and the counts are set last, so they are the first to be dropped.
fn has_lost_its_answer(fields: &Fields<'_>) -> bool {
    fields.text(names::DROPPED).is_some_and(|count| count != "0")
        && operation(fields) == Operation::Model
        && fields.first(names::INPUT_TOKENS).is_none()
}

fn survey(found: &[Found<'_>], reading: &mut Reading<'_>) {
    reading.notes.format(reading.message, FORMAT);
    if let Some(topic) = reading.notes.topic(reading.message) {
        topic.events += 1;
        for (role, path, raw) in found {
            topic.field(*role, path.to_string(), Rank::default(), *raw);
        }
    }
}

fn operation(fields: &Fields<'_>) -> Operation {
    let named = |key: &&str| match &*fields.text(&[key])?.to_ascii_lowercase() {
        "chat" | "text_completion" | "generate_content" | "embeddings" | "llm" | "embedding"
        | "generation" => Some(Operation::Model),
        "execute_tool" | "tool" => Some(Operation::Tool),
        "invoke_agent" | "agent" => Some(Operation::Agent),
        "create_agent" | "invoke_workflow" | "chain" | "workflow" | "span" | "event"
        | "retriever" | "evaluator" | "guardrail" => Some(Operation::Other),
        _ => None,
    };
    let has = |keys| fields.first(keys).is_some();
    names::KIND.iter().find_map(named).unwrap_or_else(|| {
        if has(names::INPUT_TOKENS) || has(names::OUTPUT_TOKENS) || has(names::MODEL) {
            Operation::Model
        } else if has(names::TOOL) {
            Operation::Tool
        } else {
            Operation::Other
        }
    })
}

fn has_failed(fields: &Fields<'_>) -> bool {
    // 2 is OTLP's `STATUS_CODE_ERROR`.
    let is_error = |code: &str| code == "2" || code.to_ascii_lowercase().ends_with("error");
    // Jaeger has a tag in place of a status.
    fields.first(&["error"]).is_some_and(|tag| tag.value.trim_matches('"') == "true")
        || names::STATUS.iter().any(|key| fields.text(&[key]).is_some_and(|code| is_error(&code)))
}

fn duration(fields: &Fields<'_>, start: Timestamp) -> Option<std::time::Duration> {
    let end = fields.text(names::END).and_then(|end| value::time(&end));
    end.map(|end| end.since(start)).or_else(|| {
        names::DURATION.iter().find_map(|(key, nanos_each)| {
            let length = fields.text(&[key])?.parse::<f64>().ok()?;
            Some(std::time::Duration::from_nanos((length * nanos_each) as u64))
        })
    })
}

/// Normalises an id that is in base64 or starts with `0x` to plain hexadecimal. Returns `None` for
/// an id of all zeros, which means "no id".
fn plain_id(id: Text) -> Option<Text> {
    let is_base64 = matches!(id.len(), 12 | 24) && id.ends_with('=');
    let bytes = is_base64.then(|| BASE64_STANDARD.decode(&id).ok()).flatten();
    let bare = id.strip_prefix("0x").map(Text::from);
    let id = bytes.map(|bytes| hex::encode(bytes).into()).or(bare).unwrap_or(id);
    (id.len() < 16 || id.bytes().any(|digit| digit != b'0')).then_some(id)
}

/// Whether a field has a value. Exports from tables write an empty string or null for a missing
/// one.
fn is_set(value: &str) -> bool {
    !matches!(value, "null" | "\"\"")
}

/// The objects in an array.
fn objects(array: &str) -> impl Iterator<Item = Vec<Member<'_>>> {
    let items = if array.starts_with('[') { json::items(array).ok() } else { None };
    items.into_iter().flatten().map(json::members)
}
