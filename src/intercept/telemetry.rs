//! Publishes an agent's model and tool calls as events. It never holds traffic up.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use compact_str::format_compact;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::secrets::masked;
use crate::bus::Producer;
use crate::fault::{api, json};
use crate::model::{Message, Namespace, Text, Timestamp, Usage};

/// A longer body is published as its start and its fingerprint.
const MAX_BODY_BYTES: usize = 64 << 10;
const USUAL_EVENT_BYTES: usize = 384;
const FINGERPRINT_BYTES: usize = 12;
/// The limit on events that are buffered until the bus is first connected.
const MAX_BACKLOG_BYTES: usize = 1 << 20;
const MAX_RECEIPTS: usize = 50_000;

/// An event in the native envelope, less what [`Telemetry::publish`] adds.
#[derive(Default, Serialize)]
pub struct CallEvent<'a> {
    /// The event's agent. `None` means the interceptor's own.
    #[serde(skip)]
    pub agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<&'a str>,
    #[serde(rename = "type")]
    pub type_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub payload: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    id: &'a str,
    ts: Timestamp,
    agent: &'a str,
    #[serde(flatten)]
    event: &'a CallEvent<'a>,
}

pub struct Telemetry {
    interceptor: Text,
    agent: Text,
    topic: String,
    publishes_bodies: bool,
    producer: OnceLock<Arc<dyn Producer>>,
    /// The events that are waiting for the connection, and their total size in bytes.
    backlog: Mutex<(Vec<Message>, usize)>,
    published: AtomicU64,
    dropped: AtomicU64,
    receipts: Mutex<Vec<Text>>,
}

impl Telemetry {
    pub fn new(
        interceptor: &str,
        agent: &str,
        namespace: &Namespace,
        publishes_bodies: bool,
    ) -> Self {
        Self {
            interceptor: interceptor.into(),
            agent: agent.into(),
            topic: namespace.events(),
            publishes_bodies,
            producer: OnceLock::new(),
            backlog: Mutex::default(),
            published: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            receipts: Mutex::default(),
        }
    }

    pub fn connect(&self, producer: Arc<dyn Producer>) {
        let mut backlog = self.backlog.lock();
        for message in std::mem::take(&mut backlog.0) {
            if producer.send(&message).is_err() {
                self.count_dropped();
            }
        }
        self.producer.get_or_init(|| producer);
    }

    fn send(&self, message: Message) -> bool {
        if self.producer.get().is_none() {
            let mut backlog = self.backlog.lock();
            if self.producer.get().is_none() && backlog.1 + message.size() <= MAX_BACKLOG_BYTES {
                backlog.1 += message.size();
                backlog.0.push(message);
                return true;
            }
        }
        self.producer.get().is_some_and(|producer| producer.send(&message).is_ok())
    }

    /// Returns the event's id.
    pub fn publish(&self, event: &CallEvent<'_>) -> Text {
        let id = format_compact!(
            "{}-{}",
            self.interceptor,
            self.published.fetch_add(1, Ordering::Relaxed)
        );
        let agent = event.agent.unwrap_or(&self.agent);
        let envelope = Envelope { id: &id, ts: SystemTime::now().into(), agent, event };
        let mut body = Vec::with_capacity(USUAL_EVENT_BYTES);
        let sent = serde_json::to_writer(&mut body, &envelope).is_ok()
            && self.send(
                Message::new(&self.topic, body).with_key(event.conversation.unwrap_or(agent)),
            );
        if !sent {
            self.count_dropped();
        }
        id
    }

    /// A request or a response as an event's payload: its fingerprint, unless bodies are published.
    pub fn payload(&self, body: &[u8]) -> Option<Box<RawValue>> {
        if !self.publishes_bodies {
            return RawValue::from_string(
                [r#"{"fingerprint":""#, &fingerprint(body), r#""}"#].concat(),
            )
            .ok();
        }
        let payload = if body.len() > MAX_BODY_BYTES {
            let start = String::from_utf8_lossy(&body[..MAX_BODY_BYTES]);
            serde_json::json!({"text": masked(&start), "fingerprint": fingerprint(body)})
        } else if let Some(text) = json::document(body) {
            return RawValue::from_string(masked(&text[json::root(text)]).into_owned()).ok();
        } else {
            serde_json::json!({"text": masked(&String::from_utf8_lossy(body))})
        };
        serde_json::value::to_raw_value(&payload).ok()
    }

    /// Blocks until the bus has stored all that was sent, statuses too.
    pub fn flush(&self, timeout: std::time::Duration) {
        self.producer.get().inspect(|producer| producer.flush(timeout));
    }

    pub fn add_receipt(&self, event: Text) {
        let mut receipts = self.receipts.lock();
        if receipts.len() < MAX_RECEIPTS { receipts.push(event) } else { self.count_dropped() }
    }

    pub fn take_receipts(&self) -> Vec<Text> {
        std::mem::take(&mut self.receipts.lock())
    }

    pub fn count_dropped(&self) {
        self.dropped.fetch_add(1, Ordering::Relaxed);
    }

    /// What was dropped, what the bus never took, and what still waits for it.
    pub fn unpublished(&self) -> u64 {
        let waiting = self.backlog.lock().0.len();
        self.dropped()
            + waiting as u64
            + self.producer.get().map_or(0, |producer| producer.failed() + producer.waiting())
    }

    pub fn published(&self) -> u64 {
        self.published.load(Ordering::Relaxed)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

pub fn fingerprint(body: &[u8]) -> String {
    hex::encode(&Sha256::digest(body)[..FINGERPRINT_BYTES])
}

/// The model and the usage that a response names.
pub fn model_and_usage(response: &[u8]) -> (Option<Text>, Option<Usage>) {
    let reply = serde_json::from_slice(response).unwrap_or_default();
    (api::model(&reply), api::usage(&reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_published_only_on_request() {
        let payload = |bodies| {
            let telemetry = Telemetry::new("i", "a", &Namespace::default(), bodies);
            telemetry.payload(br#"{"prompt":"my secret plan"}"#).unwrap().to_string()
        };
        assert!(
            payload(false).starts_with(r#"{"fingerprint":""#) && !payload(false).contains("plan")
        );
        assert_eq!(payload(true), r#"{"prompt":"my secret plan"}"#);
    }

    #[test]
    fn usage_reads_in_both_providers_shapes() {
        let tokens = |body: &str| {
            model_and_usage(body.as_bytes()).1.map(|u| (u.input_tokens, u.output_tokens))
        };
        assert_eq!(tokens(r#"{"usage":{"prompt_tokens":7,"completion_tokens":2}}"#), Some((7, 2)));
        let cached =
            r#"{"usage":{"input_tokens":7,"cache_read_input_tokens":90,"output_tokens":2}}"#;
        assert_eq!(tokens(cached), Some((97, 2)));
        assert_eq!(tokens("not json"), None);
    }
}
