//! One step of the workflow, and what has been learned about it from healthy conversations.

use std::time::Duration;

use super::declared::Declaration;
use super::gate::Gate;
use super::habit::Habit;
use crate::model::{GroupLag, Text, Timestamp};
use crate::observe::context::Episode;

const MAX_RELATIONS: usize = 48;
/// The slowest handover seen decays by 1/200 (0.5%) with each new handover.
const DECAY_DIVISOR: u32 = 200;

pub type StepId = u16;

/// What a conversation is expected to do at a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// To go on to some other step.
    GoOn,
    /// To take the later steps that always came with this one, as on each arm of a fan-out.
    Finish,
    /// To take this step only once.
    Once,
}

/// How this step relates to another, counted over the healthy conversations that had both.
#[derive(Clone, Copy, Default)]
pub struct Relation {
    pub other: StepId,
    /// How often the other step came before this one. `after` is how often it came later.
    pub before: u32,
    pub after: u32,
    /// How often the other step came directly after this one.
    pub next: u32,
    /// How often the other step came next, apart from a return to an earlier step, which may turn
    /// out to be a log.
    pub next_but_one: u32,
    /// How often the other step came later with the same number of events, as when each part of a
    /// fan-out is handled.
    pub matched: u32,
}

impl Relation {
    /// Whether the other step came first often enough that it does not depend on this one.
    pub fn is_beside(&self) -> bool {
        self.before >= 2 && self.before >= self.after / 10
    }
}

#[derive(Default)]
pub struct Step {
    /// Its topic, with its type if it has one.
    pub name: Text,
    pub topic: Text,
    pub key: u64,
    /// Who sent its first event.
    pub agent: Text,
    pub is_failure: bool,
    pub events: u64,
    /// Some of its events have an `effect`, which is better evidence of duplicates than a count.
    pub names_effects: bool,
    /// Unreadable events have no type, so they may belong to any step of this topic.
    pub has_unreadable_events: bool,
    pub declaration: Declaration,
    /// Counts a conversation's further events at this step that came in parallel with another.
    /// `apart` counts the rest.
    pub side_by_side: u32,
    pub apart: u32,
    /// How many healthy conversations reached this step.
    pub runs: u32,
    /// How many of those reached no further step.
    pub endings: u32,
    /// How many had their very last event here.
    pub last_words: u32,
    /// How many had this step more than once.
    pub repeating: u32,
    pub most_rounds: u16,
    /// The most times that a conversation took this step before the pipeline gave up on it.
    pub cap: u16,
    pub relations: Vec<Relation>,
    /// By [`Duty`].
    pub habits: [Habit; 3],
    /// By [`Duty`]: the findings to withdraw if the habit is disproved, each with its thread.
    pub findings: [Vec<(u64, Episode)>; 3],
    /// The longest that a healthy conversation has recently waited here.
    pub slowest: Duration,
    /// Where conversations wait to leave this step. At `entrance`, they wait to reach it as one arm
    /// of a fan-out.
    pub exit: Gate,
    pub entrance: Gate,
    /// The consumer groups of its topic, if the broker was asked during the present stall.
    pub groups: Option<Vec<GroupLag>>,
}

impl Step {
    pub fn habit(&self, duty: Duty) -> &Habit {
        &self.habits[duty as usize]
    }

