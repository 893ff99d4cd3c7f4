//! One fault at a time, for an interceptor that sees records by the thousand and sees them again.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

use super::{Engine, LiveFault, Strike, obstacle_in};
use crate::fault::{Dice, Selection, Traffic};
use crate::model::{Fault, FaultKind, Point};

/// What it means that a record has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sighting {
    /// If it came before, this is a retry, which rolls anew.
    Attempt,
    /// It may be fetched any number of times, and always rolls the same.
    First,
    /// The same, and it has been counted already.
    Again,
}

/// A live fault whose agent, point and topic match.
pub struct Prospect {
    engine: Arc<Engine>,
    live: Arc<LiveFault>,
    agent: usize,
}

impl Engine {
    pub fn is_armed_for(&self, agent: &str, point: Point) -> bool {
        let applies = |live: &Arc<LiveFault>| live.selector.reaches(agent, point, None);
        self.any_armed.load(Ordering::Acquire)
            && self.faults.read().unwrap_or_else(PoisonError::into_inner).iter().any(applies)
    }

    /// In the order of arming.
    pub fn prospects(self: &Arc<Self>, agent: &str, point: Point, topic: &str) -> Vec<Prospect> {
        let place = self.place_of(Some(agent));
        let faults = self.faults.read().unwrap_or_else(PoisonError::into_inner);
        (faults.iter())
            .filter(|live| live.is_live() && live.selector.reaches(agent, point, Some(topic)))
            .map(|live| Prospect { engine: Arc::clone(self), live: Arc::clone(live), agent: place })
            .collect()
    }
}

impl Prospect {
    pub fn id(&self) -> &str {
        &self.live.armed.id
    }

    pub fn kind(&self) -> FaultKind {
        self.live.armed.kind
    }

    pub fn fault(&self) -> &Fault {
        &self.live.armed.fault
    }

    /// Much cheaper than [`Self::roll`], which would find nothing.
    pub fn rules_out(&self, body: &[u8]) -> bool {
        self.live.selector.rules_out(body)
    }

    pub fn count_undecodable(&self) {
        self.engine.count_passed(&self.live, self.agent, None);
    }

    pub fn roll(&self, traffic: &Traffic<'_>, sighting: Sighting) -> Option<Strike> {
        let Self { engine, live, agent } = self;
        engine.decode(traffic, || true);
        let selection = live.selector.select(traffic);
        if selection == Selection::Undecodable && sighting != Sighting::Again {
            engine.count_passed(live, *agent, obstacle_in(traffic));
        }
        if selection != Selection::Selected {
            return None;
        }
        let (identity, attempt) = match traffic.identity() {
            Some(identity) if sighting != Sighting::Attempt => (identity, 0),
            identity => live.attempt(identity, traffic),
        };
        let dice = Dice::new(self.fault(), &identity, attempt);
        dice.hits(self.fault()).then(|| engine.strike(live, *agent, traffic, dice, identity))
    }
}
