//! Detects a final step that happens twice, and a cycle that does not end.

use super::Workflow;
use super::course::{Course, Visit};
use super::habit::{LEAST_SAMPLE, SOUND_SAMPLE};
use super::run::{Run, withdraw};
use super::step::{Duty, StepId};
use crate::model::text::counted;
use crate::model::{Event, Finding, FindingKind, Text};
use crate::observe::context::{Context, Episode};
use crate::observe::detect::{listed, loops, overdue};
use crate::observe::name::Name;

/// A cycle is a runaway after this many times the most passes that a healthy conversation made, but
/// never before `LEAST_ROUNDS`.
const TIMES_THE_MOST_ROUNDS: u64 = 4;
const LEAST_ROUNDS: u64 = 10;
/// If no fault explains a long cycle, it takes this many healthy conversations to report it.
const SAMPLE_FOR_ROUNDS: u64 = 20;
/// A step is a way out of a cycle if at most one healthy conversation in this many takes it.
const RARITY_OF_A_WAY_OUT: u64 = 20;
/// How many of the loop detector's findings are tracked for one conversation. Further ones cannot
/// be withdrawn when the pipeline gives up on it.
const MAX_FRUITLESS_KEPT: usize = 4;
/// How many findings are tracked for one step and duty. Further ones cannot be withdrawn when the
/// habit is disproved.
const MAX_FINDINGS_KEPT: usize = 256;

impl Run {
    /// A finding about this conversation and its latest event.
    pub fn finding(&self, kind: FindingKind, agents: Vec<Text>, summary: String) -> Finding {
        let mut finding = overdue(kind, self.course.last, agents, vec![self.event.text()], summary);
        finding.conversation = self.conversation.as_ref().map(Name::text);
        finding
    }
}

impl Workflow {
    /// Whether there is enough evidence to report a conversation that fails this duty. `is_counted`
    /// is whether the habit has already counted the conversation as an exception.
    pub(super) fn is_proven(
        &self,
        course: &Course,
        step: StepId,
        duty: Duty,
        is_counted: bool,
    ) -> bool {
        let habit = self.map[step].habit(duty);
        let kind =
            if duty == Duty::Once { FindingKind::DuplicateEffect } else { FindingKind::LostEvent };
        match self.harms(course) {
            _ if self.map[step].declares(duty) => true,
            Some(harms) => {
                habit.holds() && (harms.contains(kind) || habit.sample() >= SOUND_SAMPLE)
            }
            // The habit may be unbroken again, if the spell with this exception is already over.
            None if is_counted => habit.is_violated() || habit.is_unbroken(),
            None => {
                let is_in_a_spell = duty == Duty::Once && habit.is_violated();
                (habit.is_unbroken() || is_in_a_spell) && habit.sample() >= SOUND_SAMPLE
            }
        }
    }

    /// Raises a finding that will be withdrawn if the habit that it is based on is disproved.
    pub(super) fn raise_on_habit(
        &mut self,
        (thread, step, duty): (u64, StepId, Duty),
        finding: Finding,
        context: &mut Context<'_>,
    ) -> Episode {
        let (episode, step) = (context.raise(finding), &mut self.map[step]);
        if !step.declares(duty) && step.findings[duty as usize].len() < MAX_FINDINGS_KEPT {
            step.findings[duty as usize].push((thread, episode));
        }
        episode
    }

    pub(super) fn check_counts(
        &mut self,
        (thread, run): (u64, &mut Run),
        step: StepId,
        event: &Event,
        is_stuck: bool,
        context: &mut Context<'_>,
    ) {
        let Some(visit) = run.course.visit(step).copied() else { return };
        if run.course.repeats(&visit) > 0 {
            self.check_repeats((thread, run), &visit, Some(event), context);
        }
        if let Some(episode) = run.runaway {
            context.extend(episode, |finding| finding.waste(event));
        } else if (run.course.rounds(&visit) > 0 || run.has_left_its_cycle) && !is_stuck {
            self.check_rounds(run, &visit, &event.agent, context);
        }
    }

