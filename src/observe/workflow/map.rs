//! The steps of the workflow, and what healthy conversations have shown of each.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use foldhash::HashMap;

use super::course::{Course, Visit};
use super::declared::{Declared, Word};
use super::gate::Gate;
use super::habit::{Habit, LEAST_SAMPLE};
use crate::model::{Event, GroupLag, Text, Timestamp};
use crate::observe::board::Stage;
use crate::observe::context::Episode;
use crate::observe::digest::Keys;
use crate::observe::memory::{Memory, Share};
use crate::observe::table::joined;

const MAX_RELATIONS: usize = 48;
/// A step with a usual number of relations.
const STEP_BYTES: usize = 1024;
const LEAST_STEPS: usize = 32;
/// With each handover, the slowest so far decays by one part in this many.
const FADING: u32 = 200;

pub type StepId = u16;

pub fn key_of_step(keys: &Keys) -> u64 {
    joined([keys.topic, keys.type_name])
}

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
    before: u32,
    after: u32,
    /// The other came straight after it.
    pub next: u32,
    /// The other came next but for a return to an earlier step, which may prove to be a log.
    next_but_one: u32,
    /// The other came after it, and once for each part if this step fans out.
    matched: u32,
}

impl Relation {
    fn is_beside(&self) -> bool {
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
    side_by_side: u32,
    apart: u32,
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

    fn relation(&self, other: StepId) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.other == other)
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

/// Where a conversation that has fallen silent stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Ended,
    Failed,
    /// It owes this duty at the first step, and the second step is missing if that is known.
    Short(Duty, StepId, Option<StepId>),
    /// Too little is known of the step at which it stands.
    Unknown(StepId),
}

pub struct Map {
    pub steps: Vec<Step>,
    ids: HashMap<u64, StepId>,
    room: usize,
    pub declared: Declared,
    /// How many healthy conversations of more than one step it has learned from.
    pub sample: u64,
}

impl Index<StepId> for Map {
    type Output = Step;

    fn index(&self, id: StepId) -> &Step {
        &self.steps[usize::from(id)]
    }
}

impl IndexMut<StepId> for Map {
    fn index_mut(&mut self, id: StepId) -> &mut Step {
        &mut self.steps[usize::from(id)]
    }
}

impl Map {
    pub fn new(declared: Declared, memory: Memory) -> Self {
        let room = (memory.share(Share::Names) / STEP_BYTES).clamp(LEAST_STEPS, StepId::MAX.into());
        Self { steps: Vec::new(), ids: HashMap::default(), room, declared, sample: 0 }
    }

    /// Forgets all that it has learned, but not the steps. Returns the findings that rested on it.
    pub fn unlearn(&mut self) -> Vec<Episode> {
        self.sample = 0;
        let mut unfounded = Vec::new();
        for step in &mut self.steps {
            unfounded.extend(step.findings.iter().flatten().map(|(_, episode)| *episode));
            let Step { name, topic, key, agent, is_failure, word, .. } = std::mem::take(step);
            *step = Step { name, topic, key, agent, is_failure, word, ..Step::default() };
        }
        unfounded
    }

    /// Nothing if there is no room for another step.
    pub fn step_of(&mut self, event: &Event, keys: &Keys, is_failure: bool) -> Option<StepId> {
        let key = key_of_step(keys);
        if let Some(id) = self.ids.get(&key) {
            return Some(*id);
        }
        let id = (self.steps.len() < self.room).then_some(self.steps.len() as StepId)?;
        let topic = event.message.topic.clone();
        let name = Stage::name_of(event);
        let (word, agent) =
            (self.declared.of([&name, &topic], event.is_salvaged), event.agent.clone());
        self.steps.push(Step { name, topic, key, agent, is_failure, word, ..Step::default() });
        self.ids.insert(key, id);
        Some(id)
    }

    pub fn is_known(&self) -> bool {
        self.sample >= LEAST_SAMPLE || self.steps.iter().any(|step| step.word.may_end.is_some())
    }

    /// The steps that follow `from`, the usual one first.
    pub fn successors(&self, from: StepId) -> Vec<(StepId, u32)> {
        let step = &self[from];
        let is_logged = step.relations.iter().any(|it| it.next > 0 && self[it.other].is_log());
        let count_of =
            |it: &Relation| it.next.saturating_add(it.next_but_one * u32::from(is_logged));
        let count = |to| step.relation(to).map_or(0, count_of);
        let follows = |to: &StepId| count(*to) > 0 || step.leads_to(&self[*to]);
        let ids = (0..self.steps.len() as StepId).filter(follows);
        let mut successors: Vec<_> = ids.map(|to| (to, count(to))).collect();
        successors.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        successors
    }

    /// Whether `to` only happens to follow `from`, as a parallel stage, a log or a later part of a
    /// fan-out does. The way back in a cycle leads to a step that always came first.
    pub fn is_chance_route(&self, from: StepId, to: StepId) -> bool {
        let relation = self[from].relation(to);
        let comes_anyway = self[to].is_log() || self[to].comes_in_parts();
        relation.is_some_and(|it| it.is_beside() && (it.after > 0 || comes_anyway))
    }

