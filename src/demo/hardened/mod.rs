//! The same fleet, written to be copied. This file puts the patterns in order; each has its own.
//!
//! The bus delivers at least once. Every event that comes in gets exactly one answer all the same,
//! and every side effect happens once, wherever the agent crashes:
//!
//! | It crashes after | Then the event comes again, and |
//! |---|---|
//! | claiming the key | the claim runs out, and the work is done |
//! | the side effect | the provider knows the key, and repeats only its receipt |
//! | the transaction | the outbox has the answer, so only the key is left to finish |
//! | finishing the key | it is acknowledged as a duplicate |

mod agents;
mod database;
mod fallback;
mod idempotency;
mod ordering;
mod outbox;
mod retry;
mod rounds;
mod saga;
mod schema;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use idempotency::{Claim, Keys};
use ordering::{Arrivals, Turn};
use outbox::Outbox;
use retry::Retries;
use serde::{Deserialize, Serialize};
pub use storage::Storage;

use super::event::{Incoming, Origin, Outgoing};
use super::role::INTAKE;
use super::runtime::{Agent, Outcome, Worker};
use crate::model::Message;

const PRUNING_INTERVAL: Duration = Duration::from_secs(60);

/// All that an agent knows of one conversation. It is stored together with each answer.
#[derive(Default, Serialize, Deserialize)]
struct State {
    sent: u64,
    arrivals: Arrivals,
    rounds: rounds::Rounds,
    saga: Option<saga::Saga>,
    /// Of the agent's latest action, which an undoing names.
    receipt: Option<String>,
}

pub struct Hardened {
    agent: Arc<Agent>,
    keys: Keys,
    outbox: Outbox,
    retries: Retries,
}

impl Hardened {
    pub fn boot(agent: Arc<Agent>, storage: &Storage) -> Result<Self> {
        let (outbox, keys) = storage.open(agent.role.name())?;
        Ok(Self { agent, keys, outbox, retries: Retries::default() })
    }

    async fn process(&self, message: &Message, waited: Duration) -> Result<Outcome> {
        let (event, mut flaw) = match schema::read(message) {
            Ok(event) => (event, None),
            Err(flaw) => (schema::salvage(message), Some(flaw)),
        };
        let mut state: State = self.outbox.state(&event.conversation)?;
        // The intake sends all of a conversation to one agent, so its numbers have no gaps here.
        if event.agent == INTAKE {
            match state.arrivals.admit(event.seq, waited) {
                Turn::Now => {}
                Turn::Early => return Ok(Outcome::Later),
                Turn::Overdue => flaw = Some(anyhow!("the event before it never came")),
            }
        }

        let key = &event.idempotency_key;
        match self.keys.claim(key).await? {
            Claim::Finished => return Ok(Outcome::Done),
            Claim::Taken => return Ok(Outcome::Later),
            Claim::Ours => {}
        }
        if !self.outbox.has_answer(key)? {
            let reply = match flaw {
                Some(flaw) => Err(flaw),
                None => self.work(&event, &mut state).await.and_then(schema::checked),
            };
            // For experiments: the worst moment, with the work done and no record of it.
            if self.agent.chaos.should_crash(message).await {
                return Ok(Outcome::Crash);
            }
            let reply = reply.unwrap_or_else(|error| schema::dead_letter(message, &error));
            let answer = self.address(reply, &event, &mut state);
            self.outbox.commit(key, &event.conversation, &state, &answer)?;
        }
        self.keys.finish(key).await?;
        Ok(Outcome::Done)
    }

    fn address(&self, reply: Outgoing, event: &Incoming, state: &mut State) -> Message {
        state.sent += 1;
        let (agent, conversation, seq) = (self.agent.role.name(), &event.conversation, state.sent);
        let id = &format!("{conversation}.{agent}.{seq}");
        let parent_id = Some(event.id.as_str()).filter(|id| !id.is_empty());
        reply.into_message(
            &self.agent.namespace,
            &Origin { id, agent, conversation, parent_id, seq },
        )
    }

    async fn prune(&self) {
        loop {
            tokio::time::sleep(PRUNING_INTERVAL).await;
            if let Err(error) = self.outbox.prune().and_then(|()| self.keys.prune()) {
                tracing::warn!("{} cannot prune its records: {error:#}", self.agent.role.name());
            }
        }
    }
}

impl Worker for Hardened {
    async fn handle(&self, message: &Message, waited: Duration) -> Outcome {
        // A store that fails is no fault of the message, which stays unacknowledged.
        self.process(message, waited).await.unwrap_or_else(|error| {
            tracing::warn!("{} will try again: {error:#}", self.agent.role.name());
            Outcome::Later
        })
    }

    async fn background(&self) {
        tokio::join!(self.outbox.relay(|message| self.agent.publish(message)), self.prune());
    }
}
