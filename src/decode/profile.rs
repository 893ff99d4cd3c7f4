//! Recognises well-known envelope formats, and applies each one's rules on top of the usual field
//! names.

use super::json::{self, Member};
use super::names::{self, Scope};
use super::search::{Candidate, Place, Search};
use super::value::Raw;
use super::{Role, native, path, transcript};
use crate::model::{AnswerPart, Event, EventKind, Message};

/// The objects in which A2A wraps a message, from JSON-RPC inwards.
const A2A_WRAPPERS: [&str; 8] =
    ["params", "result", "message", "task", "status", "statusUpdate", "artifactUpdate", "artifact"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// faultdeck's own envelope. If `strict`, the object has only native fields. Otherwise it has
    /// an `agent` field, and some fields that are not native.
    Native {
        strict: bool,
    },
    CloudEvents,
    CloudEventsBinary,
    Dapr,
    A2a,
    AutoGen,
    Adk,
    /// A line of a file that holds one turn of a chat.
    Transcript,
    /// One step of a trace, as `LangSmith` exports it.
    Run,
    Other,
}

impl Profile {
    pub fn of(message: &Message, members: &[Member<'_>]) -> Self {
        let has = |key| json::get(members, key).is_some();
        let is_binary = |name| {
            names::cloud_attribute(name).is_some_and(|name| {
                name.eq_ignore_ascii_case("specversion") || name.eq_ignore_ascii_case("id")
            })
        };
        if has("specversion") {
            if has("pubsubname") { Self::Dapr } else { Self::CloudEvents }
        } else if message.headers().any(|(name, _)| is_binary(name)) {
            Self::CloudEventsBinary
        } else if members.iter().all(|member| native::is_field(member.key))
            // With none of these three fields, a `state` could just as well belong to an order.
            && (!has("state") || ["agent", "conversation", "payload"].into_iter().any(has))
            && !members.is_empty()
        {
            Self::Native { strict: true }
        } else if has("agent") {
            Self::Native { strict: false }
        } else if has("models_usage") {
            Self::AutoGen
        } else if is_a2a(members) {
            Self::A2a
        } else {
            Self::of_transcript(message, members).unwrap_or(Self::Other)
        }
    }

    fn of_transcript(message: &Message, members: &[Member<'_>]) -> Option<Self> {
        let has = |key| json::get(members, key).is_some();
        members.iter().find_map(|member| match member.key {
            "invocationId" | "invocation_id" if has("author") => Some(Self::Adk),
            "run_type" if has("start_time") || has("inputs") => Some(Self::Run),
            // Only in files. On a bus, the topic identifies the sender better than a chat role
            // does.
            "message" if message.topic.is_empty() && transcript::is_turn(member.value) => {
                Some(Self::Transcript)
            }
            _ => None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Native { strict: true } => "native envelope",
            Self::CloudEvents => "CloudEvents, structured",
            Self::CloudEventsBinary => "CloudEvents, binary",
            Self::Dapr => "Dapr",
            Self::A2a => "A2A",
            Self::AutoGen => "AutoGen",
            Self::Adk => "ADK",
            Self::Transcript => "chat transcript",
            Self::Run => "LangSmith run",
            Self::Native { strict: false } | Self::Other => "JSON",
        }
    }

    pub fn is_cloud_event(self) -> bool {
        matches!(self, Self::CloudEvents | Self::CloudEventsBinary | Self::Dapr)
    }

    /// Adds the body's candidates to `search`, which already holds those from the headers.
    pub fn search<'a>(self, members: &[Member<'a>], search: &mut Search<'a>) {
        let mut vouch = |role, path| {
            let found = path::find(members, path).map(Raw::Json);
            search.candidates.extend(found.map(|raw| Candidate::certain(role, raw, Place::Top)));
        };
        match self {
            Self::Dapr => vouch(Role::To, "topic"),
            Self::AutoGen => vouch(Role::Tool, "content.0.name"),
            _ => {}
        }
        match self {
            Self::A2a => a2a(members, search),
            Self::CloudEventsBinary => search.in_part(members, Scope::Payload, Place::Payload),
            _ => search.in_envelope(members, self != Self::Native { strict: true }),
        }
        match self {
            Self::Native { .. } => {
                // If there is an `event_id`, then `id` identifies something other than the event.
                let has_event_id =
                    ["event_id", "eventId"].iter().any(|key| json::get(members, key).is_some());
                vouch_for(search, |c| {
                    c.place == Place::Top
                        && native::is_field(c.name)
                        && !(has_event_id && c.name == "id")
                });
            }
            Self::AutoGen => vouch_for(search, |c| c.place == Place::Top && c.name == "source"),
            Self::CloudEventsBinary => cloud_event(search, Place::Header),
            Self::CloudEvents | Self::Dapr => cloud_event(search, Place::Top),
            Self::Adk => transcript::search_adk(members, search),
            Self::Transcript => transcript::search_line(members, search),
            Self::Run => transcript::search_run(members, search),
            Self::A2a | Self::Other => {}
        }
    }
}

/// Gives the best rank to the candidates for which `is_certain` is true.
fn vouch_for(search: &mut Search<'_>, is_certain: impl Fn(&Candidate<'_>) -> bool) {
    search.candidates.iter_mut().filter(|c| is_certain(c)).for_each(Candidate::make_certain);
}

