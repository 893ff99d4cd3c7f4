//! Values for a field of the form, from the catalogue and from what the bus has shown.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use crate::console::filter::own_body;
use crate::fault::json;
use crate::model::{Event, FaultKind};
use crate::observe::Board;

const BODIES_SEARCHED: usize = 12;
const MAX_BODY_BYTES: usize = 32 << 10;
const MAX_VALUE_BYTES: usize = 40;
const MAX_SUGGESTIONS: usize = 500;

/// What the form's other fields hold, which narrows the suggestions.
pub struct Chosen<'a> {
    pub kind: FaultKind,
    pub agent: &'a str,
    pub on: &'a str,
    pub path: &'a str,
}

pub fn values(form: &Chosen, field: &str, board: &Board) -> Vec<String> {
    let fixed = |values: &[&str]| values.iter().map(|value| (*value).to_owned()).collect();
    let agent = WildMatch::new(if form.agent.is_empty() { "*" } else { form.agent });
    let on = form.on;
    let events = board.recent.iter().rev().map(AsRef::as_ref).filter(|event: &&Event| match on {
        "consume" => event.to.as_ref().is_none_or(|to| agent.matches(to)),
        _ => agent.matches(&event.agent),
    });
    let messages = events.clone().filter(|event| !event.from_interceptor);
    let leaves = || {
        let is_call = matches!(on, "llm" | "tool");
        let bodies = events.clone().filter(move |event| event.from_interceptor == is_call);
        let bodies =
            bodies.map(move |event| if is_call { &event.payload } else { own_body(event) });
        bodies.filter(|body| body.len() <= MAX_BODY_BYTES).take(BODIES_SEARCHED).flat_map(leaves_of)
    };
    let short = |(_, value): &(String, String)| value.len() <= MAX_VALUE_BYTES;
    match field {
        "kind" => fixed(&FaultKind::ALL.map(FaultKind::name)),
        "on" => form.kind.points().iter().map(ToString::to_string).collect(),
        "rate" => fixed(&["1%", "10%", "25%", "50%"]),
        "delay" => fixed(&["200ms", "1s", "5s", "30s"]),
        "factor" => fixed(&["2", "5", "10", "20"]),
        "for" => fixed(&["10s", "30s", "5m", "30m"]),
        "nth" => fixed(&["1", "2", "3", "2-4"]),
        "times" => fixed(&["1", "3", "10"]),
        "conversation" => sorted(events.filter_map(|event| event.conversation.as_ref())),
        "agent" => {
            let intercepted = board.faults.peers(board.now).map(|peer| &peer.hello.agent);
            sorted(intercepted.chain(board.agents.keys()))
        }
        "topic" => {
            sorted(messages.map(|event| &event.message.topic).filter(|topic| !topic.is_empty()))
        }
        "tool" => sorted(events.filter_map(|event| event.tool.as_ref())),
        "type" => sorted(messages.filter_map(|event| event.type_name.as_ref())),
        "where" => deepest_first(
            leaves().filter(short).map(|(path, value)| format!("{path}={}", json::plain(&value))),
        ),
        "field" => deepest_first(leaves().map(|(path, _)| path)),
        "value" => sorted(
            leaves().filter(short).filter(|(path, _)| path == form.path).map(|(_, value)| value),
        ),
        _ => {
            let setting = form.kind.settings().iter().find(|setting| setting.name == field);
            fixed(setting.map_or(&[], |setting| setting.choices))
        }
    }
}

fn leaves_of(body: &[u8]) -> Vec<(String, String)> {
    let Some(text) = &json::opened(body) else { return Vec::new() };
    let leaves = json::leaves(text, json::root(text)).into_iter().take(MAX_SUGGESTIONS);
    leaves.map(|(path, place)| (path, place.value(text).to_owned())).collect()
}

fn sorted<T: Ord + ToString>(values: impl Iterator<Item = T>) -> Vec<String> {
    values.collect::<BTreeSet<_>>().iter().take(MAX_SUGGESTIONS).map(ToString::to_string).collect()
}

/// Sorts nested paths first, because users want a payload field more often than an envelope field.
fn deepest_first(paths: impl Iterator<Item = String>) -> Vec<String> {
    let mut paths = sorted(paths);
    paths.sort_by_key(|path| !path.split('=').next().is_some_and(|path| path.contains('.')));
    paths
}