    /// The agent that takes up the work from `from`. A topic stands in where no event names one.
    pub fn next_agent(&self, from: StepId) -> Option<&Text> {
        let successors = self.successors(from);
        let steps = || successors.iter().map(|(to, _)| &self[*to]).filter(|it| !it.is_failure);
        let is_another = |step: &&Step| step.agent != step.topic && step.agent != self[from].agent;
        let work = || steps().filter(|step| !step.is_log());
        work().find(is_another).or(work().next()).or(steps().next()).map(|step| &step.agent)
    }

    /// Where a conversation stands that has got as far as `furthest`, and since when. In a cycle
    /// that is the step to which it has come back.
    pub fn stand(&self, course: &Course, furthest: StepId) -> (StepId, Timestamp) {
        let latest = &self[course.latest];
        let is_in_a_cycle = course.latest != furthest
            && course.furthest().is_some_and(|visit| visit.step == furthest)
            && latest.most_rounds > 0
            && latest.last_words == 0
            && !latest.is_log();
        match course.visit(furthest) {
            Some(visit) if !is_in_a_cycle => (furthest, visit.first),
            _ => (course.latest, course.last),
        }
    }

    /// Whether the conversation has named its effects at another step that usually comes with this
    /// one. An effect on another branch says nothing of it.
    pub fn has_effect_elsewhere(&self, course: &Course, step: StepId) -> bool {
        let names_them = |it: &Relation| it.before + it.after > 0 && self[it.other].names_effects;
        course.has_effect && self[step].relations.iter().any(names_them)
    }

    pub fn has_finished(&self, course: &Course) -> bool {
        course.visits.iter().any(|visit| self[visit.step].is_final())
    }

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
        if step.word.may_end == Some(true) {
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

    /// A step whose declared routes the conversation took none of.
    fn unfollowed_route(&self, course: &Course) -> Option<StepId> {
        let declared = course.visits.iter().filter(|it| self[it.step].word.may_end == Some(false));
        let mut steps = declared.map(|visit| visit.step);
        steps.rfind(|from| {
            let leads_on = |to: &Visit| to.step != *from && self[*from].leads_to(&self[to.step]);
            !course.visits.iter().any(leads_on)
        })
    }

    /// A step of the conversation, and one that always came after that but did not here.
    fn missing_part(&self, course: &Course, counts_parts: bool) -> Option<(StepId, StepId)> {
        let is_missing = |visit: &Visit, owed: StepId| {
            let (step, later) = (&self[visit.step], course.visit(owed));
            let counts_parts =
                counts_parts && step.fans_out() && self.is_always_matched(visit.step, owed);
            // A step that never came with it marks another branch. One that only ever came after
            // it shows that it was skipped.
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
            let is_known = u64::from(step.runs) >= LEAST_SAMPLE && step.word.may_end != Some(true);
            let mut owed = always.map(|relation| relation.other).filter(|_| is_known);
            Some((visit.step, owed.find(|owed| is_missing(visit, *owed))?))
        })
    }

    fn is_always_matched(&self, from: StepId, to: StepId) -> bool {
        self[from].relation(to).is_some_and(|relation| relation.matched >= self[from].runs)
    }

    /// Learns from a healthy conversation, or with a `weight` of -1 takes that back.
    pub fn tally(&mut self, course: &Course, weight: i32) {
        let add = |count: &mut u32, holds: bool| {
            *count = count.saturating_add_signed(weight * i32::from(holds));
        };
        let length = course.visits.len();
        self.sample = self.sample.saturating_add_signed(i64::from(weight) * i64::from(length > 1));
        for (place, visit) in course.visits.iter().enumerate() {
            let step = &mut self[visit.step];
            add(&mut step.runs, true);
            add(&mut step.endings, place + 1 == length);
            add(&mut step.last_words, visit.step == course.latest);
            add(&mut step.repeating, course.repeats(visit) > 0);
            step.most_rounds = step.most_rounds.max(course.rounds(visit));
            for (other_place, other) in course.visits.iter().enumerate().filter(|it| it.0 != place)
            {
                let known = step.relations.iter().position(|it| it.other == other.step);
                if known.is_none() && step.relations.len() < MAX_RELATIONS {
                    step.relations.push(Relation { other: other.step, ..Relation::default() });
                } else if known.is_none() {
                    continue;
                }
                let index = known.unwrap_or(step.relations.len() - 1);
                let relation = &mut step.relations[index];
                add(&mut relation.before, other_place < place);
                add(&mut relation.after, other_place > place);
                add(&mut relation.matched, other_place > place && other.count == visit.count);
            }
        }
    }

    /// Notes that `to` came after `from` in a conversation under no fault: straight after it, or
    /// with only a return to an earlier step between them.
    pub fn note_route(&mut self, from: StepId, to: StepId, is_straight: bool) {
        let relations = &mut self[from].relations;
        if relations.len() < MAX_RELATIONS && relations.iter().all(|it| it.other != to) {
            relations.push(Relation { other: to, ..Relation::default() });
        }
        if let Some(relation) = relations.iter_mut().find(|it| it.other == to) {
            let count = if is_straight { &mut relation.next } else { &mut relation.next_but_one };
            *count = count.saturating_add(1);
        }
    }
}
