//! Takes an experiment through its phases.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Experiment;
use crate::model::time::exact;
use crate::model::{Phase, ProbeResult, Slot, Step, Text};
use crate::observe::Board;
use crate::session::{Operator, Request, Session, Snapshot};

const FIRST_EVENT: Duration = Duration::from_secs(10);
const CATCH_UP: Duration = Duration::from_secs(30);
const BROKER_PATIENCE: Duration = Duration::from_secs(5);
/// How long to wait for interceptors to confirm that a fault has ended, with their final counts.
const LAST_WORD: Duration = Duration::from_secs(2);

/// Why the run stops early, if it does.
type Stop = Option<Step>;

/// Its session must have been started with the experiment's plan.
pub struct Runner<'a> {
    pub experiment: &'a Experiment,
    pub session: &'a Session,
    pub operator: &'a Operator,
    pub warn: &'a dyn Fn(&str),
}

/// The user's command, in an experiment that runs around one.
pub trait Command {
    /// Starts it once the `armed` faults are in effect.
    async fn start(&mut self, armed: &[Text]) -> Result<()>;

    /// Returns when it has ended by itself.
    async fn wait(&mut self) -> Result<()>;

    /// Stops the command if it is still running. Returns once the session has seen all of the
    /// command's events and its exit.
    async fn finish(&mut self, armed: Vec<Text>);
}

/// Disarms every fault in the namespace, whoever armed it.
pub async fn disarm_all(operator: &Operator) -> Result<()> {
    let sent = timeout(BROKER_PATIENCE, operator.disarm(None)).await;
    let sent = sent.context("the broker does not answer").flatten();
    sent.context("could not disarm, so each fault runs to its own end")
}

