//! The steps of the workflow and the routes between them, learned from healthy conversations.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::course::Course;
use super::declared::Declared;
use super::habit::LEAST_SAMPLE;
use super::step::{Relation, Step, StepId};
use crate::model::{Event, Text, Timestamp};
use crate::observe::board::Stage;
use crate::observe::context::Episode;
use crate::observe::digest::Keys;
use crate::observe::memory::{Memory, Share};
use crate::observe::table::joined;

/// The estimated size of a step with a typical number of relations.
const STEP_BYTES: usize = 1024;
const LEAST_STEPS: usize = 32;

pub fn key_of_step(keys: &Keys) -> u64 {
    joined([keys.topic, keys.type_name])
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

    /// Forgets everything that was learned, but keeps the steps. Returns the findings that were
    /// based on it.
    pub fn unlearn(&mut self) -> Vec<Episode> {
        self.sample = 0;
        let mut unfounded = Vec::new();
        for step in &mut self.steps {
            unfounded.extend(step.findings.iter().flatten().map(|(_, episode)| *episode));
            let Step { name, topic, key, agent, is_failure, declaration, .. } =
                std::mem::take(step);
            *step = Step { name, topic, key, agent, is_failure, declaration, ..Step::default() };
        }
        unfounded
    }

    /// Finds or adds the step of `event`. `None` if there is no room for another step.
    pub fn step_of(&mut self, event: &Event, keys: &Keys, is_failure: bool) -> Option<StepId> {
        let key = key_of_step(keys);
        if let Some(id) = self.ids.get(&key) {
            return Some(*id);
        }
        let id = (self.steps.len() < self.room).then_some(self.steps.len() as StepId)?;
        let topic = event.message.topic.clone();
        let name = Stage::name_of(event);
        let (declaration, agent) =
            (self.declared.of([&name, &topic], event.is_salvaged), event.agent.clone());
        self.steps.push(Step {
            name,
            topic,
            key,
            agent,
            is_failure,
            declaration,
            ..Step::default()
        });
        self.ids.insert(key, id);
        Some(id)
    }

    pub fn is_known(&self) -> bool {
        self.sample >= LEAST_SAMPLE
            || self.steps.iter().any(|step| step.declaration.may_end.is_some())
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

    /// Whether `to` follows `from` only by coincidence, as a parallel stage, a log or a later part
    /// of a fan-out does. The way back in a cycle is a real route, and is recognised because `to`
    /// always came first.
    pub fn is_chance_route(&self, from: StepId, to: StepId) -> bool {
        let relation = self[from].relation(to);
        let comes_anyway = self[to].is_log() || self[to].comes_in_parts();
        relation.is_some_and(|it| it.is_beside() && (it.after > 0 || comes_anyway))
    }

    /// The agent that handles the work after `from`. If the events name no agent, this is a topic's
    /// name.
    pub fn next_agent(&self, from: StepId) -> Option<&Text> {
        let successors = self.successors(from);
        let steps = || successors.iter().map(|(to, _)| &self[*to]).filter(|it| !it.is_failure);
        let is_another = |step: &&Step| step.agent != step.topic && step.agent != self[from].agent;
        let work = || steps().filter(|step| !step.is_log());
        work().find(is_another).or(work().next()).or(steps().next()).map(|step| &step.agent)
    }

    /// The step at which a conversation is waiting, and since when. That is normally `furthest`,
    /// but in a cycle it is the step to which the conversation has returned.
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

    /// Whether the conversation has an `effect`, and a step that healthy conversations take
    /// together with `step` reports effects. An effect on another branch says nothing about `step`.
    pub fn has_effect_elsewhere(&self, course: &Course, step: StepId) -> bool {
        let names_them = |it: &Relation| it.before + it.after > 0 && self[it.other].names_effects;
        course.has_effect && self[step].relations.iter().any(names_them)
    }

    pub fn has_finished(&self, course: &Course) -> bool {
        course.visits.iter().any(|visit| self[visit.step].is_final())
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
                let Some(relation) = step.relate_to(other.step) else { continue };
                add(&mut relation.before, other_place < place);
                add(&mut relation.after, other_place > place);
                add(&mut relation.matched, other_place > place && other.count == visit.count);
            }
        }
    }

    /// Notes that `to` came after `from` in a conversation under no fault: straight after it, or
    /// with only a return to an earlier step between them.
    pub fn note_route(&mut self, from: StepId, to: StepId, is_straight: bool) {
        if let Some(relation) = self[from].relate_to(to) {
            let count = if is_straight { &mut relation.next } else { &mut relation.next_but_one };
            *count = count.saturating_add(1);
        }
    }
}
