//! What the armed faults decide for one message.

use std::sync::Arc;

use super::Injected;
use crate::fault::Traffic;
use crate::fault::reorder::{Hold, MAX_HOLD};
use crate::intercept::delays::Delays;
use crate::intercept::engine::{Engine, Pause, Strike};
use crate::model::{FaultKind, Message, Point};

pub struct Treatment {
    pub message: Message,
    /// How many times it is delivered: none if it is dropped or fails.
    pub deliveries: u32,
    pub delays: Delays,
    pub reorder: Option<Strike>,
    pub failure: Option<Injected>,
    pub lost_ack: Option<Strike>,
}

impl Treatment {
    pub fn of(engine: &Arc<Engine>, point: Point, message: Message) -> Self {
        // A crash comes later, when the agent asks.
        let on_the_way = |kind| kind != FaultKind::Crash;
        let strikes = engine.strikes_among(on_the_way, &Traffic::message(point, &message), None);
        Self::by(strikes, message)
    }

    pub fn by(strikes: Vec<Strike>, message: Message) -> Self {
        let mut treatment = Self {
            message,
            deliveries: 1,
            delays: Delays::default(),
            reorder: None,
            failure: None,
            lost_ack: None,
        };
        for strike in strikes {
            treatment.apply(strike);
            if treatment.deliveries == 0 {
                treatment.reorder = None;
                break;
            }
        }
        treatment
    }

    fn apply(&mut self, strike: Strike) {
        match strike.kind() {
            FaultKind::Latency => self.delays.add(strike),
            FaultKind::Reorder => self.reorder = self.reorder.take().or(Some(strike)),
            FaultKind::Error => (self.deliveries, self.failure) = (0, Some(Injected::by(&strike))),
            FaultKind::LostAck => self.lost_ack = Some(strike),
            FaultKind::Drop => {
                strike.count_hit();
                self.deliveries = 0;
            }
            FaultKind::Duplicate => {
                strike.count_hit();
                self.deliveries += strike.fault().copies.unwrap_or(1);
            }
            _ => {
                if let Some(body) = strike.rewrite(self.message.body()) {
                    self.message.body = Some(body.into());
                }
            }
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
    strike: Option<&Strike>,
    message: Message,
    deliveries: u32,
) -> Option<Message> {
    let Some(strike) = strike else { return Some(message) };
    let refused =
        hold.hold(Held { message, deliveries, limit: strike.pause(MAX_HOLD) }, strike.fault());
    if refused.is_none() {
        strike.count_hit();
    }
    refused.map(|held| held.message)
}

/// A message on `topic` has passed. Order means nothing across topics, so only its own counts.
pub fn overtake(hold: &mut Hold<Held>, topic: &str) -> Option<Held> {
    if hold.held()?.message.topic() == topic { hold.overtaken() } else { None }
}
