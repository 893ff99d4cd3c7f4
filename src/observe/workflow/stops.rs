//! Handles conversations that go silent: learns from them, or reports them as lost or stalled.

use std::time::Duration;

use super::course::Course;
use super::gate::{Gate, Stall};
use super::habit::{LEAST_SAMPLE, SOUND_SAMPLE};
use super::lag;
use super::position::Position;
use super::run::{Run, State, withdraw};
use super::step::{Duty, StepId};
use super::{SLOWNESS, Workflow};
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Finding, FindingKind, Text, Timestamp};
use crate::observe::context::Context;
use crate::observe::conversations::Conversations;

/// How often an undecided conversation is checked again.
const RECHECK: Duration = Duration::from_secs(2);
/// A stall is reported only if the chance that all waiting conversations simply ended is at most
/// e^-9, or about 1 in 8,000.
const SURPRISE_OF_A_STALL: f64 = 9.0;
/// A conversation that no later one has overtaken is lost after this many timeouts.
const TIMEOUTS_ALONE: u32 = 4;
const MAX_WAITING: usize = 50_000;
const NAMES_KEPT: usize = 8;

/// Identifies a gate: the entrance of the second step if there is one, otherwise the exit of the
/// first.
#[derive(Clone, Copy)]
struct Place(StepId, Option<StepId>);

fn run_of(records: &mut Conversations, thread: u64) -> Option<&mut Run> {
    records.get(thread)?.workflow.0.as_deref_mut()
}

impl Workflow {
    fn gate(&self, Place(step, missing): Place) -> &Gate {
        missing.map_or(&self.map[step].exit, |missing| &self.map[missing].entrance)
    }

    fn gate_mut(&mut self, Place(step, missing): Place) -> &mut Gate {
        match missing {
            Some(missing) => &mut self.map[missing].entrance,
            None => &mut self.map[step].exit,
        }
    }

    /// The agent that conversations wait for after `step`, or the agent of the `missing` step if
    /// one is given.
    pub fn awaited(&self, step: StepId, missing: Option<StepId>) -> Option<&Text> {
        missing.map(|it| &self.map[it].agent).or_else(|| self.map.next_agent(step))
    }

    /// The gate at which a conversation waits, and since when. `None` if it is unlikely to
    /// continue.
    fn place_of(&self, course: &Course, position: Position) -> Option<(Place, Timestamp)> {
        let step = match position {
            Position::Short(_, step, Some(missing)) => {
                return Some((Place(step, Some(missing)), course.began()));
            }
            Position::Short(_, step, None) => step,
            Position::Failed => return None,
            Position::Ended | Position::Unknown(_) => {
                let step = course.furthest()?.step;
                let habit = self.map[step].habit(Duty::GoOn);
                let mostly_goes_on =
                    habit.sample() >= LEAST_SAMPLE && habit.chance_of_exception() < 0.6;
                (mostly_goes_on && !self.map.has_finished(course)).then_some(step)?
            }
        };
        let (step, came) = self.map.stand(course, step);
        Some((Place(step, None), came))
    }

    /// The step whose event has not been followed, given a [`Position::Short`].
    pub fn unfollowed(&self, course: &Course, step: StepId, missing: Option<StepId>) -> StepId {
        if missing.is_some() { step } else { self.map.stand(course, step).0 }
    }

    /// How long a conversation that has been overtaken may wait at `place` before it is lost.
    fn loss_limit(&self, Place(id, missing): Place, longest_wait: Duration) -> Duration {
        let agent = self.awaited(id, missing).unwrap_or(&self.map[id].agent);
        let timeout = self.settings.lost_event.of(agent).timeout.0;
        timeout.min(longest_wait).max(self.map[id].slowest * SLOWNESS)
    }

    /// When a conversation at `place` counts as lost even though none has overtaken it, as on a
    /// quiet bus.
    fn given_up_at(&self, course: &Course, place: Place) -> Timestamp {
        course.last + self.loss_limit(place, Duration::MAX) * TIMEOUTS_ALONE
    }

    /// Whether later conversations have passed the place at which this one waits.
    pub fn is_overtaken(&self, course: &Course, position: Position) -> bool {
        self.place_of(course, position)
            .is_none_or(|(place, came)| self.gate(place).has_overtaken(came))
    }

