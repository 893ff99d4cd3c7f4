//! Decides whether a silent conversation has ended, or which step it is still missing.

use super::course::{Course, Visit};
use super::habit::LEAST_SAMPLE;
use super::map::Map;
use super::step::{Duty, StepId};

/// The state of a conversation that has gone silent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Ended,
    Failed,
    /// It has not met this duty at the given step. The last field is the missing step, if that is
    /// known.
    Short(Duty, StepId, Option<StepId>),
    /// Too little is known about the step at which it stopped.
    Unknown(StepId),
}

impl Map {
    /// `may_have_repeated` says that a fault may have made a stage send its parts again.
    pub fn position(&self, course: &Course, may_have_repeated: bool) -> Position {
        let Some(furthest) = course.furthest().map(|visit| visit.step) else {
            return Position::Failed;
        };
        if course.is_dead_lettered || self[furthest].is_failure {
            let is_whole = self.has_finished(course) && self.missing_part(course, false).is_none();
            return if is_whole { Position::Ended } else { Position::Failed };
        }
        if course.is_overlong {
            return Position::Unknown(furthest);
        }
        if let Some(step) = self.unfollowed_route(course) {
            return Position::Short(Duty::GoOn, step, None);
        }
        let step = &self[furthest];
        if step.declaration.may_end == Some(true) {
            return Position::Ended;
        }
        if self.has_finished(course) {
            let short = self.missing_part(course, !may_have_repeated);
            return short
                .map_or(Position::Ended, |(at, it)| Position::Short(Duty::Finish, at, Some(it)));
        }
        match () {
            () if step.must_go_on() => Position::Short(Duty::GoOn, furthest, None),
            () if step.endings > 0 && self[course.latest].last_words > 0 => Position::Ended,
            () => Position::Unknown(furthest),
        }
    }

    /// Finds a step with declared routes of which the conversation took none.
    fn unfollowed_route(&self, course: &Course) -> Option<StepId> {
        let declared =
            course.visits.iter().filter(|it| self[it.step].declaration.may_end == Some(false));
        let mut steps = declared.map(|visit| visit.step);
        steps.rfind(|from| {
            let leads_on = |to: &Visit| to.step != *from && self[*from].leads_to(&self[to.step]);
            !course.visits.iter().any(leads_on)
        })
    }

    /// Finds a step of the conversation and a later step that always followed it, but did not here.
    /// With `counts_parts`, a later step that has fewer events than a fan-out had parts is missing
    /// too.
    fn missing_part(&self, course: &Course, counts_parts: bool) -> Option<(StepId, StepId)> {
        let is_missing = |visit: &Visit, owed: StepId| {
            let (step, later) = (&self[visit.step], course.visit(owed));
            let counts_parts =
                counts_parts && step.fans_out() && self.is_always_matched(visit.step, owed);
            // An absence is explained by a step that `owed` has never come after. Either the two
            // never occur together, so this is another branch, or that step only follows `owed`, so
            // it was skipped.
            let explains =
                |other: &Visit| self[owed].relation(other.step).is_none_or(|it| it.before == 0);
            match later {
                Some(later) => counts_parts && later.count < visit.count,
                None => !course.visits.iter().any(explains),
            }
        };
        course.visits.iter().rev().find_map(|visit| {
            let step = &self[visit.step];
            let always = step.relations.iter().filter(|it| it.after >= step.runs);
            let is_known =
                u64::from(step.runs) >= LEAST_SAMPLE && step.declaration.may_end != Some(true);
            let mut owed = always.map(|relation| relation.other).filter(|_| is_known);
            Some((visit.step, owed.find(|owed| is_missing(visit, *owed))?))
        })
    }

    fn is_always_matched(&self, from: StepId, to: StepId) -> bool {
        self[from].relation(to).is_some_and(|relation| relation.matched >= self[from].runs)
    }
}