    pub fn relation(&self, other: StepId) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.other == other)
    }

    /// Finds or adds the relation to `other`. `None` if there is no room for it.
    pub fn relate_to(&mut self, other: StepId) -> Option<&mut Relation> {
        let known = self.relations.iter().position(|relation| relation.other == other);
        let place = known.unwrap_or(self.relations.len());
        if known.is_none() && place < MAX_RELATIONS {
            self.relations.push(Relation { other, ..Relation::default() });
        }
        self.relations.get_mut(place)
    }

    /// Whether the user has declared this duty for the step.
    pub fn declares(&self, duty: Duty) -> bool {
        match duty {
            Duty::GoOn => self.declaration.may_end == Some(false),
            Duty::Finish => false,
            Duty::Once => self.declaration.is_once == Some(true),
        }
    }

    /// How many steps usually come before it, in hundredths.
    pub fn depth(&self) -> u64 {
        let before: u64 = self.relations.iter().map(|relation| u64::from(relation.before)).sum();
        before * 100 / u64::from(self.runs.max(1))
    }

    /// Whether an average of at least 0.5 steps come before it.
    pub fn usually_comes_later(&self) -> bool {
        self.depth() >= 50
    }

    pub fn fans_out(&self) -> bool {
        self.repeating > self.runs / 4 && self.repeating > 1
    }

    pub fn note_another(&mut self, is_side_by_side: bool) {
        let count = if is_side_by_side { &mut self.side_by_side } else { &mut self.apart };
        *count = count.saturating_add(1);
    }

    /// Whether its repeated events are parallel parts of the work, not rounds. In a cycle, another
    /// step always comes between them.
    pub fn comes_in_parts(&self) -> bool {
        self.side_by_side > self.apart / 3
    }

    /// Whether nine in ten conversations return to this step, as to a topic that every stage writes
    /// to.
    pub fn is_log(&self) -> bool {
        self.most_rounds > 0 && self.repeating >= self.runs - self.runs / 10
    }

    pub fn must_go_on(&self) -> bool {
        self.declaration.may_end.map_or_else(|| self.habit(Duty::GoOn).holds(), |may_end| !may_end)
    }

    /// Whether this is a last step. It still is if parallel steps sometimes finish later, or if up
    /// to one conversation in five continues.
    pub fn is_final(&self) -> bool {
        let is_beside = |it: &Relation| it.after == 0 || it.is_beside();
        let is_learned = self.endings > 0
            && (self.endings >= self.runs - self.runs / 5 || self.relations.iter().all(is_beside));
        match self.declaration.may_end {
            Some(true) if self.declaration.routes.is_empty() && self.runs == 0 => true,
            Some(false) => false,
            _ => is_learned && !self.is_failure,
        }
    }

    pub fn has_predecessor(&self) -> bool {
        self.relations.iter().any(|relation| relation.before > 0)
    }

    /// Whether a second event of it in one conversation would be a repeated effect.
    pub fn is_once(&self) -> bool {
        let is_learned =
            || self.habit(Duty::Once).holds() && self.is_final() && self.has_predecessor();
        self.declaration.is_once.unwrap_or_else(is_learned)
    }

    /// Whether the step might have a side effect: healthy conversations take it once, and the user
    /// has not declared which steps have effects.
    pub fn may_have_an_effect(&self) -> bool {
        self.declaration.is_once.is_none()
            && !(self.names_effects || self.is_failure)
            && self.has_predecessor()
            && self.habit(Duty::Once).holds()
    }

    /// Whether it has a learned relation to another step, or a declared route or ending.
    pub fn is_linked(&self) -> bool {
        !self.relations.is_empty() || self.declaration.may_end.is_some()
    }

    pub fn leads_to(&self, other: &Self) -> bool {
        self.declaration.routes.iter().any(|to| {
            to.include([&other.name, &other.topic])
                || (other.has_unreadable_events && to.include_a_type_on(&other.topic))
        })
    }

    /// Whether `other` runs in parallel, and so comes sometimes before this step and sometimes
    /// after.
    pub fn is_beside(&self, other: StepId) -> bool {
        self.relation(other).is_some_and(Relation::is_beside)
    }

    /// Records that a healthy conversation waited here from `since` until `at`.
    pub fn note_pause(&mut self, since: Timestamp, at: Timestamp) {
        let pause = at.since(since);
        // Ignore waits during a stall, and those of an hour or more, which mean that a clock is
        // wrong.
        if since > self.exit.stalled_until.max(self.entrance.stalled_until)
            && pause.as_secs() < 3600
        {
            self.slowest = pause.max(self.slowest.saturating_sub(self.slowest / DECAY_DIVISOR));
        }
    }
}