    /// Checks the rounds of a conversation from a backlog, which cycled before anything had been
    /// learned. This must happen when it stops, or its rounds would be learned as healthy.
    pub(super) fn check_missed_rounds(&self, run: &mut Run, context: &mut Context<'_>) {
        let is_unjudged =
            run.runaway.is_none() && run.fruitless.is_empty() && !run.has_left_its_cycle;
        let most =
            run.course.cycling_visits().max_by_key(|visit| run.course.rounds(visit)).copied();
        if let Some(visit) = most.filter(|_| run.is_from_backlog && is_unjudged) {
            self.check_rounds(run, &visit, &self.map[visit.step].agent, context);
        }
    }

    /// Reports a repeat of this step if it is proven. Returns true if it is undecided, and should
    /// be checked again later.
    pub(super) fn check_repeats(
        &mut self,
        (thread, run): (u64, &mut Run),
        visit: &Visit,
        event: Option<&Event>,
        context: &mut Context<'_>,
    ) -> bool {
        let (step, repeats) = (&self.map[visit.step], run.course.repeats(visit));
        let agent = event.map_or(&step.agent, |event| &event.agent).clone();
        if run.repeat.is_some_and(|(_, told)| told >= repeats)
            || !self.has_effects(&run.course, visit.step)
            || self.settings.duplicate_effect.of(&agent).repeatable.matches(&step.name)
        {
            return false;
        }
        let habit = step.habit(Duty::Once);
        let is_proven = || {
            step.is_once()
                && self.is_proven(&run.course, visit.step, Duty::Once, run.lesson.is_some())
        };
        if run.repeat.is_none() && !is_proven() {
            return !habit.is_disproved() && (step.is_once() || run.lesson.is_some());
        }
        let times =
            if visit.count == 2 { "twice".into() } else { format!("{} times", visit.count) };
        let grounds = if step.declares(Duty::Once) {
            "it is declared to happen once".to_owned()
        } else {
            format!(
                "inferred, as it was a last step done once in {}",
                counted(habit.sample(), "conversation")
            )
        };
        // Where events name no sender, the agent and the step are both called after the topic.
        let summary = if agent == step.name {
            format!("{agent} happened {times}; {grounds}")
        } else {
            format!("{agent} did {} {times}; {grounds}", step.name)
        };
        let episode = if let Some((episode, _)) = run.repeat {
            context.extend(episode, |finding| {
                finding.summary = summary;
                finding.evidence.push(run.event.text());
                event.inspect(|event| finding.waste(event));
            });
            episode
        } else {
            let mut finding = run.finding(FindingKind::DuplicateEffect, vec![agent], summary);
            finding.evidence.splice(..0, context.names_before(&run.event, Some(&step.topic)));
            event.inspect(|event| finding.waste(event));
            self.raise_on_habit((thread, visit.step, Duty::Once), finding, context)
        };
        run.repeat = Some((episode, repeats));
        false
    }

    /// Whether each event of `step` counts as a side effect in this conversation.
    pub fn has_effects(&self, course: &Course, step: StepId) -> bool {
        let is_learned = || {
            self.map[step].is_final()
                && course.visits.len() > 1
                && !self.map.has_effect_elsewhere(course, step)
        };
        !self.map[step].names_effects
            && self.map[step].declaration.is_once.unwrap_or_else(is_learned)
    }

    /// Returns the most rounds that a healthy conversation made of the same cycle, and the number
    /// of rounds that counts as a runaway.
    fn rounds_allowed(&self, course: &Course) -> (u64, u64) {
        let most = course.cycling_visits().map(|visit| self.map[visit.step].most_rounds).max();
        let most = u64::from(most.unwrap_or(0));
        let learned = LEAST_ROUNDS.max((most + 1) * TIMES_THE_MOST_ROUNDS);
        (most, self.map.declared.max_rounds.map_or(learned, |declared| declared.0 + 1))
    }

