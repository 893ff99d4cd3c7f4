//! What the armed faults decide for one message.

use std::sync::Arc;

use super::Injected;
use crate::fault::reorder::{Hold, MAX_HOLD};
use crate::fault::{Effect, Traffic};
use crate::intercept::delays::Delays;
use crate::intercept::engine::{Engine, Pause, PendingHit};
use crate::model::{Message, Point};

/// A `reorder` that has struck a message, and counts once the message is held.
pub struct Reorder {
    pub pending_hit: PendingHit,
    pub window: u32,
}

pub struct Treatment {
    pub message: Message,
    /// How many times it is delivered: none if it is dropped or fails.
    pub deliveries: u32,
    pub delays: Delays,
    pub reorder: Option<Reorder>,
    pub failure: Option<Injected>,
    pub lost_ack: Option<PendingHit>,
}

impl Treatment {
    pub fn of(engine: &Arc<Engine>, point: Point, message: Message) -> Self {
        // A crash comes later, when the agent asks.
        let on_the_way = |effect: &Effect| !matches!(effect, Effect::Crash);
        let pending_hits =
            engine.pending_hits_among(on_the_way, &Traffic::message(point, &message), None);
        Self::by(pending_hits, message)
    }

    pub fn by(pending_hits: Vec<PendingHit>, message: Message) -> Self {
        let mut treatment = Self {
            message,
            deliveries: 1,
            delays: Delays::default(),
            reorder: None,
            failure: None,
            lost_ack: None,
        };
        for pending_hit in pending_hits {
            treatment.apply(pending_hit);
            if treatment.deliveries == 0 {
                treatment.reorder = None;
                break;
            }
        }
        treatment
    }

    fn apply(&mut self, pending_hit: PendingHit) {
        match *pending_hit.effect() {
            Effect::Latency(latency) => self.delays.add(pending_hit, latency),
            Effect::Reorder { window } => {
                self.reorder.get_or_insert(Reorder { pending_hit, window });
            }
            Effect::Error(ref problem) => {
                (self.deliveries, self.failure) = (0, Some(Injected::by(&pending_hit, problem)));
            }
            Effect::LostAck => self.lost_ack = Some(pending_hit),
            Effect::Drop => {
                pending_hit.count_hit();
                self.deliveries = 0;
            }
            Effect::Duplicate { copies } => {
                pending_hit.count_hit();
                self.deliveries += copies;
            }
            Effect::Edit(ref edit) => {
                if let Some(body) = pending_hit.rewrite_message(edit, &self.message) {
                    self.message.body = Some(body.into());
                }
            }
            // A crash is rolled apart from the rest, a disconnect is refused, and the others are for
            // calls only.
            Effect::Crash
            | Effect::Disconnect
            | Effect::RateLimit(_)
            | Effect::Hang
            | Effect::Truncate(_)
            | Effect::SlowStream { .. } => {}
        }
    }
}

/// A message that is held back, with its copies.
pub struct Held {
    pub message: Message,
    pub deliveries: u32,
    /// When it goes even if nothing has overtaken it.
    pub limit: Pause,
}

/// Holds the message if a reorder struck and nothing else is held. Otherwise returns it.
pub fn try_hold(
    hold: &mut Hold<Held>,
    reorder: Option<&Reorder>,
    message: Message,
    deliveries: u32,
) -> Option<Message> {
    let Some(Reorder { pending_hit, window }) = reorder else { return Some(message) };
    let refused =
        hold.hold(Held { message, deliveries, limit: pending_hit.pause(MAX_HOLD) }, *window);
    if refused.is_none() {
        pending_hit.count_hit();
    }
    refused.map(|held| held.message)
}

/// A message on `topic` has passed. Order means nothing across topics, so only its own counts.
pub fn overtake(hold: &mut Hold<Held>, topic: &str) -> Option<Held> {
    if hold.held()?.message.topic() == topic { hold.overtaken() } else { None }
}
