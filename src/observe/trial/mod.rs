//! Follows an experiment's steps and the events between them, and says where it stands.

mod conversations;
mod judge;
mod ledger;
mod meters;
mod readings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use conversations::Conversations;
use ledger::{LEAST_PATIENCE, Ledger};
use meters::Meters;
use readings::{Evidence, Window};

use super::links::Link;
use super::{Board, Change, Context, Observer, Settings};
use crate::model::{Event, FindingKind, Phase, Plan, ProbeResult, Status, Step, Text, Timestamp};

const UPDATE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_INTERCEPTORS: usize = 5000;

pub struct Trial {
    plan: Arc<Plan>,
    phases: Vec<(Phase, Timestamp)>,
    armed: Vec<Option<Text>>,
    /// Before the faults, and after them.
    probed: Vec<[Option<ProbeResult>; 2]>,
    meters: Meters,
    ledger: Ledger,
    conversations: Conversations,
    findings_when_steady: Option<BTreeMap<FindingKind, u64>>,
    /// What each interceptor had dropped before the faults, and has by now.
    dropped: BTreeMap<Text, (u64, u64)>,
    unsteady: Vec<String>,
    aborted: Option<String>,
    interrupted: Option<String>,
    /// From then on, traffic is no part of the experiment.
    closed: Option<Timestamp>,
    ran_in_full: bool,
    ended_behind: bool,
    next_update: Timestamp,
}

impl Trial {
    fn new(plan: Arc<Plan>, at: Timestamp) -> Self {
        Self {
            phases: vec![(Phase::Waiting, at)],
            armed: vec![None; plan.faults.len()],
            probed: vec![[None, None]; plan.probes.len()],
            meters: Meters::default(),
            ledger: Ledger::new(),
            conversations: Conversations::new(&plan.completed_by),
            findings_when_steady: None,
            dropped: BTreeMap::new(),
            unsteady: Vec::new(),
            aborted: None,
            interrupted: None,
            closed: None,
            ran_in_full: false,
            ended_behind: false,
            next_update: at,
            plan,
        }
    }

    fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// `at` is on the tap's clock, as the phases are.
    pub fn on_event(&mut self, event: &Event, link: &Link, at: Timestamp) {
        let phase = self.phases.iter().rfind(|(_, start)| *start <= at);
        let phase = phase.map_or(Phase::Waiting, |(phase, _)| *phase);
        self.meters.on_event(event, link, at, phase);
        self.ledger.on_event(event, link, at, phase < Phase::Cooldown);
        self.conversations.on_event(event, link, at, phase < Phase::Cooldown);
    }

    pub fn on_status(&mut self, status: &Status, at: Timestamp) {
        match status {
            _ if self.is_closed() => {}
            Status::Receipt(receipt) => self.ledger.on_receipt(receipt, at),
            Status::Hello(hello) | Status::Bye(hello) if self.dropped.len() < MAX_INTERCEPTORS => {
                let (is_steady, count) = (self.phase() < Phase::Faults, hello.dropped);
                let known = self.dropped.entry(hello.interceptor.clone()).or_insert((count, count));
                *known = (if is_steady { count } else { known.0 }, count);
            }
            _ => {}
        }
    }

    fn dropped(&self) -> u64 {
        self.dropped
            .values()
            .fold(0, |sum, (before, now)| sum.saturating_add(now.saturating_sub(*before)))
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

    /// Only then does an absence prove anything.
    fn saw_everything(&self, board: &Board) -> bool {
        self.ran_in_full && !self.ended_behind && board.gap_count == 0 && self.dropped() == 0
    }

    fn evidence<'a>(&'a self, board: &'a Board, settings: &'a Settings) -> Evidence<'a> {
        let cooldown = self.start_of(Phase::Cooldown).zip(self.closed);
        let cooldown = cooldown.filter(|_| self.saw_everything(board));
        let balance = self.ledger.balance(cooldown, |agent| settings.sinks.matches(agent));
        let outcomes = self.conversations.outcomes(&self.ledger, &balance);
        Evidence { trial: self, board, settings, balance, outcomes }
    }
}

impl Observer {
    /// An experiment's cooldown is over, so further traffic would only blur its report.
    pub(super) fn is_closed(&self) -> bool {
        self.trial.as_ref().is_some_and(Trial::is_closed)
    }

    pub fn handle_step(&mut self, step: Step) {
        self.apply_now(None);
        let now = self.board.now;
        if let Step::Begin(plan) = &step {
            self.trial.get_or_insert_with(|| Trial::new(Arc::clone(plan), now));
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
        let Some(trial) = self.trial.as_mut().filter(|trial| phase > trial.phase()) else { return };
        if phase == Phase::Faults {
            trial.unsteady = trial.evidence(&self.board, &self.settings).unsteadiness();
            if trial.unsteady.is_empty() {
                trial.findings_when_steady = Some(self.board.findings.counts().collect());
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
    }

    /// If the `cooldown` has run in full, what has been waiting since it began is overdue.
    fn close_trial(&mut self, cooldown: Option<Timestamp>) {
        self.release_all();
        let now = self.board.now;
        if let Some(start) = cooldown.filter(|_| !self.behind) {
            let mut context = Context::new(&mut self.board, &self.settings, &self.links, now);
            context.longest_wait = now.since(start).max(LEAST_PATIENCE);
            self.detectors.iter_mut().for_each(|detector| detector.on_tick(&mut context));
        }
        self.report_detectors();
        if let Some(trial) = &mut self.trial {
            trial.closed = Some(now);
            trial.ran_in_full = cooldown.is_some();
            trial.ended_behind = cooldown.is_some() && self.behind;
        }
    }

    pub(super) fn show_trial(&mut self, at_once: bool) {
        let now = self.board.now;
        let is_due =
            |trial: &&mut Trial| at_once || (now >= trial.next_update && !trial.is_closed());
        let Some(trial) = self.trial.as_mut().filter(is_due) else { return };
        trial.next_update = now + UPDATE_INTERVAL;
        let standing = trial.evidence(&self.board, &self.settings).standing();
        if self.board.experiment.as_deref() != Some(&standing) {
            self.board.apply(Change::Experiment(Arc::new(standing)));
        }
    }

    /// Does nothing to an experiment that is done.
    pub(super) fn cut_trial_short(&mut self) {
        self.handle_step(Step::Interrupted("the recording ends before the experiment does".into()));
        self.handle_step(Step::Enter(Phase::Done));
    }
}
