//! How many events carried each field, so that a detector can say what it lacks.

use crate::model::{Event, EventKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub id: u64,
    pub time: u64,
    pub sender: u64,
    pub to: u64,
    pub conversation: u64,
    pub parent_id: u64,
    pub seq: u64,
    pub idempotency_key: u64,
    pub effect: u64,
    pub usage: u64,
    pub payload: u64,
    pub partition: u64,
    pub intercepted: u64,
    /// Events whose kind is not a plain message, such as calls, results and errors.
    pub typed: u64,
}

impl Coverage {
    pub(super) fn count(&mut self, event: &Event) {
        self.id += u64::from(event.id.is_some());
        self.time += u64::from(event.time.is_some());
        self.sender += u64::from(event.has_sender());
        self.to += u64::from(event.to.is_some());
        self.conversation += u64::from(event.conversation.is_some());
        self.parent_id += u64::from(event.parent_id.is_some());
        self.seq += u64::from(event.seq.is_some());
        self.idempotency_key += u64::from(event.idempotency_key.is_some());
        self.effect += u64::from(event.effect.is_some());
        self.usage += u64::from(event.usage.is_some());
        self.payload += u64::from(!event.payload.is_empty() && !event.lacks_content);
        self.partition += u64::from(!event.message.position.partition.is_empty());
        self.intercepted += u64::from(event.from_interceptor);
        self.typed += u64::from(event.kind != EventKind::Message);
    }
}
