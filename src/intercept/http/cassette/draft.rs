//! Collects an answer while it is being recorded, and decides whether to keep it.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::header::HeaderMap;
use hyper::http::response::Parts;
use serde_json::Value;
use tokio::time::Instant;

use super::format::{Answer, Binary, Call, Content};
use super::question::{Question, content_type};
use super::redact::{MASK, is_secret_header};
use crate::fault::api::{self, Api, Assembly, Framing, Splitter};
use crate::intercept::http::coding::Decoder;
use crate::intercept::http::resumption::{Bookmark, SESSION};
use crate::intercept::http::watch::framing;

/// The limit is high because a stream takes about 250 bytes for each token.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const RPC_INTERNAL_ERROR: i64 = -32603;
const FINAL_TASK_STATES: [&str; 5] = ["completed", "failed", "canceled", "cancelled", "rejected"];
/// Some providers answer 400 to a bad key or an empty account.
const ACCOUNT_TROUBLE: [&str; 5] = ["api key", "api_key", "credit", "billing", "quota"];
/// Headers whose names contain one of these are specific to one connection or time, and not kept.
const PASSING_HEADERS: &str = "date server content-length content-encoding age vary via alt-svc \
    expires cache cf- nel report-to strict-transport x-amz-id request-id requestid trace ratelimit \
    rate-limit time x-accel x-powered-by";

pub struct Draft {
    pub question: Question,
    sent: Instant,
    status: u16,
    headers: HeaderMap,
    decoder: Option<Decoder>,
    size: usize,
    body: Gathered,
    /// The last event of an A2A stream has come.
    is_a2a_over: bool,
    pub bookmark: Bookmark,
}

enum Gathered {
    Whole(Vec<u8>),
    Events(Splitter, Vec<Vec<u8>>, Assembly),
}

/// Whether an answer with this status would be the same on another day, and with another key.
fn is_lasting(status: u16, question: &Question) -> bool {
    match status {
        200..=299 => true,
        _ if question.is_for_model => matches!(status, 400 | 413 | 422),
        // Within an MCP session, these mean that the session has expired.
        400 | 404 => !question.is_in_session,
        // A 304 depends on a header, and headers are not matched.
        304 | 401..=403 | 407 | 408 | 423..=425 | 429 => false,
        _ => (300..500).contains(&status),
    }
}

impl Draft {
    /// `None` if the status shows that the answer is not to be kept.
    pub fn begin(
        mut question: Question,
        head: &Parts,
        sent: Instant,
        bookmark: Bookmark,
    ) -> Option<Self> {
        let status = head.status.as_u16();
        question.redactor.learn_headers(&head.headers);
        let body = match framing(question.api, &head.headers).filter(|_| head.status.is_success()) {
            Some(it) => {
                Gathered::Events(Splitter::new(it), Vec::new(), Assembly::new(question.api, it))
            }
            None => Gathered::Whole(Vec::new()),
        };
        let (headers, decoder) = (head.headers.clone(), Decoder::new(&head.headers));
        is_lasting(status, &question).then_some(Self {
            question,
            sent,
            status,
            headers,
            decoder,
            size: 0,
            body,
            is_a2a_over: false,
            bookmark,
        })
    }