fn cloud_event(search: &mut Search<'_>, attributes: Place) {
    // The `sequence` extension counts a source's events across all conversations, so it cannot
    // serve as `seq`.
    search.candidates.retain(|c| c.name != "sequence");
    vouch_for(search, |c| {
        c.place == attributes && matches!(c.name, "id" | "time" | "type" | "data")
    });
    // AutoGen's runtime names the sender in an extension, and the topic instance in `source`.
    if search.candidates.iter().any(|c| c.name == "agagentsendertype") {
        let source = search.candidates.iter_mut().filter(|c| c.name == "source");
        source.for_each(|c| c.role = Role::Conversation);
    }
}

fn is_a2a(members: &[Member<'_>]) -> bool {
    let has = |key| json::get(members, key).is_some();
    let is_bare = (has("parts") && has("messageId"))
        || (has("contextId")
            && (has("artifact")
                || json::get(members, "status").is_some_and(|s| s.starts_with('{'))));
    let only_wraps = || has("jsonrpc") || members.len() == 1 || has("configuration");
    let mut wrappers = members.iter().filter(|member| A2A_WRAPPERS.contains(&member.key));
    is_bare || (only_wraps() && wrappers.any(|member| is_a2a(&json::members(member.value))))
}

/// The objects that an A2A envelope wraps, at any depth. Empty for other kinds of envelope.
pub fn wrapped<'a>(members: &[Member<'a>]) -> Vec<&'a str> {
    let inner = |members: &[Member<'a>]| {
        let wrappers = members.iter().filter(|member| A2A_WRAPPERS.contains(&member.key));
        wrappers.map(|member| member.value).collect::<Vec<_>>()
    };
    let mut found = if is_a2a(members) { inner(members) } else { Vec::new() };
    let mut opened = 0;
    while let Some(object) = found.get(opened) {
        found.extend(inner(&json::members(object)));
        opened += 1;
    }
    found
}

pub fn adjust_a2a(event: &mut Event, members: &[Member<'_>]) {
    if let Some(role) = event.agent.strip_prefix("ROLE_") {
        event.agent = role.to_lowercase().into();
    }
    if matches!(event.state.as_deref(), Some("failed" | "TASK_STATE_FAILED")) {
        event.kind = EventKind::Error;
    }
    // A task repeats its latest message each time it is polled, and that is not a duplicate.
    let is_task = |it: &[Member<'_>]| ["id", "status"].iter().all(|k| json::get(it, k).is_some());
    if is_task(members) || wrapped(members).iter().any(|inner| is_task(&json::members(inner))) {
        event.part = Some(AnswerPart::Repeatable);
    }
}

/// Adds the candidates of an A2A object. The `id` of a JSON-RPC request or of a task repeats across
/// events, so it is not used as the event's id.
fn a2a<'a>(members: &[Member<'a>], search: &mut Search<'a>) {
    for &Member { key, value } in members {
        let role = match key {
            "messageId" => Role::Id,
            "contextId" => Role::Conversation,
            "timestamp" => Role::Time,
            "role" => Role::Agent,
            "state" => Role::State,
            "kind" | "method" => Role::Type,
            "parts" => Role::Payload,
            "metadata" => {
                search.in_part(&json::members(value), Scope::Context, Place::Wrapper);
                continue;
            }
            _ => {
                if A2A_WRAPPERS.contains(&key) {
                    a2a(&json::members(value), search);
                }
                continue;
            }
        };
        let mut candidate = Candidate::certain(role, Raw::Json(value), Place::Top);
        if role == Role::Agent {
            // A2A's `role` is only `user` or `agent`, so rank it below any real name.
            candidate.rank.likelihood = u8::MAX;
        }
        search.candidates.push(candidate);
    }
    if json::get(members, "jsonrpc").is_some() || json::get(members, "contextId").is_some() {
        search.wrappers.extend(["id", "jsonrpc"].iter().filter_map(|key| json::get(members, key)));
    }
}
