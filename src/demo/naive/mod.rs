//! The fleet as it is usually first written. It works well until something goes wrong.
//!
//! Each mistake is marked where it is made. `../hardened` does the same work without them.

mod agents;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hashlink::LruCache;
use parking_lot::Mutex;
use serde_json::Value;

use super::event::{Incoming, Origin};
use super::runtime::{Agent, Outcome, Worker};
use crate::model::Message;

const CONVERSATIONS_REMEMBERED: usize = 10_000;

#[derive(Default)]
struct Conversation {
    sent: u64,
    order: Option<Value>,
}

pub struct Naive {
    agent: Arc<Agent>,
    /// Keeps its ids apart from those of its earlier lives.
    id_suffix: String,
    /// Mistake: a crash takes all of this with it.
    memory: Mutex<LruCache<String, Conversation>>,
}

impl Naive {
    pub fn boot(agent: Arc<Agent>, life: u32) -> Self {
        let id_suffix = if life == 0 { String::new() } else { format!("r{life}") };
        Self { agent, id_suffix, memory: Mutex::new(LruCache::new(CONVERSATIONS_REMEMBERED)) }
    }

    fn recall<T>(&self, event: &Incoming, with: impl FnOnce(&mut Conversation) -> T) -> T {
        let mut memory = self.memory.lock();
        let mut conversation = memory.remove(&event.conversation).unwrap_or_default();
        let result = with(&mut conversation);
        memory.insert(event.conversation.clone(), conversation);
        result
    }

    async fn answer(&self, message: &Message) -> Result<()> {
        // Mistake: it never asks whether it has seen this event before.
        let event: Incoming = serde_json::from_slice(message.body())?;
        let reply = self.work(&event).await?;
        let seq = self.recall(&event, |conversation| {
            conversation.sent += 1;
            conversation.sent
        });
        let (agent, conversation) = (self.agent.role.name(), &event.conversation);
        let id = &format!("{conversation}.{agent}.{seq}{}", self.id_suffix);
        let origin = Origin { id, agent, conversation, parent_id: Some(&event.id), seq };
        // Mistake: the work is done by now, and if this fails nobody hears of it.
        self.agent.publish(reply.into_message(&self.agent.namespace, &origin)).await
    }
}

impl Worker for Naive {
    async fn handle(&self, message: &Message, _waited: Duration) -> Outcome {
        if let Err(error) = self.answer(message).await {
            // Mistake: a line in the log is all that is left of the message.
            tracing::warn!("{} skips a message: {error:#}", self.agent.role.name());
        }
        if self.agent.chaos.should_crash(message).await { Outcome::Crash } else { Outcome::Done }
    }

    async fn background(&self) {
        std::future::pending::<()>().await;
    }
}
