//! Gathers a stream of events into the reply that the same call would have had without streaming.

use serde_json::{Value, json};

use super::framing::Framing;
use super::kind::Api;
use super::reply::is_rpc_answer;

/// The reply is measured again after this many bytes of events.
const MEASURE_EVERY_BYTES: usize = 64 << 10;

pub struct Assembly {
    api: Api,
    framing: Framing,
    pub reply: Value,
    /// Whether the stream's last event has arrived.
    pub ended: bool,
    /// The size of the reply when it was last measured, and of the events since then.
    measured: usize,
    unmeasured: usize,
}

impl Assembly {
    pub fn new(api: Api, framing: Framing) -> Self {
        Self { api, framing, reply: json!({}), ended: false, measured: 0, unmeasured: 0 }
    }

    /// About how much memory the reply takes, which is usually far less than its events did.
    pub fn size(&mut self) -> usize {
        if self.unmeasured > MEASURE_EVERY_BYTES {
            (self.measured, self.unmeasured) = (size_of_tree(&self.reply), 0);
        }
        self.measured + self.unmeasured
    }

    pub fn absorb(&mut self, event: &[u8]) {
        let Some(data) = self.framing.data(event).filter(|_| !self.ended) else { return };
        self.unmeasured += data.len();
        self.ended = data.starts_with("[DONE]");
        let Ok(event @ Value::Object(_)) = serde_json::from_str(&data) else { return };
        if !event["error"].is_null() || event["type"] == "error" {
            self.reply["error"] = event.get("error").unwrap_or(&event).clone();
            self.ended = true;
            return;
        }
        match self.api {
            Api::Model(dialect) => self.ended = dialect.absorb(&mut self.reply, event),
            Api::Mcp if is_rpc_answer(&event) => (self.reply, self.ended) = (event, true),
            // More may follow: A2A, for example, sends many answers to one request.
            Api::Rpc if is_rpc_answer(&event) => self.reply = event,
            Api::Mcp | Api::Rpc | Api::Plain => {}
        }
    }

    pub fn is_whole(&self) -> bool {
        self.ended
            || self.api == Api::Rpc
            || self.api.dialect().is_some_and(|dialect| dialect.is_whole(&self.reply))
    }
}

fn size_of_tree(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_tree).sum(),
        Value::Object(members) => {
            members.iter().map(|(name, it)| name.len() + size_of_tree(it)).sum()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    size_of::<Value>() + inside
}
