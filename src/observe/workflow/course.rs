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
    /// The number of events at this step, not counting copies.
    pub count: u16,
    /// How often the conversation came to it again.
    returns: u16,
    /// An identical event came twice with no id or time, so it may be either a copy or repeated
    /// work.
    pub has_twin: bool,
    /// A hash of the latest event's payload and its id or time, used to recognise a copy.
    mark: u32,
    pub first: Timestamp,
}

impl Visit {
    /// Whether the step happened three times or more. Unlike the number of rounds, this does not
    /// depend on the order in which the tap read the events.
    pub fn recurs(&self) -> bool {
        self.count > 2
    }
}

/// The parts of an event that a course needs.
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
    /// How many pieces of work have started in this conversation. Each new payload at the first
    /// step starts one.
    pub laps: u16,
    opening_payload: u64,
    /// How many events came in parallel with another of the same step, as the parts of a fan-out
    /// do.
    pub width: u16,
    pub is_dead_lettered: bool,
    /// Some event has an `effect`, which is better evidence of duplicates than counting steps.
    pub has_effect: bool,
    /// It has more steps than can be followed.
    pub is_overlong: bool,
}

impl Course {
    pub fn visit(&self, step: StepId) -> Option<&Visit> {
        self.visits.iter().find(|visit| visit.step == step)
    }

    /// The newest step that the conversation has reached. Returning to a step does not count, so
    /// writing to a log again or a late copy does not change this.
    pub fn furthest(&self) -> Option<&Visit> {
        self.visits.last()
    }

    pub fn began(&self) -> Timestamp {
        self.visits.first().map_or(self.last, |visit| visit.first)
    }

    /// How often the conversation has cycled back to this step. The interleaved parts of a fan-out
    /// also look like returns, so they are subtracted.
    pub fn rounds(&self, visit: &Visit) -> u16 {
        visit.returns.saturating_sub(self.width)
    }

    /// The steps that it has cycled back to more than once.
    pub fn cycling_visits(&self) -> impl Iterator<Item = &Visit> {
        self.visits.iter().filter(|visit| self.rounds(visit) > 1)
    }

    /// How many extra times this step happened, beyond once for each piece of work.
    pub fn repeats(&self, visit: &Visit) -> u16 {
        visit.count.saturating_sub(self.laps.max(1))
    }

    /// Whether `event` is at the conversation's first step with a different payload, and so starts
    /// new work.
    pub fn is_reopened_by(&self, event: &Move) -> bool {
        self.visits.first().is_some_and(|first| first.step == event.step)
            && self.opening_payload != event.payload
    }

    /// Adds an event. Returns whether it is new (not a copy).
    pub fn add(&mut self, event: Move, map: &Map) -> bool {
        let Move { step, at, mark, payload, .. } = event;
        let (previous, pause) = (self.latest, at.since(self.last));
        if at >= self.last {
            (self.latest, self.last) = (step, at);
        }
        let Some(place) = self.visits.iter().position(|visit| visit.step == step) else {
            // Insert by time, because a backlog is read one partition after another.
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
