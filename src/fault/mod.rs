//! What faults select and what they do. Interceptors supply the traffic and the waiting.

pub mod api;
mod bad_tool_call;
mod content;
mod dice;
mod drift;
pub mod error;
pub mod json;
pub mod latency;
mod malformed;
pub mod rate_limit;
pub mod reorder;
mod select;
pub mod slow_stream;
mod token_bloat;
pub mod truncate;

pub use dice::Dice;
pub use select::{Selection, Selector, Traffic};

use self::api::{Api, ToolCall};
use crate::model::{Fault, FaultKind};

/// What a fault made of a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Rewrite {
    Changed(Vec<u8>),
    /// It has nothing for this fault to change, such as the named field.
    Untouched,
    /// The fault needs JSON, and this is not.
    Undecodable,
}

/// Applies a fault that changes content. Any other kind leaves the body untouched.
pub fn rewrite(kind: FaultKind, fault: &Fault, body: &[u8], dice: &Dice) -> Rewrite {
    let edit = |change: &dyn Fn(&str) -> Option<String>| match json::document(body) {
        Some(text) => change(text).map_or(Rewrite::Untouched, |text| Rewrite::Changed(text.into())),
        None => Rewrite::Undecodable,
    };
    match kind {
        FaultKind::Drift => edit(&|text| drift::apply(fault, text, dice)),
        FaultKind::Set => {
            edit(&|text| json::set(text, fault.field.as_ref()?, fault.value.as_ref()?.as_str()))
        }
        FaultKind::Malformed => Rewrite::Changed(malformed::apply(fault, body, dice)),
        FaultKind::TokenBloat => token_bloat::apply(fault, body),
        _ => Rewrite::Untouched,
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
pub fn rewrite_reply(
    kind: FaultKind,
    fault: &Fault,
    asked: &Asked<'_>,
    body: &[u8],
    dice: &Dice,
) -> Rewrite {
    if asked.api == Api::Plain {
        return rewrite(kind, fault, body, dice);
    }
    let Some((text, reply)) = api::parse(body) else { return Rewrite::Undecodable };
    let changed = match kind {
        FaultKind::BadToolCall => bad_tool_call::apply(fault, asked, text, reply, dice),
        FaultKind::RepeatToolCall => api::last_call(asked.request)
            .or_else(|| asked.last_call.cloned())
            .and_then(|call| asked.api.answer_with_call(reply, &call, asked.nonce)),
        _ => return content::apply(kind, fault, text, &reply, dice),
    };
    changed.map_or(Rewrite::Untouched, |text| Rewrite::Changed(text.into()))
}

#[cfg(test)]
pub(crate) fn rewritten(kind: &str, flags: &[(&str, &str)], body: &str) -> Option<String> {
    let fault = Fault::from_flags(kind, flags.iter().copied()).unwrap();
    match rewrite(fault.check().unwrap(), &fault, body.as_bytes(), &Dice::new(&fault, "m", 0)) {
        Rewrite::Changed(body) => Some(String::from_utf8(body).unwrap()),
        _ => None,
    }
}
