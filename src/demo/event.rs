//! Events in the native envelope, as the agents read and write them.

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::role::{DEAD_LETTERS, RESULTS, Role, topic};
use crate::model::{Message, Namespace};
use crate::session::wall_clock;

pub const DEAD_LETTER: &str = "dead_letter";

#[derive(Debug, Default, Deserialize)]
pub struct Incoming {
    pub id: String,
    pub agent: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub conversation: String,
    pub seq: u64,
    pub idempotency_key: String,
    pub payload: Value,
}

/// What an agent has to say.
#[derive(Debug)]
pub struct Outgoing {
    pub to: Option<Role>,
    pub type_name: &'static str,
    pub effect: Option<String>,
    pub payload: Value,
}

/// Who says it, and in answer to what.
pub struct Origin<'a> {
    pub id: &'a str,
    pub agent: &'a str,
    pub conversation: &'a str,
    pub parent_id: Option<&'a str>,
    pub seq: u64,
}

impl Outgoing {
    pub fn to(role: Role, type_name: &'static str, payload: Value) -> Self {
        Self { to: Some(role), type_name, effect: None, payload }
    }

    /// An event that asks nothing of anyone.
    pub fn result(type_name: &'static str, payload: Value) -> Self {
        Self { to: None, type_name, effect: None, payload }
    }

    pub fn with_effect(self, effect: String) -> Self {
        Self { effect: Some(effect), ..self }
    }

    /// Keyed by its conversation, which keeps that conversation's events in order.
    pub fn into_message(self, namespace: &Namespace, origin: &Origin<'_>) -> Message {
        let Origin { id, agent, conversation, parent_id, seq } = *origin;
        let step = format!("{}{agent}{}", parent_id.unwrap_or(conversation), self.type_name);
        let mut event = json!({
            "id": id,
            "ts": wall_clock(),
            "agent": agent,
            "to": self.to.map(Role::name),
            "type": self.type_name,
            "conversation": conversation,
            "parent_id": parent_id,
            "seq": seq,
            "idempotency_key": hex::encode(Sha256::digest(step)),
            "effect": self.effect,
            "payload": self.payload,
        });
        if let Some(fields) = event.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let unread = if self.type_name == DEAD_LETTER { DEAD_LETTERS } else { RESULTS };
        Message::new(&topic(namespace, self.to.map_or(unread, Role::name)), event.to_string())
            .with_key(conversation)
    }
}
