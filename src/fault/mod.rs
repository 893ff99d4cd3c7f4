//! Which traffic a fault selects, and what it does to it. The interceptors supply the traffic and
//! carry out any delays.

pub mod api;
mod bad_tool_call;
mod content;
mod dice;
mod drift;
mod effect;
mod encoded;
pub mod error;
pub mod json;
pub mod latency;
mod malformed;
mod match_counter;
pub mod observed;
mod pinned;
pub mod rate_limit;
pub mod reorder;
mod select;
pub mod slow_stream;
mod token_bloat;
pub mod tool_result;
pub mod truncate;

pub use dice::Dice;
pub use effect::{Edit, Effect};
pub use encoded::rewrite_record;
pub use match_counter::MatchCounter;
pub use select::{Selection, Selector, Traffic};

use self::api::{Api, ToolCall};
use crate::decode::{Body, Format};
use crate::model::Message;

/// The result of applying a fault to a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Rewrite {
    Changed(Vec<u8>),
    /// The body has nothing for this fault to change. For example, the named field is missing.
    Untouched,
    /// The fault needs JSON, and the body is not JSON.
    Undecodable,
    /// The record's schema is unavailable or does not allow the change. The string says why.
    Refused(String),
}

/// Makes `edit` in the answer to a call, if that has no provider's envelope around it.
pub fn rewrite(edit: &Edit, body: &[u8], dice: &Dice) -> Rewrite {
    rewrite_body(edit, body, None, dice)
}

/// Makes `edit` in the body of `message`, and keeps its format.
pub fn rewrite_message(edit: &Edit, message: &Message, dice: &Dice) -> Rewrite {
    rewrite_body(edit, message.body(), Some(message), dice)
}

fn rewrite_body(edit: &Edit, body: &[u8], message: Option<&Message>, dice: &Dice) -> Rewrite {
    let in_json = |change: &dyn Fn(&str) -> Option<String>| {
        let Some(opened) = Body::open(body) else { return Rewrite::Undecodable };
        let Some(text) = json::document(&opened.json) else { return Rewrite::Undecodable };
        change(text).map_or(Rewrite::Untouched, |it| Rewrite::Changed(opened.close(it.as_bytes())))
    };
    // Edits that work on any text only need to preserve a schema registry's header.
    let in_frame = |change: &dyn Fn(&[u8]) -> Rewrite| {
        let framed = Body::open(body).filter(|opened| opened.format == Format::Registry);
        let Some(opened) = framed else { return change(body) };
        match change(&opened.json) {
            Rewrite::Changed(text) => Rewrite::Changed(opened.close(&text)),
            other => other,
        }
    };
    match edit {
        Edit::Drift { field, mode } => {
            in_json(&|text| drift::apply(field.as_deref(), mode.as_deref(), text, message, dice))
        }
        Edit::Set { field, value } => in_json(&|text| json::set(text, field, value)),
        Edit::Malformed { mode } => {
            in_frame(&|text| Rewrite::Changed(malformed::apply(mode.as_deref(), text, dice)))
        }
        Edit::TokenBloat { factor } => in_frame(&|text| token_bloat::apply(*factor, text)),
        // Only a model's reply has tool calls, or a reason for stopping.
        Edit::BadToolCall { .. } | Edit::RepeatToolCall | Edit::StopEarly(_) => Rewrite::Untouched,
    }
}

/// What a fault on a reply needs to know of the call.
pub struct Asked<'a> {
    pub api: Api,
    pub request: &'a [u8],
    /// The conversation's latest tool call, for a request that leaves its history to the provider.
    pub last_call: Option<&'a ToolCall>,
    /// Unique to this call.
    pub nonce: u64,
}

/// Like [`rewrite`], but inside the envelope that a provider or MCP puts around the content.
pub fn rewrite_reply(edit: &Edit, asked: &Asked<'_>, body: &[u8], dice: &Dice) -> Rewrite {
    if asked.api == Api::Plain {
        return rewrite(edit, body, dice);
    }
    let Some((text, reply)) = api::parse(body) else { return Rewrite::Undecodable };
    let outcome = |changed: Option<String>| {
        changed.map_or(Rewrite::Untouched, |text| Rewrite::Changed(text.into()))
    };
    match edit {
        Edit::Drift { field, mode } => {
            let edit = |field: Option<&str>| Edit::Drift {
                field: field.map(str::to_owned),
                mode: mode.clone(),
            };
            content::edit_field(field.as_deref(), edit, text, &reply, dice)
        }
        Edit::Set { field, value } => {
            let edit = |inner: Option<&str>| Edit::Set {
                field: inner.unwrap_or(field).to_owned(),
                value: value.clone(),
            };
            content::edit_field(Some(field), edit, text, &reply, dice)
        }
        Edit::Malformed { .. } => match content::edit_whole(edit, text, reply, dice) {
            Rewrite::Changed(reply) => {
                let valid = asked.api.dialect().and_then(|it| it.without_malformed_calls(&reply));
                Rewrite::Changed(valid.map_or(reply, |valid| valid.to_string().into()))
            }
            other => other,
        },
        Edit::TokenBloat { factor } => content::bloat(*factor, text, reply),
        Edit::BadToolCall { mode } => {
            outcome(bad_tool_call::apply(mode.as_deref(), asked, text, reply, dice))
        }
        Edit::StopEarly(stop) => outcome(asked.api.stopped_early(reply, *stop)),
        Edit::RepeatToolCall => outcome(
            api::last_call(asked.api, asked.request)
                .or_else(|| asked.last_call.cloned())
                .and_then(|call| asked.api.answer_with_call(reply, &call, asked.nonce)),
        ),
    }
}

/// The edit that these flags ask for, and its dice for one message.
#[cfg(test)]
fn edit_from_flags(kind: &str, flags: &[(&str, &str)]) -> (Edit, Dice) {
    let fault = crate::model::Fault::from_flags(kind, flags.iter().copied()).unwrap();
    (Edit::of(fault.check().unwrap(), &fault).unwrap(), Dice::new(&fault, "m", 0))
}

#[cfg(test)]
pub(crate) fn rewritten(kind: &str, flags: &[(&str, &str)], body: &str) -> Option<String> {
    let (edit, dice) = edit_from_flags(kind, flags);
    match rewrite(&edit, body.as_bytes(), &dice) {
        Rewrite::Changed(body) => Some(String::from_utf8(body).unwrap()),
        Rewrite::Untouched | Rewrite::Undecodable | Rewrite::Refused(_) => None,
    }
}