    /// Withdraws the loop detector's findings if the pipeline has its own cap on rounds. The
    /// pipeline shows that it has one by giving up on a conversation. Continuing with a normal step
    /// does not show it, because the cause of the rounds may just have ended.
    pub(super) fn check_cap(
        &mut self,
        run: &mut Run,
        turns: &mut loops::Part,
        step: StepId,
        context: &mut Context<'_>,
    ) {
        let has_room = run.fruitless.len() < MAX_FRUITLESS_KEPT;
        let new = turns.episode().filter(|it| has_room && !run.fruitless.contains(it));
        run.fruitless.extend(new);
        let course = &run.course;
        let cycle = || course.visits.iter().filter(|visit| visit.recurs());
        if cycle().count() < 2 || course.visit(step).is_none_or(|visit| visit.count > 1) {
            return;
        }
        if self.is_way_out(step) && !self.has_run_away(course) {
            for visit in cycle() {
                self.map[visit.step].cap = self.map[visit.step].cap.max(visit.count);
            }
        }
        if !run.fruitless.is_empty() && cycle().all(|it| it.count <= self.map[it.step].cap) {
            run.fruitless.drain(..).for_each(|episode| withdraw(episode, context));
            turns.forget_episode();
            run.has_left_its_cycle = true;
        }
    }

    fn is_way_out(&self, step: StepId) -> bool {
        let (step, sample) = (&self.map[step], self.map.sample);
        let is_rare = u64::from(step.runs) * RARITY_OF_A_WAY_OUT <= sample;
        sample >= LEAST_SAMPLE && (is_rare || step.is_failure)
    }

    fn has_run_away(&self, course: &Course) -> bool {
        let (_, limit) = self.rounds_allowed(course);
        let mut recurring = course.visits.iter().filter(|visit| visit.recurs());
        // `rounds` excludes the parts of a fan-out, but is too low if the tap was slow. So check
        // the event counts too.
        course.cycling_visits().any(|visit| u64::from(course.rounds(visit)) >= limit)
            || recurring.all(|visit| u64::from(visit.count) > limit)
    }

    fn check_rounds(&self, run: &mut Run, visit: &Visit, agent: &Text, context: &mut Context<'_>) {
        let (map, course) = (&self.map, &run.course);
        let declared = map.declared.max_rounds.map(|most| most.0);
        let mut rounds = u64::from(course.rounds(visit));
        // The parts of a fan-out can look like a few rounds, which could break a low declared
        // limit.
        if rounds < LEAST_ROUNDS && map[visit.step].comes_in_parts() {
            return;
        }
        let is_back_in_its_cycle = run.has_left_its_cycle && visit.recurs();
        if rounds <= declared.unwrap_or(LEAST_ROUNDS - 1) && !is_back_in_its_cycle {
            return;
        }
        let is_under_fault = self.harms(course).is_some();
        if !is_under_fault && map.has_finished(course) {
            rounds = rounds.saturating_sub(course.laps.into());
        }
        let (most, limit) = self.rounds_allowed(course);
        let is_known = map.sample >= if is_under_fault { LEAST_SAMPLE } else { SAMPLE_FOR_ROUNDS };
        let can_tell = declared.is_some() || (is_known && course.visits.len() > 1);
        if !(is_back_in_its_cycle || (can_tell && rounds >= limit)) {
            return;
        }
        let grounds = match declared {
            Some(most) => format!("the declared limit is {most}"),
            None => {
                format!("the most in {} was {most}", counted(map.sample, "healthy conversation"))
            }
        };
        let mut agents = vec![agent.clone()];
        for step in course.cycling_visits().map(|visit| &map[visit.step]) {
            agents.extend((!agents.contains(&step.agent)).then(|| step.agent.clone()));
        }
        let step = &map[visit.step].name;
        let summary =
            format!("{} went round {rounds} times through {step}; {grounds}", listed(&agents));
        let mut finding = run.finding(FindingKind::Loop, agents, summary);
        finding.evidence.splice(..0, context.names_before(&run.event, None));
        finding.onset = Some(visit.first);
        // Count as waste the share of the passes beyond those that a healthy conversation needs.
        let share = (1.0 - (most + 1) as f64 / (rounds + 1) as f64).max(0.0);
        (finding.wasted_tokens, finding.wasted_cost) =
            ((run.tokens as f64 * share) as u64, run.cost * share);
        run.runaway = Some(context.raise(finding));
    }
}
