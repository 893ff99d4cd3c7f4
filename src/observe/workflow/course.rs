//! The steps that one conversation has taken.

use std::time::Duration;

use smallvec::SmallVec;

use super::map::Map;
use super::step::StepId;
use crate::model::Timestamp;

/// A conversation with more steps than this is not followed.
const MAX_VISITS: usize = 32;
/// Events of one step that are closer than this were sent together.
const BURST: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub struct Visit {
    pub step: StepId,
    /// Its events, less the copies.
    pub count: u16,
    /// How often the conversation came to it again.
    returns: u16,
    /// An event came twice that has no id or time to tell a copy from the same work done again.
    pub has_twin: bool,
    /// Stands for the content of its latest event.
    mark: u32,
    pub first: Timestamp,
}

impl Visit {
    /// Whether it was done three times or more. Unlike the rounds, that does not depend on the order
    /// in which the tap got the events.
    pub fn recurs(&self) -> bool {
        self.count > 2
    }
}

/// One event, as far as a course needs it.
#[derive(Clone, Copy)]
pub struct Move {
    pub step: StepId,
    pub at: Timestamp,
    pub mark: u32,
    /// It has an id or a time of its own.
    pub is_stamped: bool,
    pub is_copy: bool,
    /// The key of its payload.
    pub payload: u64,
}

#[derive(Clone, Default)]
pub struct Course {
    /// In the order of their first events.
    pub visits: SmallVec<[Visit; 6]>,
    pub latest: StepId,
    pub last: Timestamp,
    /// How many pieces of work have begun under this name.
    pub laps: u16,
    opening_payload: u64,
    /// How many events came side by side with another of their step.
    pub width: u16,
    pub is_dead_lettered: bool,
    /// It has an `effect`, which says better than its steps what was done twice.
    pub has_effect: bool,
    /// It has more steps than can be followed.
    pub is_overlong: bool,
}

impl Course {
    pub fn visit(&self, step: StepId) -> Option<&Visit> {
        self.visits.iter().find(|visit| visit.step == step)
    }

    /// The step that it reached last. A step that it only came back to does not count, so neither
    /// does a log that every stage writes to, nor a late copy.
    pub fn furthest(&self) -> Option<&Visit> {
        self.visits.last()
    }

    pub fn began(&self) -> Timestamp {
        self.visits.first().map_or(self.last, |visit| visit.first)
    }

    /// How often it has come round to this step. The parts of a fan-out take turns too, so they
    /// are left out.
    pub fn rounds(&self, visit: &Visit) -> u16 {
        visit.returns.saturating_sub(self.width)
    }

    /// The steps that it has come round to more than once.
    pub fn cycling_visits(&self) -> impl Iterator<Item = &Visit> {
        self.visits.iter().filter(|visit| self.rounds(visit) > 1)
    }

    /// How often it did this step beyond once for each piece of work.
    pub fn repeats(&self, visit: &Visit) -> u16 {
        visit.count.saturating_sub(self.laps.max(1))
    }

    /// Whether `event` starts the work over with something new.
    pub fn is_reopened_by(&self, event: &Move) -> bool {
        self.visits.first().is_some_and(|first| first.step == event.step)
            && self.opening_payload != event.payload
    }

    /// Returns whether the event is news, and no copy.
    pub fn add(&mut self, event: Move, map: &Map) -> bool {
        let Move { step, at, mark, payload, .. } = event;
        let (previous, pause) = (self.latest, at.since(self.last));
        if at >= self.last {
            (self.latest, self.last) = (step, at);
        }
        let Some(place) = self.visits.iter().position(|visit| visit.step == step) else {
            // A backlog is read one partition after another.
            let place = self.visits.partition_point(|visit| visit.first <= at);
            if place == 0 {
                (self.laps, self.opening_payload) = (1, payload);
            }
            self.is_overlong |= self.visits.len() == MAX_VISITS;
            if !self.is_overlong {
                let visit = Visit { step, count: 1, returns: 0, has_twin: false, mark, first: at };
                self.visits.insert(place, visit);
            }
            return true;
        };
        let visit = &mut self.visits[place];
        let is_copy = event.is_copy || std::mem::replace(&mut visit.mark, mark) == mark;
        visit.has_twin |= is_copy && !event.is_stamped;
        visit.count = visit.count.saturating_add((!is_copy).into());
        if previous != step || (pause >= BURST && !map[step].fans_out()) {
            visit.returns = visit.returns.saturating_add(1);
        } else if !is_copy {
            self.width = self.width.saturating_add(1);
        }
        if place == 0 && std::mem::replace(&mut self.opening_payload, payload) != payload {
            self.laps = self.laps.saturating_add(1);
        }
        !is_copy
    }
}
