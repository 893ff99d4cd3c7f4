//! Decides whether two requests are the same call.
//!
//! A request has three fingerprints, from strict to lenient, and the strictest match wins. So two
//! recorded calls that differ only in what a lenient fingerprint ignores are still told apart.

use std::cmp::Reverse;

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::format::{Asked, Content};
use super::redact::MASK;
use super::{prompt, today};

pub const TIERS: usize = 3;
/// Of all that an MCP client puts in `_meta`, only this changes the answer.
const MCP_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

/// A request as JSON that can be compared.
pub struct Outline {
    /// The method, the path and the query.
    pub target: String,
    pub body: Value,
    pub is_for_model: bool,
}

impl Outline {
    /// The request as it was sent, ignoring only its JSON-RPC id and the order of its members.
    fn strict(asked: &Asked) -> Self {
        let mut body = match &asked.body {
            None => Value::Null,
            Some(Content::Json(value)) => value.clone(),
            Some(Content::Text(text) | Content::Sha256(text)) => text.as_str().into(),
            Some(other) => json!(other),
        };
        rpc_messages(&mut body).for_each(|message| drop(message.remove("id")));
        body.sort_all_objects();
        let is_for_model = prompt::is_for_model(&asked.path, &body);
        Self { target: format!("{} {}", asked.method, asked.path), body, is_for_model }
    }

    /// Leaves out what changes from run to run.
    fn relax(&mut self) {
        self.target = plain_target(&self.target, self.is_for_model);
        if self.is_for_model {
            prompt::relax(&mut self.body);
        } else {
            let params = rpc_messages(&mut self.body).filter_map(|it| it.get_mut("params"));
            params.filter_map(Value::as_object_mut).for_each(relax_params);
            remove_idempotency_keys(&mut self.body);
        }
        self.body.sort_all_objects();
    }

    fn undate(&mut self, day: &str) {
        if self.is_for_model {
            prompt::instructions(&mut self.body).for_each(|it| today::remove(it, day));
        }
    }

    /// The most lenient form of a request that was made on `day`.
    pub fn lenient(asked: &Asked, day: &str) -> Self {
        let mut outline = Self::strict(asked);
        outline.relax();
        outline.undate(day);
        outline
    }

    fn hash(&self) -> u128 {
        xxh3_128(format!("{}\n{}", self.target, self.body).as_bytes())
    }

    /// A hash for each member of the body, or for each of that member's own items. Sorted.
    fn parts(&self) -> Vec<u64> {
        let mut parts = Vec::new();
        for (name, value) in self.body.as_object().into_iter().flatten() {
            let hash = |key: &dyn std::fmt::Display, part: &Value| {
                xxh3_64(format!("{name}\n{key}\n{part}").as_bytes())
            };
            match value {
                Value::Array(items) => {
                    parts.extend(items.iter().enumerate().map(|(at, item)| hash(&at, item)));
                }
                Value::Object(members) => parts.extend(members.iter().map(|it| hash(it.0, it.1))),
                _ => parts.push(hash(&"", value)),
            }
        }
        parts.sort_unstable();
        parts
    }
}

/// The JSON-RPC message that `body` is, or those in its batch.
pub fn rpc_messages(body: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let messages = match body {
        Value::Array(batch) => batch.as_mut_slice(),
        single => std::slice::from_mut(single),
    };
    messages.iter_mut().filter_map(Value::as_object_mut).filter(|it| it.contains_key("jsonrpc"))
}

fn relax_params(params: &mut Map<String, Value>) {
    params.remove("clientInfo");
    if let Some(version) = params.remove("_meta").and_then(|meta| meta.get(MCP_VERSION).cloned()) {
        params.insert("protocolVersion".to_owned(), version);
    }
}

/// Removes the keys that a caller generates for each request, including A2A's message id.
fn remove_idempotency_keys(value: &mut Value) {
    match value {
        Value::Object(members) => {
            if members.contains_key("role") && members.contains_key("parts") {
                members.retain(|name, _| !matches!(name.as_str(), "messageId" | "message_id"));
            }
            members
                .retain(|name, _| name.replace(['_', '-'], "").to_lowercase() != "idempotencykey");
            members.values_mut().for_each(remove_idempotency_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_idempotency_keys),
        _ => {}
    }
}

/// Sorts the query and drops its credentials. A model's path also loses its version, which may be
/// part of the upstream's URL in one run and of the path in the next.
fn plain_target(target: &str, is_for_model: bool) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_version = |part: &&str| {
        part.strip_prefix('v').is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
    };
    let path = match path.split_once(" /") {
        Some((method, rest)) if is_for_model => {
            format!(
                "{method} /{}",
                rest.split('/').skip_while(is_version).collect::<Vec<_>>().join("/")
            )
        }
        _ => path.to_owned(),
    };
    let mut pairs: Vec<_> =
        query.split('&').filter(|pair| !pair.is_empty() && !pair.ends_with(MASK)).collect();
    pairs.sort_by_key(|pair| pair.split('=').next());
    if pairs.is_empty() { path } else { format!("{path}?{}", pairs.join("&")) }
}

pub struct Fingerprints {
    pub tiers: [u128; TIERS],
    target: String,
    /// A hash of the first message that is not an instruction, and the length of the history.
    conversation: (u64, usize),
    parts: Vec<u64>,
}

impl Fingerprints {
    /// For a request that was made on `day`.
    pub fn of(asked: &Asked, day: &str) -> Self {
        let mut outline = Outline::strict(asked);
        let strict = outline.hash();
        outline.relax();
        let relaxed = outline.hash();
        outline.undate(day);
        let history = if outline.is_for_model { prompt::history(&outline.body) } else { &[] };
        let opening = history.iter().find(|item| !prompt::is_instruction(item));
        let opening = opening.map_or(0, |item| xxh3_64(item.to_string().as_bytes()));
        Self {
            tiers: [strict, relaxed, outline.hash()],
            conversation: (opening, history.len()),
            parts: outline.parts(),
            target: outline.target,
        }
    }

    /// How different two requests are. A smaller value means more alike.
    pub fn distance(&self, other: &Self) -> impl Ord + use<> {
        let shared = self.parts.iter().filter(|it| other.parts.binary_search(it).is_ok()).count();
        let apart = (self.parts.len() + other.parts.len()).saturating_sub(2 * shared);
        let alike = self.target.bytes().zip(other.target.bytes()).take_while(|(a, b)| a == b);
        (self.target != other.target, apart, Reverse(shared), Reverse(alike.count()))
    }

    /// The sort key for the file, which keeps the turns of a conversation together and in order.
    pub fn place(&self) -> (&str, (u64, usize), u128) {
        (&self.target, self.conversation, self.tiers[TIERS - 1])
    }
}
