//! One step of the workflow, and what healthy conversations have shown of it.

use std::time::Duration;

use super::declared::Word;
use super::gate::Gate;
use super::habit::Habit;
use crate::model::{GroupLag, Text, Timestamp};
use crate::observe::context::Episode;

const MAX_RELATIONS: usize = 48;
/// With each handover, the slowest so far decays by one part in this many.
const FADING: u32 = 200;

pub type StepId = u16;

/// What a conversation is expected to do at a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// To go on to some other step.
    GoOn,
    /// To take the later steps that always came with this one, as on each arm of a fan-out.
    Finish,
    /// To do it only once.
    Once,
}

/// How a step stands to another, counted in healthy conversations that had both.
#[derive(Clone, Copy, Default)]
pub struct Relation {
    pub other: StepId,
    pub before: u32,
    pub after: u32,
    /// The other came straight after it.
    pub next: u32,
    /// The other came next but for a return to an earlier step, which may prove to be a log.
    pub next_but_one: u32,
    /// The other came after it, and once for each part if this step fans out.
    pub matched: u32,
}

impl Relation {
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
    /// Some of its events have an `effect`, which says better than a count what was done twice.
    pub names_effects: bool,
    /// Those have no type, so they may be any step of its topic.
    pub has_unreadable_events: bool,
    pub word: Word,
    /// Of the events that were not a conversation's first here: those that came side by side with
    /// another of this step, and the rest.
    pub side_by_side: u32,
    pub apart: u32,
    /// The healthy conversations that had it, that ended at it, that had it as their very last
    /// event, and that had it several times.
    pub runs: u32,
    pub endings: u32,
    pub last_words: u32,
    pub repeating: u32,
    pub most_rounds: u16,
    /// The most times that a conversation did it before the pipeline gave that conversation up.
    pub cap: u16,
    pub relations: Vec<Relation>,
    /// By [`Duty`].
    pub habits: [Habit; 3],
    /// By [`Duty`]: the findings that fall with the habit, and their conversations.
    pub findings: [Vec<(u64, Episode)>; 3],
    /// The longest that a healthy conversation has recently waited here.
    pub slowest: Duration,
    /// Where conversations wait to go on from it, and to come to it on one arm of a fan-out.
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

    /// Adds the relation if it is new. Nothing if there is no room for it.
    pub fn relate_to(&mut self, other: StepId) -> Option<&mut Relation> {
        let known = self.relations.iter().position(|relation| relation.other == other);
        let place = known.unwrap_or(self.relations.len());
        if known.is_none() && place < MAX_RELATIONS {
            self.relations.push(Relation { other, ..Relation::default() });
        }
        self.relations.get_mut(place)
    }

    /// Whether users have said that conversations must do this here.
    pub fn declares(&self, duty: Duty) -> bool {
        match duty {
            Duty::GoOn => self.word.may_end == Some(false),
            Duty::Finish => false,
            Duty::Once => self.word.is_once == Some(true),
        }
    }

    /// How many steps usually come before it, in hundredths.
    pub fn depth(&self) -> u64 {
        let before: u64 = self.relations.iter().map(|relation| u64::from(relation.before)).sum();
        before * 100 / u64::from(self.runs.max(1))
    }

    /// On average, at least every second conversation has another step before it.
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

    /// Its further events are parts of the work. In a cycle, another step always comes between them.
    pub fn comes_in_parts(&self) -> bool {
        self.side_by_side > self.apart / 3
    }

    /// Nearly every conversation comes back to it, as to a topic that all stages report on.
    pub fn is_log(&self) -> bool {
        self.most_rounds > 0 && self.repeating >= self.runs - self.runs / 10
    }

    pub fn must_go_on(&self) -> bool {
        self.word.may_end.map_or_else(|| self.habit(Duty::GoOn).holds(), |may_end| !may_end)
    }

    /// Nothing comes of it. Steps that run beside it may happen to come later, and a few
    /// conversations may have a sequel.
    pub fn is_final(&self) -> bool {
        let is_beside = |it: &Relation| it.after == 0 || it.is_beside();
        let is_learned = self.endings > 0
            && (self.endings >= self.runs - self.runs / 5 || self.relations.iter().all(is_beside));
        match self.word.may_end {
            Some(true) if self.word.routes.is_empty() && self.runs == 0 => true,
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
        self.word.is_once.unwrap_or_else(is_learned)
    }

    /// Healthy conversations do it once, and users have not said which steps have effects.
    pub fn may_have_an_effect(&self) -> bool {
        self.word.is_once.is_none()
            && !(self.names_effects || self.is_failure)
            && self.has_predecessor()
            && self.habit(Duty::Once).holds()
    }

    /// Whether it has to do with any other step.
    pub fn is_linked(&self) -> bool {
        !self.relations.is_empty() || self.word.may_end.is_some()
    }

    pub fn leads_to(&self, other: &Self) -> bool {
        self.word.routes.iter().any(|to| {
            to.include([&other.name, &other.topic])
                || (other.has_unreadable_events && to.include_a_type_on(&other.topic))
        })
    }

    /// Whether `other` runs at the same time, and so comes now before it and now after.
    pub fn is_beside(&self, other: StepId) -> bool {
        self.relation(other).is_some_and(Relation::is_beside)
    }

    /// A healthy conversation that stood here `since` then has gone on `at` this time.
    pub fn note_pause(&mut self, since: Timestamp, at: Timestamp) {
        let pause = at.since(since);
        // Longer than an hour is a wrong clock.
        if since > self.exit.stalled_until.max(self.entrance.stalled_until)
            && pause.as_secs() < 3600
        {
            self.slowest = pause.max(self.slowest.saturating_sub(self.slowest / FADING));
        }
    }
}
