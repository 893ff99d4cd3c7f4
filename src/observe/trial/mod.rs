//! Follows an experiment's steps and the events between them, and computes its checks and verdict.

mod commands;
mod conversations;
mod findings;
mod judge;
mod ledger;
mod meters;
mod reach;
mod readings;
mod repeats;
mod risk;
mod site;
mod stages;
#[cfg(test)]
mod tests;
mod trace;

use std::sync::Arc;
use std::time::Duration;

use commands::Commands;
use conversations::Conversations;
use ledger::Ledger;
use meters::Meters;
use reach::Reach;
use readings::Evidence;
use risk::Risk;
use stages::{Progress, Stages};
use trace::Trace;

use super::board::FaultRecord;
use super::conclusion::LEAST_PATIENCE;
use super::links::Link;
use super::look::{Look, Use};
use super::proof::Excuses;
use super::tally::Window;
use super::workflow::{OF_COUNTS, OF_HANDOVERS};
use super::{Board, Change, Memory, Observer, Settings};
use crate::model::{
    BlindSpot, Cause, CommandExit, Event, FindingKind, Phase, Plan, ProbeResult, Status, Step,
    Subject, Subjects, Text, Timestamp,
};

const UPDATE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Trial {
    plan: Arc<Plan>,
    phases: Vec<(Phase, Timestamp)>,
    armed: Vec<Option<Text>>,
    /// Each probe's result before the faults, and after them.
    probed: Vec<[Option<ProbeResult>; 2]>,
    meters: Meters,
    ledger: Ledger,
    conversations: Conversations,
    stages: Stages,
    trace: Trace,
    commands: Commands,
    /// What the faults touched. Empty until the trial is closed.
    reach: Reach,
    /// How many dead letters since the faults began could not be traced to any earlier event.
    untraced_dead_letters: u64,
    /// The number of the first finding that is raised after the warm-up.
    first_finding: u64,
    /// The reasons why the system was already unhealthy in the warm-up.
    unsteady: Vec<String>,
    aborted: Option<String>,
    interrupted: Option<String>,
    /// When the experiment stopped taking traffic. Later events are ignored.
    closed: Option<Timestamp>,
    ran_in_full: bool,
    next_update: Timestamp,
}

impl Trial {
    fn new(plan: Arc<Plan>, at: Timestamp, memory: Memory) -> Self {
        Self {
            phases: vec![(Phase::Waiting, at)],
            armed: vec![None; plan.faults.len()],
            probed: vec![[None, None]; plan.probes.len()],
            meters: Meters::default(),
            ledger: Ledger::new(memory),
            conversations: Conversations::new(&plan.completed_by, memory),
            stages: Stages::new(memory),
            trace: Trace::new(memory),
            commands: Commands::new(plan.command.as_ref()),
            reach: Reach::default(),
            untraced_dead_letters: 0,
            first_finding: u64::MAX,
            unsteady: Vec::new(),
            aborted: None,
            interrupted: None,
            closed: None,
            ran_in_full: false,
            next_update: at,
            plan,
        }
    }

    fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// Records an event, and adds to `look` the subjects that only an experiment examines. `at` is
    /// on the tap's clock, like the start times of the phases.
    pub fn on_event(
        &mut self,
        event: &Event,
        link: &Link,
        look: &mut Look,
        lacks_usage: bool,
        at: Timestamp,
    ) {
        let phase = self.phase_at(at);
        let is_ending = self.conversations.is_ending(event);
        if self.shapes_conversations(event, link, look.read, is_ending, at) {
            look.add(Subject::Conversations, Use::Noted);
        }
        if self.ledger.expects_receipt_for(event) && !event.is_salvaged {
            look.add(FindingKind::LostEvent, Use::Checked);
        }
        look.checked |= Subjects::from(Subject::Recovery).only_if(phase == Phase::Cooldown);
        look.checked |= self.commands.vouches_for(event);
        if link.is_dead_letter && phase >= Phase::Faults {
            let is_traced =
                link.is_copy || link.parent.is_some() || (link.thread.is_some() && !link.opens);
            self.untraced_dead_letters += u64::from(!is_traced);
        }
        self.meters.on_event(event, link, *look, lacks_usage, (phase, at));
        self.ledger.on_event(event, link, at, phase < Phase::Cooldown);
        self.conversations.on_event(event, link, at, phase < Phase::Cooldown, is_ending);
        self.trace.on_event(event, link, *look, at, phase >= Phase::Faults);
    }

    /// Records an event that is a step of the workflow.
    pub fn on_step(&mut self, event: &Event, thread: u64, progress: Progress<'_>, at: Timestamp) {
        self.stages.on_event(event, thread, progress, self.phase_at(at) < Phase::Cooldown);
    }

    fn phase_at(&self, at: Timestamp) -> Phase {
        let phase = self.phases.iter().rfind(|(_, start)| *start <= at);
        phase.map_or(Phase::Waiting, |(phase, _)| *phase)
    }

