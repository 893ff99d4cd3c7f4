//! A live request, as a cassette sees it.

use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::http::request::Parts;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::format::{Asked, Content};
use super::library::{Delivery, Wanted};
use super::matching::Fingerprints;
use super::redact::Redactor;
use super::{prompt, today};
use crate::fault::api::{Api, Request};
use crate::intercept::http::cards;
use crate::intercept::http::resumption::{SESSION, is_mcp};
use crate::intercept::http::target::Target;

pub struct Question {
    /// The request, with its credentials masked.
    pub asked: Asked,
    pub variable: Option<String>,
    pub day: String,
    fingerprints: Fingerprints,
    pub redactor: Redactor,
    pub delivery: Delivery,
    /// The API whose stream format the answer has. Every request from an MCP client counts as MCP.
    pub api: Api,
    /// The tool or the model, for messages.
    pub name: String,
    pub is_for_model: bool,
    /// Whether it is an MCP handshake, an MCP list or a request for an agent card. These do no
    /// work.
    pub is_housekeeping: bool,
    pub is_in_session: bool,
}

pub fn content_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Question {
    pub fn read(head: &Parts, body: &[u8], target: &Target, variable: Option<String>) -> Self {
        let query = head.uri.query().unwrap_or_default();
        let redactor = Redactor::new(target.origins(), target.path(), query, &head.headers);
        let asked = Asked {
            method: head.method.to_string(),
            path: redactor.url(&target.relative(&head.uri)),
            body: (!body.is_empty()).then(|| content(body, content_type(&head.headers), &redactor)),
        };
        let request = Request::read(head.uri.path(), Some(body));
        let api = match request.as_ref().map(|request| request.api) {
            Some(Api::Rpc) if is_mcp(&head.headers) => Api::Mcp,
            api => api.unwrap_or(Api::Mcp),
        };
        let name = request.as_ref().and_then(|it| it.model.as_deref().or(it.tool.as_deref()));
        let name = name.or(asked.json()["method"].as_str()).unwrap_or("the model").to_owned();
        let day = today::day();
        Self {
            fingerprints: Fingerprints::of(&asked, &day),
            is_for_model: api.is_model() || prompt::is_for_model(&asked.path, asked.json()),
            delivery: head.extensions.get().copied().unwrap_or_default(),
            is_housekeeping: request.is_none() || cards::is_asked_for(head, body),
            is_in_session: head.headers.contains_key(SESSION),
            asked,
            variable,
            day,
            redactor,
            api,
            name,
        }
    }

    pub fn wanted(&self) -> Wanted<'_> {
        Wanted { variable: self.variable.as_deref(), fingerprints: &self.fingerprints }
    }

    /// Its JSON-RPC message, or else null.
    pub fn rpc(&self) -> &Value {
        Some(self.asked.json()).filter(|it| it.get("jsonrpc").is_some()).unwrap_or(&Value::Null)
    }
}

fn content(body: &[u8], content_type: &str, redactor: &Redactor) -> Content {
    // The boundary between the parts of an upload is random.
    let boundary = content_type.split_once("boundary=").and_then(|it| it.1.split(';').next());
    let boundary = boundary.map(|it| it.trim().trim_matches('"')).filter(|it| !it.is_empty());
    if boundary.is_none()
        && let Some(content) = redactor.content(body, content_type)
    {
        return content;
    }
    let (mut hasher, mut from) = (Sha256::new(), 0);
    if let Some(boundary) = boundary {
        for at in memchr::memmem::find_iter(body, boundary) {
            hasher.update(&body[from..at]);
            from = at + boundary.len();
        }
    }
    Content::Sha256(hex::encode(hasher.chain_update(&body[from..]).finalize()))
}
