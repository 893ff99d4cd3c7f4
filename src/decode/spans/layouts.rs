//! Finds the spans in an object: OTLP, a download from Tempo or Jaeger, or one flat span.

use std::rc::Rc;

use foldhash::HashMap;

use super::fields::{Fields, List, is_observation};
use super::{names, objects};
use crate::decode::MAX_BATCH;
use crate::decode::json::{self, Member};

/// An object that only wraps a trace has few members, and an ordinary event seldom has so few.
const MAX_WRAPPER_MEMBERS: usize = 3;

/// The spans in an object, or `None` if it is not a span or a trace. Lists are cut off just past
/// `MAX_BATCH`, which is enough for the caller to reject them.
#[inline]
pub fn find<'a>(members: &[Member<'a>]) -> Option<Vec<Fields<'a>>> {
    // This runs for every event, so rule most of them out by their keys alone.
    let is_sign = |member: &Member<'_>| {
        is_group(member.key)
            || is_start(member.key)
            || matches!(member.key, "spans" | "batches")
            || is_wrapper(member, members.len())
    };
    if !members.iter().any(is_sign) {
        return None;
    }
    let mut spans = Vec::new();
    let is_otlp = collect(members, &Rc::default(), false, &mut spans);
    (is_otlp || !spans.is_empty()).then_some(spans)
}

/// The keys under which OTLP groups its spans, in its present and its older versions.
fn is_group(key: &str) -> bool {
    matches!(
        key,
        "resourceSpans"
            | "resource_spans"
            | "scopeSpans"
            | "scope_spans"
            | "instrumentationLibrarySpans"
            | "instrumentation_library_spans"
    )
}

fn is_start(key: &str) -> bool {
    names::START.contains(&key)
}

/// Whether `member` may be the wrapper that Jaeger's or Tempo's query API puts around traces.
/// `members` is the number of members in its object.
fn is_wrapper(member: &Member<'_>, members: usize) -> bool {
    match member.key {
        "data" | "traces" if member.value.starts_with('[') => true,
        "data" | "trace" | "result" => members <= MAX_WRAPPER_MEMBERS,
        _ => false,
    }
}

/// Whether the object is one span. An ordinary event may also have a span id and a start time, so
/// attributes or an operation name are required too.
fn is_flat_span(members: &[Member<'_>]) -> bool {
    let has = |keys: &[&str]| members.iter().any(|member| keys.contains(&member.key));
    let context = || json::members(json::get(members, "context").unwrap_or_default());
    let is_attribute =
        |it: &Member<'_>| ["attributes.", "gen_ai.", "llm."].iter().any(|p| it.key.starts_with(p));
    is_observation(members)
        || has(names::START)
            && (has(names::ID) || json::get(&context(), "span_id").is_some())
            && (has(names::ATTRIBUTES)
                || has(&["operationName"])
                || members.iter().any(is_attribute))
}

/// Adds the spans in or below an object to `spans`. Returns whether it found an OTLP group, such as
/// `resourceSpans`.
fn collect<'a>(
    members: &[Member<'a>],
    resource: &Rc<List<'a>>,
    is_in_otlp: bool,
    spans: &mut Vec<Fields<'a>>,
) -> bool {
    if !is_in_otlp && is_flat_span(members) {
        spans.push(Fields::new(members, resource));
        return false;
    }
    let own = json::get(members, "resource").map(|it| List::of_resource(&json::members(it)).into());
    let resource = own.as_ref().unwrap_or(resource);
    let mut is_otlp = false;
    for member @ &Member { key, value } in members {
        if key == "spans" {
            add_spans(value, members, resource, is_in_otlp, spans);
        } else if is_group(key) && value.starts_with('[') {
            is_otlp = true;
            for group in objects(value) {
                collect(&group, resource, true, spans);
            }
        } else if (key == "batches" || is_wrapper(member, members.len()))
            // `pans"` matches the end of both `"spans"` and keys such as `"scopeSpans"`.
            && (value.contains("pans\"") || value.contains("\"batches\""))
        {
            for inner in objects(value).chain([json::members(value)]) {
                is_otlp |= collect(&inner, resource, false, spans);
            }
        }
    }
    is_otlp
}

/// Adds the spans in `array`, a member of `owner`. In Jaeger, `owner` also holds `processes`, which
/// are its equivalent of resources.
fn add_spans<'a>(
    array: &'a str,
    owner: &[Member<'a>],
    resource: &Rc<List<'a>>,
    is_in_otlp: bool,
    spans: &mut Vec<Fields<'a>>,
) {
    let processes = json::members(json::get(owner, "processes").unwrap_or_default());
    let process = |it: &Member<'a>| (it.key, List::of_resource(&json::members(it.value)).into());
    let processes: HashMap<_, Rc<_>> = processes.iter().map(process).collect();
    let room = (MAX_BATCH + 1).saturating_sub(spans.len());
    for members in objects(array).filter(|it| is_in_otlp || is_flat_span(it)).take(room) {
        let process = json::get(&members, "processID").map(|id| id.trim_matches('"'));
        let resource = process.and_then(|id| processes.get(id)).unwrap_or(resource);
        spans.push(Fields::new(&members, resource));
    }
}