    /// Whether `event` matters to the checks on conversations. With `completed_by`, only a
    /// conversation's first and last events do.
    fn shapes_conversations(
        &self,
        event: &Event,
        link: &Link,
        read: Subjects,
        is_ending: bool,
        at: Timestamp,
    ) -> bool {
        if !self.conversations.endings_are_named() {
            return link.thread.is_some()
                && (!event.is_salvaged || read.contains(FindingKind::LostEvent));
        }
        // Ignore openings early in the warm-up: a conversation that was already under way seems to
        // begin at whichever event is seen first.
        let is_settled = at >= self.phases[0].1 + self.plan.warmup / 2;
        if event.is_salvaged {
            event.conversation.is_some()
        } else {
            is_ending || (link.opens && is_settled)
        }
    }

    pub fn on_status(&mut self, status: &Status, at: Timestamp) {
        match status {
            Status::Receipt(receipt) if !self.is_closed() => self.ledger.on_receipt(receipt, at),
            Status::Hello(hello) => self.trace.on_hello(hello),
            Status::Ack(status) | Status::Hits(status) if self.phase() >= Phase::Faults => {
                self.trace.on_hits(status);
            }
            _ => {}
        }
    }

    pub fn on_exit(&mut self, exit: &CommandExit) {
        if self.phase() >= Phase::Faults {
            self.commands.on_exit(exit, &self.armed);
        }
    }

    pub fn evicted(&self) -> u64 {
        self.ledger.evicted() + self.trace.overflowed
    }

    /// The board's record of each of the plan's faults, or `None` for one that is not on the board.
    fn records<'a>(&self, board: &'a Board) -> Vec<Option<&'a FaultRecord>> {
        self.armed.iter().map(|id| board.faults.get(id.as_deref()?)).collect()
    }

    fn has_hit(&self, board: &Board) -> bool {
        self.records(board).into_iter().flatten().any(|record| record.hits() > 0)
    }

    fn phase(&self) -> Phase {
        self.phases.last().map_or(Phase::Waiting, |(phase, _)| *phase)
    }

    fn start_of(&self, wanted: Phase) -> Option<Timestamp> {
        self.phases.iter().find(|(phase, _)| *phase == wanted).map(|(_, start)| *start)
    }

    fn length_of(&self, window: Window, now: Timestamp) -> Duration {
        let (now, faults) = (self.closed.unwrap_or(now), self.start_of(Phase::Faults));
        match window {
            Window::Warmup => {
                faults.unwrap_or(now).since(self.start_of(Phase::Warmup).unwrap_or(now))
            }
            Window::Test => now.since(faults.unwrap_or(now)),
        }
    }

    /// The period in which a blind spot can affect `window`. For the test window it starts earlier,
    /// to cover conversations that were under way when the faults began.
    fn extent_of(&self, window: Window) -> (Timestamp, Timestamp) {
        let end = self.closed.unwrap_or(Timestamp::from_micros(i64::MAX));
        let faults = self.start_of(Phase::Faults).unwrap_or(end);
        match window {
            Window::Warmup => (self.phases[0].1, faults),
            Window::Test => (faults - LEAST_PATIENCE.max(self.reach.longest_conversation), end),
        }
    }

    fn trace_faults(&mut self, board: &Board, settings: &Settings) {
        let Some((faults, closed)) = self.start_of(Phase::Faults).zip(self.closed) else { return };
        let phases = [faults, self.start_of(Phase::Cooldown).unwrap_or(closed)];
        let risk = Risk::new(&self.trace, &self.ledger, &self.conversations, settings, phases);
        self.reach = Reach::of(&self.trace, &self.records(board), &self.commands, risk);
    }

    /// A blind spot for whatever the trial itself had no room to track.
    fn evictions(&self) -> Option<BlindSpot> {
        let of_ledger =
            Subjects::from(FindingKind::LostEvent) | Subject::Conversations | Subject::Recovery;
        let subjects = of_ledger.only_if(self.ledger.missed() + self.trace.overflowed > 0)
            | Subjects::from(Subject::Conversations).only_if(self.conversations.overflowed)
            | (OF_HANDOVERS | OF_COUNTS).only_if(self.stages.overflowed);
        (subjects != Subjects::NONE).then(|| BlindSpot::new(Cause::Evicted(subjects), 1))
    }
}