    /// Runs the timeouts. Call it only when the tap has no lag. In a dry run, returns how many
    /// losses and stalls would be raised.
    pub fn on_tick(&mut self, records: &mut Conversations, context: &mut Context<'_>) -> [u64; 2] {
        if self.map.steps.is_empty() {
            return [0; 2];
        }
        self.exposure.update(context.faults(), context.clock());
        let mut threads = self.agenda.take_due(context.due_by(), records);
        for step in &mut self.map.steps {
            step.exit.release(&mut threads);
            step.entrance.release(&mut threads);
        }
        let began = |thread| Some((run_of(records, thread)?.course.began(), thread));
        let mut threads: Vec<_> = threads.into_iter().filter_map(began).collect();
        threads.sort_unstable();
        threads.dedup();
        // Learn from all conversations before judging any. Repeats need no timeout, so they are
        // raised for real even in a dry run.
        let rehearsed = context.rehearsed.take();
        threads.retain(|(_, thread)| {
            run_of(records, *thread).is_some_and(|run| self.settle(*thread, run, context))
        });
        let mut rehearsed_losses = 0;
        for (_, thread) in threads {
            let Some(run) = run_of(records, thread) else { continue };
            let mut is_undecided = false;
            for place in 0..run.course.visits.len() {
                let visit = run.course.visits[place];
                is_undecided |= run.course.repeats(&visit) > 0
                    && self.check_repeats((thread, run), &visit, None, context);
            }
            context.rehearsed = rehearsed;
            let due = self.check_loss(thread, run, context);
            rehearsed_losses += context.rehearsed.take().unwrap_or(0);
            match due.into_iter().chain(is_undecided.then_some(context.now + RECHECK)).min() {
                Some(due) => self.agenda.add(thread, &mut run.listing, due),
                None => run.state = State::Closed,
            }
        }
        context.rehearsed = rehearsed;
        for step in 0..self.map.steps.len() as StepId {
            self.check_stall(Place(step, None), records, context);
            self.check_stall(Place(step, Some(step)), records, context);
        }
        let overdue = rehearsed.map_or(0, |_| self.count_overdue(context.now));
        [rehearsed_losses + overdue, context.rehearsed.unwrap_or(0)]
    }

    /// How many conversations would be lost by now if a later one had overtaken them.
    fn count_overdue(&self, now: Timestamp) -> u64 {
        let ids = 0..self.map.steps.len() as StepId;
        let exits = ids.clone().filter(|id| self.map[*id].must_go_on()).map(|id| Place(id, None));
        let overdue_at = |place| {
            let limit = self.loss_limit(place, Duration::MAX);
            self.gate(place).waiting.partition_point(|(came, _)| now.since(*came) >= limit) as u64
        };
        exits.chain(ids.map(|id| Place(id, Some(id)))).map(overdue_at).sum()
    }

    /// Learns from a conversation if it has stopped. Returns whether it is to be judged now.
    fn settle(&mut self, thread: u64, run: &mut Run, context: &mut Context<'_>) -> bool {
        if run.generation != self.generation || self.is_fragment(&run.course) {
            run.state = State::Closed;
        }
        if matches!(run.state, State::Stopped | State::Closed) {
            return run.state == State::Stopped;
        }
        let due = run.course.last + self.patience(&run.course);
        if context.now < due {
            self.agenda.add(thread, &mut run.listing, due);
            return false;
        }
        let position = self.position(&run.course);
        if let Some((place, came)) = self.place_of(&run.course, position)
            && !self.gate(place).has_overtaken(came)
            && let given_up = self.given_up_at(&run.course, place)
            && (context.now < given_up || self.gate(place).stall.is_some())
        {
            if context.now < given_up {
                self.agenda.add(thread, &mut run.listing, given_up);
            }
            let room = self.settings.memory.scale(MAX_WAITING);
            let waiting = &mut self.gate_mut(place).waiting;
            match waiting.binary_search(&(came, thread)) {
                Err(index) if waiting.len() < room => waiting.insert(index, (came, thread)),
                Err(_) => self.agenda.add(thread, &mut run.listing, context.now + RECHECK * 10),
                Ok(_) => {}
            }
            run.state = State::Waiting;
            return false;
        }
        self.check_missed_rounds(run, context);
        let is_healthy = self.harms(&run.course).is_none()
            && position != Position::Failed
            && run.runaway.is_none()
            && !run.course.is_overlong;
        if is_healthy && self.map.declared.learn {
            run.lesson = Some(self.map.learn(&run.course, position, context));
        }
        if let Some((place, came)) = self.place_of(&run.course, position) {
            let waiting = &mut self.gate_mut(place).waiting;
            waiting.binary_search(&(came, thread)).map(|index| waiting.remove(index)).ok();
        }
        run.state = State::Stopped;
        true
    }

