//! What the armed faults decide for one message.

use std::sync::Arc;

use super::Injected;
use crate::fault::reorder::{Hold, MAX_HOLD};
use crate::fault::{Effect, Traffic};
use crate::intercept::delays::Delays;
use crate::intercept::engine::{Engine, Pause, PendingHit};
use crate::model::{Message, Point};

/// A `reorder` that has selected a message. It counts as a hit once the message is held.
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
        // Crashes are rolled later, when the agent calls `should_crash`.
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
            // A crash is rolled separately, a disconnect is refused, and the rest are only for
            // calls.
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
    /// The deadline for releasing it even if nothing has overtaken it.
    pub limit: Pause,
}

/// Holds the message if a reorder selected it and nothing else is held. Otherwise returns it.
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

/// Notes that a message on `topic` has passed, and returns the held message if its turn has come.
/// Only messages on the same topic count, because there is no order across topics.
pub fn overtake(hold: &mut Hold<Held>, topic: &str) -> Option<Held> {
    if hold.held()?.message.topic() == topic { hold.overtaken() } else { None }
}
