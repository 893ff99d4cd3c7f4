//! The workflow's part of a conversation's record, and what is learned from it.

use super::course::Course;
use super::map::Map;
use super::position::Position;
use super::step::{Duty, StepId};
use crate::model::{FindingKind, Subject, Subjects, Timestamp};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{Listing, Stake};
use crate::observe::name::Name;

/// The subjects that depend on a conversation's next event.
pub const OF_HANDOVERS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::Stall),
    Subject::Conversations,
]);
/// The subjects that depend on counting a conversation's earlier events.
pub const OF_COUNTS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::Loop),
    Subject::Finding(FindingKind::DuplicateEffect),
]);

/// Empty for a conversation whose events name their recipients.
#[derive(Default)]
pub struct Part(pub(super) Option<Box<Run>>);

impl Part {
    pub fn heap(&self, per_name: usize) -> usize {
        self.0.as_ref().map_or(0, |run| {
            let visits = &run.course.visits;
            let spilled = if visits.spilled() { size_of_val(&visits[..]) * 2 } else { 0 };
            size_of::<Run>() + spilled + per_name + run.conversation.as_ref().map_or(0, Name::heap)
        })
    }

    /// The subjects that would lose at least this much if the record were evicted.
    pub fn at_stake(&self, least: Stake) -> Subjects {
        let Some(run) = &self.0 else { return Subjects::NONE };
        OF_HANDOVERS.only_if(run.state != State::Closed)
            | OF_COUNTS.only_if(least <= Stake::History)
    }

    pub fn prefetch(&self) {
        self.0.as_deref().inspect(|run| crate::observe::prefetch::prefetch(*run));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Moving,
    /// It has stopped at a gate, and no later conversation has overtaken it.
    Waiting,
    /// It has stopped, and may yet be reported.
    Stopped,
    Closed,
}

/// What the map learned from a conversation, kept so that it can be undone if the conversation
/// continues.
#[derive(Clone, Copy)]
pub struct Lesson {
    has_finished: bool,
    /// The step whose usual later steps were missing.
    unfinished: Option<StepId>,
    is_tallied: bool,
}

pub struct Run {
    pub course: Course,
    /// The map's generation when it began.
    pub generation: u32,
    pub state: State,
    /// When its latest event was sent, which may be well before it arrived.
    pub sent: Timestamp,
    /// Some of it was read from a backlog, during which nothing is learned.
    pub is_from_backlog: bool,
    pub lesson: Option<Lesson>,
    pub listing: Listing,
    pub conversation: Option<Name>,
    /// The name of its latest event that was not a copy.
    pub event: Name,
    pub tokens: u64,
    pub cost: f64,
    pub loss: Option<Episode>,
    /// The finding about a repeated step, and the number of repeats that it reports.
    pub repeat: Option<(Episode, u16)>,
    pub runaway: Option<Episode>,
    /// The loop detector's first findings on it.
    pub fruitless: Vec<Episode>,
    /// It left a fruitless cycle within the pipeline's cap, so those findings were withdrawn.
    pub has_left_its_cycle: bool,
}

/// Takes back every occurrence of a finding.
pub fn withdraw(episode: Episode, context: &mut Context<'_>) {
    while context.stands(episode) {
        context.retract(episode, |_| {});
    }
}

impl Lesson {
    /// For each of the course's duties: its step, and whether the course kept to it.
    fn duties(self, course: &Course) -> impl Iterator<Item = (StepId, Duty, bool)> {
        course.visits.iter().enumerate().flat_map(move |(place, visit)| {
            let finish = (Duty::Finish, self.unfinished != Some(visit.step));
            let always = [
                (Duty::GoOn, place + 1 < course.visits.len()),
                (Duty::Once, course.repeats(visit) == 0),
            ];
            let duties = always.into_iter().chain(self.has_finished.then_some(finish));
            duties.map(|(duty, is_kept)| (visit.step, duty, is_kept))
        })
    }
}

impl Map {
    /// Learns from a conversation that has stopped at `position`, and was under no fault.
    pub fn learn(
        &mut self,
        course: &Course,
        position: Position,
        context: &mut Context<'_>,
    ) -> Lesson {
        let unfinished = match position {
            Position::Short(Duty::Finish, step, _) => Some(step),
            _ => None,
        };
        let lesson =
            Lesson { has_finished: self.has_finished(course), unfinished, is_tallied: false };
        for (step, duty, is_kept) in lesson.duties(course) {
            let step = &mut self[step];
            let (habit, findings) =
                (&mut step.habits[duty as usize], &mut step.findings[duty as usize]);
            if !is_kept {
                habit.miss();
                if !habit.holds() {
                    findings.drain(..).for_each(|(_, episode)| withdraw(episode, context));
                }
            } else if habit.keep() {
                findings.clear();
            }
        }
        let is_suspect = matches!(position, Position::Short(duty, step, _)
            if self[step].habit(duty).holds() || self[step].declaration.may_end == Some(false));
        if !is_suspect {
            self.tally(course, 1);
        }
        Lesson { is_tallied: !is_suspect, ..lesson }
    }

    /// Undoes `lesson`, because the conversation had only paused. `course` must be unchanged since
    /// the lesson was learned.
    pub fn take_back(&mut self, course: &Course, lesson: Lesson) {
        for (step, duty, is_kept) in lesson.duties(course) {
            let habit = &mut self[step].habits[duty as usize];
            if is_kept { habit.undo_keep() } else { habit.undo_miss() }
        }
        if lesson.is_tallied {
            self.tally(course, -1);
        }
    }
}