    /// Reports the conversation if it is lost. Returns when to check again, if it is still
    /// undecided.
    fn check_loss(
        &mut self,
        thread: u64,
        run: &mut Run,
        context: &mut Context<'_>,
    ) -> Option<Timestamp> {
        let (position, now) = (self.position(&run.course), context.now);
        let may_be_followed = self.unplaced_until.is_some_and(|until| run.course.last <= until);
        if may_be_followed || self.is_fragment(&run.course) {
            return None;
        }
        let Position::Short(duty, id, missing) = position else {
            // This may be one of the step's first few exceptions. It becomes a loss if they turn
            // out to be rare.
            let step = &self.map[run.course.furthest()?.step];
            let habit = step.habit(Duty::GoOn);
            let may_be_lost =
                habit.sample() > 0 && !habit.is_disproved() && step.declaration.may_end.is_none();
            return (may_be_lost && run.lesson.is_some() && !step.is_final())
                .then_some(now + RECHECK);
        };
        if run.loss.is_some() || run.runaway.is_some() {
            return None;
        }
        let at = self.unfollowed(&run.course, id, missing);
        let (step, awaited, place) = (&self.map[at], self.awaited(at, missing), Place(at, missing));
        let limit = self.loss_limit(place, context.longest_wait);
        let waited = now.since(run.course.last);
        if waited < limit {
            return Some(run.course.last + limit);
        }
        let is_overtaken = self.is_overtaken(&run.course, position);
        let is_given_up =
            now >= self.given_up_at(&run.course, place) && self.gate(place).stall.is_none();
        if !self.is_proven(&run.course, id, duty, run.lesson.is_some())
            || !(is_overtaken || is_given_up)
            || self.gate(place).is_catching_up(now)
            || self.is_held_up(at, missing, context)
        {
            return Some(now + RECHECK);
        }
        let sample = counted(step.habit(duty).sample(), "conversation");
        let what = match missing {
            Some(missing) => {
                format!("{} has not been followed by its {}", step.name, self.map[missing].name)
            }
            None => format!("nothing has followed {}", step.name),
        };
        let grounds = match missing {
            _ if step.declares(duty) => "its route is declared".to_owned(),
            Some(_) => format!("it was in {sample}"),
            None => format!("it was followed in {sample}"),
        };
        let others = if is_overtaken { " while later ones passed" } else { "" };
        let summary =
            format!("{what} in {} (limit {}){others}; {grounds}", brief(waited), brief(limit));
        let mut agents: Vec<_> = [&step.agent].into_iter().chain(awaited).cloned().collect();
        agents.dedup();
        let mut finding = run.finding(FindingKind::LostEvent, agents, summary);
        (finding.wasted_tokens, finding.wasted_cost) = (run.tokens, run.cost);
        run.loss = Some(self.raise_on_habit((thread, id, duty), finding, context));
        None
    }

    /// Whether the event that would follow `step` may be on a topic that the tap cannot read at the
    /// moment.
    fn is_held_up(&self, step: StepId, missing: Option<StepId>, context: &Context<'_>) -> bool {
        let later = || self.map.successors(step).into_iter().map(|(to, _)| to).chain(missing);
        context.is_held_up(None) && later().any(|to| context.is_held_up(Some(&self.map[to].agent)))
    }