impl Observer {
    fn evidence(&self) -> Option<Evidence<'_>> {
        let Self { board, settings, sight, tally, workflow, .. } = self;
        let trial = self.trial.as_ref()?;
        let is_touched = |topic: &str| {
            let mut globs = trial.reach.topics.iter().map(|glob| wildmatch::WildMatch::new(glob));
            (trial.is_closed() && trial.has_hit(board))
                .then(|| globs.any(|glob| glob.matches(topic)))
        };
        let mut blind_spots = sight.blind_spots(is_touched, |topic| workflow.sees_on(topic));
        blind_spots.extend(trial.evictions());
        if let count @ 1.. = trial.untraced_dead_letters {
            blind_spots.push(BlindSpot::new(Cause::UntracedDeadLetters, count));
        }
        let cooldown =
            trial.start_of(Phase::Cooldown).zip(trial.closed).filter(|_| trial.ran_in_full);
        let excuses = Excuses::new(Subject::Finding(FindingKind::LostEvent), &blind_spots);
        let is_sink = |agent: &str| settings.sinks.matches(agent);
        let mut balance =
            trial.ledger.balance(cooldown, &trial.reach.risks.dropped, &excuses, is_sink);
        let mut stages = trial.audit_stages(workflow, board, &excuses, &mut balance);
        let outcomes = trial.conversations.outcomes(&trial.ledger, &balance, &mut stages);
        blind_spots.extend(stages.blind_spots);
        let has_workflow = !stages.threads.is_empty();
        Some(Evidence {
            trial,
            board,
            settings,
            tally,
            blind_spots,
            balance,
            outcomes,
            has_workflow,
        })
    }

    /// Whether an experiment has stopped taking traffic. Events after the cooldown would only
    /// distort its report.
    pub(super) fn is_closed(&self) -> bool {
        self.trial.as_ref().is_some_and(Trial::is_closed)
    }

    pub fn handle_step(&mut self, step: Step) {
        self.apply_now(None);
        let now = self.board.now;
        if let Step::Begin(plan) = &step {
            self.trial
                .get_or_insert_with(|| Trial::new(Arc::clone(plan), now, self.settings.memory));
        }
        let Some(trial) = self.trial.as_mut().filter(|trial| trial.phase() != Phase::Done) else {
            return;
        };
        match step {
            Step::Begin(_) => {}
            Step::Enter(phase) => self.enter(phase),
            Step::Armed { fault, id } => {
                trial.armed.get_mut(fault).into_iter().for_each(|slot| *slot = Some(id.clone()));
            }
            Step::Probed { probe, result } => {
                let after = usize::from(trial.phase() >= Phase::Faults);
                if let Some(results) = trial.probed.get_mut(probe) {
                    results[after] = Some(result);
                }
            }
            Step::Aborted(reason) => trial.aborted = Some(reason),
            Step::Interrupted(reason) => trial.interrupted = Some(reason),
        }
        self.show_trial(true);
    }

    fn enter(&mut self, mut phase: Phase) {
        self.report_detectors();
        let evidence = (phase == Phase::Faults).then(|| self.evidence()).flatten();
        let unsteady = evidence.map(|evidence| evidence.unsteadiness()).unwrap_or_default();
        let Some(trial) = self.trial.as_mut().filter(|trial| phase > trial.phase()) else { return };
        if phase == Phase::Faults {
            trial.unsteady = unsteady;
            if trial.unsteady.is_empty() {
                self.tally.window = Window::Test;
                trial.first_finding = self.board.findings.next_number();
                trial.ledger.faults_began = Some(self.board.now);
            } else {
                phase = Phase::Done;
            }
        }
        let cooldown = trial.start_of(Phase::Cooldown).filter(|_| phase == Phase::Probes);
        trial.phases.push((phase, self.board.now));
        if phase >= Phase::Probes && !trial.is_closed() {
            self.close_trial(cooldown);
        }
        // Interceptors may report their last hits after the cooldown, so repeat this in every later
        // phase.
        if let Some(trial) = &mut self.trial {
            trial.trace_faults(&self.board, &self.settings);
        }
        let reach = self.trial.as_ref().map(|trial| &trial.reach);
        if let Some(reach) = reach.filter(|reach| phase == Phase::Done && reach.is_exact) {
            let touched = reach.threads.clone();
            let (_, workflow, _, mut context) = self.lend(self.board.now);
            workflow.spare_untouched(|thread| touched.contains(&thread), &mut context);
        }
    }

    /// Stops taking traffic. `cooldown` is the start of the cooldown if it ran in full, and then
    /// whatever has been waiting since that time is overdue.
    fn close_trial(&mut self, cooldown: Option<Timestamp>) {
        self.release_all();
        let now = self.board.now;
        if let Some(start) = cooldown.filter(|_| self.behind_since.is_none()) {
            self.run_timeouts(now, now.since(start).max(LEAST_PATIENCE));
        }
        self.end_sight();
        if let Some(trial) = &mut self.trial {
            trial.closed = Some(now);
            trial.ran_in_full = cooldown.is_some();
        }
    }

    pub(super) fn show_trial(&mut self, at_once: bool) {
        let now = self.board.now;
        let is_due =
            |trial: &&mut Trial| at_once || (now >= trial.next_update && !trial.is_closed());
        let Some(trial) = self.trial.as_mut().filter(is_due) else { return };
        trial.next_update = now + UPDATE_INTERVAL;
        let Some(standing) = self.evidence().map(Evidence::standing) else { return };
        if self.board.experiment.as_deref() != Some(&standing) {
            self.board.apply(Change::Experiment(Arc::new(standing)));
        }
    }

    /// Marks the experiment as interrupted, unless it is already done.
    pub(super) fn cut_trial_short(&mut self) {
        self.handle_step(Step::Interrupted("the recording ends before the experiment does".into()));
        self.handle_step(Step::Enter(Phase::Done));
    }
}
