//! Tests records against one fault at a time. This is for an interceptor that handles records in
//! large batches, and may see the same record more than once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Engine, LiveFault, PendingHit, obstacle_in};
use crate::fault::{Dice, Effect, Selection, Traffic};
use crate::model::{Fault, FaultKind, Message, Point};

/// How a record reached the interceptor, which decides how the dice are rolled for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sighting {
    /// An attempt to send the record. A repeat is a retry, and gets a new roll.
    Attempt,
    /// The first fetch of the record. It may be fetched again, and always gets the same roll.
    First,
    /// A later fetch of a record that has been counted already.
    Again,
}

/// A live fault whose agent, point and topic match.
pub struct Candidate {
    engine: Arc<Engine>,
    live: Arc<LiveFault>,
    agent: usize,
}

impl Engine {
    pub fn is_armed_for(&self, agent: &str, point: Point) -> bool {
        let applies = |live: &Arc<LiveFault>| live.selector.reaches(agent, point, None);
        self.any_armed.load(Ordering::Acquire) && self.faults.read().iter().any(applies)
    }

    /// The live faults that could select this agent's traffic, in the order of arming.
    pub fn candidates(self: &Arc<Self>, agent: &str, point: Point, topic: &str) -> Vec<Candidate> {
        let place = self.place_of(Some(agent));
        let faults = self.faults.read();
        (faults.iter())
            .filter(|live| live.is_live() && live.selector.reaches(agent, point, Some(topic)))
            .map(|live| Candidate {
                engine: Arc::clone(self),
                live: Arc::clone(live),
                agent: place,
            })
            .collect()
    }
}

impl Candidate {
    pub fn id(&self) -> &str {
        &self.live.armed.id
    }

    pub fn kind(&self) -> FaultKind {
        self.live.armed.kind
    }

    pub fn fault(&self) -> &Fault {
        &self.live.armed.fault
    }

    /// A cheap check. If it is true, [`Self::roll`] would return `None` and can be skipped.
    pub fn rules_out(&self, body: &[u8]) -> bool {
        self.live.selector.rules_out(body)
    }

    pub fn count_undecodable(&self) {
        self.engine.count_passed(&self.live, self.agent, None);
    }

    /// Returns a pending hit if the fault selects `traffic` and the dice, `--nth` and `--times` all
    /// allow it.
    pub fn roll(&self, traffic: &Traffic<'_>, sighting: Sighting) -> Option<PendingHit> {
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
        let is_counted = live.matches.is_some() || live.quota.is_some();
        let record = (is_counted && sighting != Sighting::Attempt).then(|| self.key_of(traffic));
        let records = || live.hit_records.lock();
        if let (Some(record), Sighting::Again) = (record, sighting) {
            let is_hit = records().get(&record).cloned()?;
            // If the edit was not a hit on the first fetch, making it now would bypass `--times`.
            let is_edit = matches!(live.effect, Effect::Edit(_));
            if is_edit && live.quota.is_some() && !is_hit.load(Ordering::Relaxed) {
                return None;
            }
            return PendingHit::new(engine, live, *agent, traffic, (dice, identity), Some(is_hit));
        }
        if !(live.is_nth(*agent, &identity, traffic) && dice.hits(self.fault())) {
            return None;
        }
        let is_hit = record.map(|_| Arc::default());
        let pending_hit =
            PendingHit::new(engine, live, *agent, traffic, (dice, identity), is_hit.clone())?;
        if let Some((record, is_hit)) = record.zip(is_hit) {
            records().insert(record, is_hit);
        }
        Some(pending_hit)
    }

    /// A hash of this agent and the fetched record's position, used as the key in `hit_records`.
    fn key_of(&self, traffic: &Traffic<'_>) -> u64 {
        let place = traffic.as_message().map(Message::place).unwrap_or_default();
        xxh3_64_with_seed(place.as_bytes(), self.agent as u64)
    }
}