    fn check_stall(
        &mut self,
        place: Place,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) {
        let (Place(id, missing), now) = (place, context.now);
        let gate = self.gate(place);
        let Some(&(oldest, _)) = gate.waiting.front() else { return };
        let (step, count) = (&self.map[id], gate.waiting.len());
        let agent = self.awaited(id, missing).unwrap_or(&step.name).clone();
        let rule = self.settings.stall.of(&agent);
        let limit = rule.timeout.0.min(context.longest_wait).max(step.slowest * SLOWNESS);
        let (silent, enough) = (now.since(oldest.max(gate.passed_at)), rule.min_waiting.0 as usize);
        let habit = step.habit(Duty::GoOn);
        let is_declared = missing.is_none() && step.declares(Duty::GoOn);
        let is_surprising = is_declared
            || missing.is_some()
            || count as f64 * -habit.chance_of_exception().ln() >= SURPRISE_OF_A_STALL;
        // The conversation that brought the count to `min_waiting` must itself have waited for half
        // the limit.
        let has_piled_up =
            gate.waiting.get(enough - 1).is_some_and(|(came, _)| now.since(*came) >= limit / 2);
        if silent < limit
            || !has_piled_up
            || !is_surprising
            || context.is_sink(&agent)
            || self.is_held_up(id, missing, context)
        {
            return;
        }
        let (waiting, grounds) = match missing {
            Some(_) => (
                format!("for {}", step.name),
                format!("{} came to it", counted(step.runs.into(), "conversation")),
            ),
            None if is_declared => {
                (format!("at {}", step.name), "its route is declared".to_owned())
            }
            None => (
                format!("at {}", step.name),
                format!("{} went on from there", counted(habit.sample(), "conversation")),
            ),
        };
        let groups = step.groups.as_deref().filter(|_| gate.stall.is_some());
        let lag = groups.map(|groups| lag::describe(groups, &agent, count));
        let of_groups = lag.as_ref().map(|lag| format!("; {lag}")).unwrap_or_default();
        let summary = format!(
            "{agent} has finished nothing for {} (limit {}), with {} waiting {waiting}{of_groups}; {grounds}",
            brief(silent),
            brief(limit),
            counted(count as u64, "conversation"),
        );
        let gate = self.gate_mut(place);
        gate.stalled_until = now;
        match &mut gate.stall {
            Some(stall) if stall.count == count && stall.lag == lag => {}
            Some(stall) => {
                context.extend(stall.episode, |finding| finding.summary = summary);
                (stall.count, stall.lag) = (count, lag);
            }
            None => {
                // Some conversations may have continued by a route that bypasses this gate.
                let has_moved = |run: &mut Run| run.state != State::Waiting;
                gate.waiting.retain(|(_, thread)| !run_of(records, *thread).is_some_and(has_moved));
                if gate.waiting.len() == count {
                    let finding = stall_of(gate, &agent, &summary, records);
                    let episode = finding.map(|finding| context.raise(finding));
                    let episode = episode.filter(|_| context.rehearsed.is_none());
                    gate.stall = episode.map(|episode| Stall { episode, step: id, count, lag });
                    self.map[id].groups = None;
                }
            }
        }
    }

    /// Withdraws losses that are based on a small sample, in conversations that no fault touched. A
    /// filter that never triggered in the warm-up would explain those just as well.
    pub fn spare_untouched(&mut self, is_touched: impl Fn(u64) -> bool, context: &mut Context<'_>) {
        for step in &mut self.map.steps {
            for duty in [Duty::GoOn, Duty::Finish] {
                let habit = step.habits[duty as usize];
                let is_weak = habit.sample() < SOUND_SAMPLE && !habit.is_violated();
                let spared = step.findings[duty as usize]
                    .extract_if(.., |(thread, _)| is_weak && !is_touched(*thread));
                spared.for_each(|(_, episode)| withdraw(episode, context));
            }
        }
    }
}

fn stall_of(
    gate: &Gate,
    agent: &Text,
    summary: &str,
    records: &mut Conversations,
) -> Option<Finding> {
    let of_each = |(_, thread): &(Timestamp, u64)| {
        Some(run_of(records, *thread)?.finding(
            FindingKind::Stall,
            vec![agent.clone()],
            summary.to_owned(),
        ))
    };
    gate.waiting.iter().filter_map(of_each).take(NAMES_KEPT).reduce(|mut first, next| {
        first.evidence.extend(next.evidence);
        first
    })
}