impl Runner<'_> {
    /// Returns once the session's board has the verdict.
    pub async fn run(&self, interrupt: impl Future<Output = ()>) {
        let stop = self.until_stopped(interrupt, self.follow_schedule()).await;
        self.obey(stop).await;
        self.conclude().await;
    }

    /// Like [`Self::run`], but around a command. It fails if the command cannot be started.
    pub async fn run_around(
        &self,
        command: &mut impl Command,
        interrupt: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut interrupt = pin!(interrupt);
        let (mut armed, mut started) = (Vec::new(), Ok(()));
        let follow = async {
            started = self.start(command, &mut armed).await;
            if started.is_ok() { self.follow(command, &mut armed).await } else { Ok(None) }
        };
        let stop = self.until_stopped(&mut interrupt, follow).await;
        started?;
        let ran_in_full = stop.is_none();
        tokio::join!(self.obey(stop), command.finish(armed.clone()));
        if ran_in_full {
            let close = async {
                self.enter(Phase::Cooldown).await;
                self.disarm(armed).await;
                self.enter(Phase::Probes).await;
                self.probe(false).await;
                Ok(None)
            };
            self.obey(self.until_stopped(interrupt, close).await).await;
        }
        self.conclude().await;
        Ok(())
    }

    async fn start(&self, command: &mut impl Command, armed: &mut Vec<Text>) -> Result<()> {
        self.wait(FIRST_EVENT, |snapshot| !snapshot.health.behind).await;
        self.enter(Phase::Faults).await;
        self.arm_on_schedule(|slot| slot.after.is_zero(), armed).await?;
        command.start(armed).await
    }

    /// Arms the later faults while the command runs.
    async fn follow(&self, command: &mut impl Command, armed: &mut Vec<Text>) -> Result<Stop> {
        let arm = async {
            self.arm_on_schedule(|slot| !slot.after.is_zero(), armed).await?;
            std::future::pending().await
        };
        let limit = self.experiment.timeout;
        tokio::select! {
            biased;
            ended = command.wait() => ended.map(|()| None),
            failed = arm => failed,
            () = sleep(limit.unwrap_or(Slot::TO_THE_END)) => Ok(Some(match limit.map(exact) {
                Some(limit) => Step::Aborted(format!("the command was still running after its `timeout` of {limit}")),
                None => Step::Interrupted("the command outlasted the 24h that a fault can last".into()),
            })),
        }
    }

    /// Does `work`, unless the run is interrupted or exceeds an abort limit first.
    async fn until_stopped(
        &self,
        interrupt: impl Future<Output = ()>,
        work: impl Future<Output = Result<Stop>>,
    ) -> Stop {
        tokio::select! {
            biased;
            () = interrupt => Some(Step::Interrupted("the run was interrupted".to_owned())),
            reason = self.guard() => Some(reason),
            done = work => done.unwrap_or_else(|error| Some(Step::Interrupted(format!("{error:#}")))),
        }
    }

    async fn obey(&self, stop: Stop) {
        let Some(stop) = stop else { return };
        let disarms = self.operator.has_armed() || matches!(stop, Step::Aborted(_));
        self.step(stop);
        if disarms && let Err(error) = disarm_all(self.operator).await {
            (self.warn)(&format!("{error:#}"));
        }
    }

    async fn conclude(&self) {
        let ended = |snapshot: &Snapshot| {
            let board = &snapshot.present;
            let mut own = board.experiment.iter().flat_map(|it| it.armed.iter().flatten());
            own.all(|id| board.faults.get(id).is_some_and(|it| !it.state(board.now).is_live()))
        };
        self.wait(LAST_WORD, ended).await;
        self.enter(Phase::Done).await;
    }

    fn step(&self, step: Step) {
        self.session.send(Request::Experiment(step));
    }

    async fn wait(&self, patience: Duration, condition: impl Fn(&Snapshot) -> bool) -> bool {
        let mut snapshots = self.session.snapshots.clone();
        let held = timeout(patience, snapshots.wait_for(|snapshot| condition(snapshot))).await;
        matches!(held, Ok(Ok(_)))
    }

    /// Returns whether the experiment is now in that phase, and not already done.
    async fn enter(&self, phase: Phase) -> bool {
        self.step(Step::Enter(phase));
        let current =
            |snapshot: &Snapshot| snapshot.present.experiment.as_ref().map(|it| it.phase());
        self.wait(Duration::MAX, |snapshot| current(snapshot) >= Some(phase)).await;
        current(&self.session.snapshots.borrow()) == Some(phase)
    }

    async fn guard(&self) -> Step {
        let (start, mut snapshots) = (Board::default(), self.session.snapshots.clone());
        while snapshots.changed().await.is_ok() {
            let board = &snapshots.borrow_and_update().present;
            if let Some(reason) = self.experiment.guard.passed(&start, board) {
                return Step::Aborted(reason);
            }
        }
        Step::Interrupted("the observer stopped".to_owned())
    }

    async fn follow_schedule(&self) -> Result<Stop> {
        let plan = &self.experiment.plan;
        let caught_up = |snapshot: &Snapshot| !snapshot.health.behind;
        if plan.warmup.is_zero() {
            self.wait(FIRST_EVENT, caught_up).await;
        } else {
            let flowing = |snapshot: &Snapshot| caught_up(snapshot) && snapshot.present.events > 0;
            self.wait(FIRST_EVENT.max(plan.warmup), flowing).await;
            if self.session.snapshots.borrow().present.events > 0 {
                self.enter(Phase::Warmup).await;
                sleep(plan.warmup).await;
                self.probe(true).await;
            }
        }
        if !self.enter(Phase::Faults).await {
            return Ok(None);
        }
        let blind_spot = self.experiment.guard.blind_spot(&self.session.snapshots.borrow().present);
        blind_spot.inspect(|warning| (self.warn)(warning));
        let mut ids = Vec::new();
        sleep_until(self.arm_on_schedule(|_| true, &mut ids).await?).await;

        self.enter(Phase::Cooldown).await;
        // The faults have expired by now, except in an interceptor that received one late.
        tokio::join!(sleep(plan.cooldown), self.disarm(ids));
        self.wait(CATCH_UP, |it| caught_up(it) && it.health.unread.is_empty()).await;
        self.enter(Phase::Probes).await;
        self.probe(false).await;
        Ok(None)
    }

    async fn disarm(&self, ids: Vec<Text>) {
        for id in ids {
            let _ = timeout(BROKER_PATIENCE, self.operator.disarm(Some(id))).await;
        }
    }

    /// Arms the `chosen` faults, and adds their `ids`. Returns the time when the last runs out.
    async fn arm_on_schedule(
        &self,
        chosen: impl Fn(&Slot) -> bool,
        ids: &mut Vec<Text>,
    ) -> Result<Instant> {
        let Experiment { plan, faults, .. } = self.experiment;
        let mut schedule: Vec<_> = plan.faults.iter().zip(faults).enumerate().collect();
        schedule.retain(|(_, (slot, _))| chosen(slot));
        schedule.sort_by_key(|(_, (slot, _))| slot.after);
        let start = Instant::now();
        let mut end = start;
        for (index, (slot, fault)) in schedule {
            sleep_until(start + slot.after).await;
            end = end.max(Instant::now() + slot.lasts);
            let armed = self.operator.arm(fault.clone(), slot.lasts).await;
            let id = armed.with_context(|| format!("could not arm `{}`", slot.arguments))?;
            self.step(Step::Armed { fault: index, id: id.clone() });
            ids.push(id);
        }
        Ok(end)
    }

    async fn probe(&self, before: bool) {
        let Experiment { plan, probes, .. } = self.experiment;
        for (index, probe) in probes.iter().enumerate().filter(|(_, it)| it.runs_before || !before)
        {
            let (result, complaint) = probe.run(if before { "before" } else { "after" }).await;
            if !complaint.is_empty() && !matches!(result, ProbeResult::Exited { code: 0, .. }) {
                (self.warn)(&format!("{}: {complaint}", plan.probes[index]));
            }
            self.step(Step::Probed { probe: index, result });
        }
    }
}