    /// The error says why the answer cannot be recorded.
    pub fn absorb(&mut self, mut chunk: Bytes) -> Result<(), String> {
        while !chunk.is_empty() {
            let piece = self.decoder.as_mut().and_then(|decoder| decoder.step(&mut chunk));
            let piece = piece.ok_or("its encoding cannot be read")?;
            self.size += piece.len();
            if self.size > MAX_ANSWER_BYTES {
                return Err(format!("it is over {} MiB", MAX_ANSWER_BYTES >> 20));
            }
            match &mut self.body {
                Gathered::Whole(bytes) => bytes.extend_from_slice(&piece),
                Gathered::Events(splitter, events, assembly) => {
                    splitter.push(&piece);
                    while let Some(event) = splitter.next_event() {
                        self.bookmark.advance(event);
                        assembly.absorb(event);
                        self.is_a2a_over |= !self.question.is_for_model && ends_a2a_stream(event);
                        events.push(event.to_vec());
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the last event has arrived. A client may exit then, without waiting for more.
    pub fn has_ended(&self) -> bool {
        self.is_a2a_over || matches!(&self.body, Gathered::Events(_, _, it) if it.ended)
    }

    /// Whether the stream stopped early at a point from which the client can resume it.
    pub fn is_resumable(&self) -> bool {
        self.question.api == Api::Mcp
            && self.bookmark.is_set()
            && matches!(&self.body, Gathered::Events(splitter, _, assembly)
                if !assembly.ended && splitter.unfinished().is_empty())
    }

    /// The call to record. `None` if the answer is incomplete or reports a temporary failure.
    pub fn finish(mut self) -> Option<Call> {
        let body = match std::mem::replace(&mut self.body, Gathered::Whole(Vec::new())) {
            // The answer to a JSON-RPC request would come on another connection.
            Gathered::Whole(_) if self.status == 202 && !self.question.rpc().is_null() => {
                return None;
            }
            Gathered::Whole(bytes) if bytes.is_empty() && !self.question.is_for_model => None,
            Gathered::Whole(bytes) => Some(self.whole(bytes)?),
            Gathered::Events(splitter, mut events, mut assembly) => {
                assembly.absorb(splitter.unfinished());
                events.extend(Some(splitter.unfinished().to_vec()).filter(|it| !it.is_empty()));
                Some(self.events(events, &assembly)?)
            }
        };
        let took_ms = self.sent.elapsed().as_millis() as u64;
        let response = Answer { status: self.status, took_ms, headers: self.kept_headers(), body };
        let Question { day, variable, asked, .. } = self.question;
        Some(Call { recorded: day, variable, request: asked, response })
    }

    /// Whether `reply` reports a failure that may be temporary, and so must not be recorded.
    fn may_pass(&self, reply: &Value) -> bool {
        match self.status {
            _ if !self.question.is_for_model => reply["error"]["code"] == RPC_INTERNAL_ERROR,
            200..=299 => api::failure_status(reply).is_some(),
            _ => {
                let said = reply.to_string().to_lowercase();
                ACCOUNT_TROUBLE.iter().any(|words| said.contains(words))
            }
        }
    }

    fn whole(&self, bytes: Vec<u8>) -> Option<Content> {
        let content_type = content_type(&self.headers);
        let reply = api::parse(&bytes).map(|(_, reply)| reply);
        let is_cut = reply.is_none() && self.question.is_for_model && content_type.contains("json");
        if bytes.is_empty() || is_cut || reply.is_some_and(|reply| self.may_pass(&reply)) {
            return None;
        }
        let readable = self.question.redactor.content(&bytes, content_type);
        Some(readable.unwrap_or(Content::Base64(Binary(bytes))))
    }

    fn events(&self, mut events: Vec<Vec<u8>>, assembly: &Assembly) -> Option<Content> {
        let Question { api, redactor, .. } = &self.question;
        let has_last_event = api.is_model() || *api == Api::Mcp;
        if (has_last_event && !assembly.is_whole()) || self.may_pass(&assembly.reply) {
            return None;
        }
        // A credential may be spread over many events, and shows only when they are put together.
        let framing = framing(*api, &self.headers)?;
        let mut masked = assembly.reply.clone();
        redactor.json(&mut masked);
        if masked != assembly.reply {
            events = api.stream(&masked, framing).unwrap_or(events);
        }
        if framing == Framing::Aws {
            let frame =
                |event: &Vec<u8>| serde_json::from_str(&redactor.text(&framing.data(event)?)).ok();
            return events.iter().map(frame).collect::<Option<_>>().map(Content::Frames);
        }
        let texts = events.iter().map(|event| redactor.event(event));
        Some(Content::Events(match api {
            Api::Mcp => texts.filter_map(|event| without_resumption(&event)).collect(),
            _ => texts.collect(),
        }))
    }

    /// The headers to record. For a model these are only the content type, error type and token
    /// counts, because the rest identify the account and the request.
    fn kept_headers(&self) -> BTreeMap<String, String> {
        let kept = self.headers.iter().filter_map(|(name, value)| {
            let is_wanted = match name.as_str() {
                SESSION => return Some((name.to_string(), MASK.to_owned())),
                "content-type" | "x-amzn-errortype" | "x-amzn-bedrock-content-type" => true,
                name if self.question.is_for_model => name.ends_with("-token-count"),
                "location" | "link" | "content-language" => true,
                _ if is_secret_header(name, value) => false,
                name => !PASSING_HEADERS.split_whitespace().any(|part| name.contains(part)),
            };
            let value = value.to_str().ok().filter(|_| is_wanted)?;
            let parts =
                value.split_inclusive(['<', '>']).map(|part| match part.strip_suffix('>') {
                    Some(link) => self.question.redactor.url(link) + ">",
                    None => self.question.redactor.url(part),
                });
            Some((name.to_string(), parts.collect()))
        });
        kept.collect()
    }
}

/// Removes an event's `id` and `retry` lines, because a replayed stream cannot be resumed. `None`
/// if the event has no data.
fn without_resumption(event: &str) -> Option<String> {
    api::sse::data(event.as_bytes())?;
    let lines = event.split_inclusive('\n');
    Some(lines.filter(|line| !line.starts_with("id:") && !line.starts_with("retry:")).collect())
}

/// An A2A stream ends with a message, or with a task's final state. Version 1.0 wraps either in a
/// member of its own, and JSON-RPC wraps that in a `result`.
fn ends_a2a_stream(event: &[u8]) -> bool {
    let Some(Ok(event)) = api::sse::data(event).map(|it| serde_json::from_str::<Value>(&it)) else {
        return false;
    };
    let result = event.get("result").unwrap_or(&event);
    let wrapped = ["message", "statusUpdate", "task"].into_iter().find_map(|name| result.get(name));
    let news = wrapped.unwrap_or(result);
    let state = news["status"]["state"].as_str().unwrap_or_default().to_lowercase();
    (news["messageId"].is_string() && news["parts"].is_array())
        || (news["contextId"].is_string()
            && (news["final"] == true || FINAL_TASK_STATES.iter().any(|it| state.ends_with(it))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_a2a_stream_ends_with_a_message_or_a_final_state() {
        for (data, ends) in [
            (r#"{"message":{"messageId":"m","parts":[]}}"#, true),
            (r#"{"result":{"kind":"message","messageId":"m","parts":[]}}"#, true),
            (
                r#"{"result":{"contextId":"c","final":true,"status":{"state":"input-required"}}}"#,
                true,
            ),
            (r#"{"statusUpdate":{"contextId":"c","status":{"state":"TASK_STATE_FAILED"}}}"#, true),
            (r#"{"task":{"contextId":"c","status":{"state":"TASK_STATE_WORKING"}}}"#, false),
            (r#"{"message":{"role":"assistant"},"status":{"state":"completed"}}"#, false),
        ] {
            assert_eq!(ends_a2a_stream(format!("data: {data}\n\n").as_bytes()), ends, "{data}");
        }
    }
}
