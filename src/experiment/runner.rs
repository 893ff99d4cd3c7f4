//! Takes an experiment through its phases.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Experiment;
use crate::model::{Phase, ProbeResult, Step, Text};
use crate::observe::Board;
use crate::session::{Operator, Request, Session, Snapshot};

const FIRST_EVENT: Duration = Duration::from_secs(10);
const CATCH_UP: Duration = Duration::from_secs(30);
const BROKER_PATIENCE: Duration = Duration::from_secs(5);
/// For the interceptors' last counts, which come with their word that a fault has ended.
const LAST_WORD: Duration = Duration::from_secs(2);

struct Runner<'a> {
    experiment: &'a Experiment,
    session: &'a Session,
    operator: &'a Operator,
    warn: &'a dyn Fn(&str),
}

/// Returns once the session's board has the verdict. The session must have been started with the
/// experiment's plan.
pub async fn run(
    experiment: &Experiment,
    session: &Session,
    operator: &Operator,
    interrupt: impl Future<Output = ()>,
    warn: &dyn Fn(&str),
) {
    let runner = Runner { experiment, session, operator, warn };
    let stop = tokio::select! {
        biased;
        () = interrupt => Some(Step::Interrupted("the run was interrupted".to_owned())),
        reason = runner.guard() => Some(reason),
        followed = runner.follow_schedule() => {
            followed.err().map(|error| Step::Interrupted(format!("{error:#}")))
        }
    };
    if let Some(stop) = stop {
        let disarms = operator.has_armed() || matches!(stop, Step::Aborted(_));
        runner.step(stop);
        if disarms && let Err(error) = disarm_all(operator).await {
            warn(&format!("{error:#}"));
        }
    }
    let ended = |snapshot: &Snapshot| {
        let board = &snapshot.present;
        let mut own = board.experiment.iter().flat_map(|it| it.armed.iter().flatten());
        own.all(|id| board.faults.get(id).is_some_and(|it| !it.state(board.now).is_live()))
    };
    runner.wait(LAST_WORD, ended).await;
    runner.enter(Phase::Done).await;
}

/// Every fault in the namespace, whoever armed it.
pub async fn disarm_all(operator: &Operator) -> Result<()> {
    let sent = timeout(BROKER_PATIENCE, operator.disarm(None)).await;
    let sent = sent.context("the broker does not answer").flatten();
    sent.context("could not disarm, so each fault runs to its own end")
}

impl Runner<'_> {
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

    async fn follow_schedule(&self) -> Result<()> {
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
            return Ok(());
        }
        let blind_spot = self.experiment.guard.blind_spot(&self.session.snapshots.borrow().present);
        blind_spot.inspect(|warning| (self.warn)(warning));
        let ids = self.arm_on_schedule().await?;

        self.enter(Phase::Cooldown).await;
        // They have run out by now, except in an interceptor that took one up late.
        let disarm = async {
            for id in ids {
                let _ = timeout(BROKER_PATIENCE, self.operator.disarm(Some(id))).await;
            }
        };
        tokio::join!(sleep(plan.cooldown), disarm);
        self.wait(CATCH_UP, |it| caught_up(it) && it.health.unread.is_empty()).await;
        self.enter(Phase::Probes).await;
        self.probe(false).await;
        Ok(())
    }

    /// Returns when the last fault has run out.
    async fn arm_on_schedule(&self) -> Result<Vec<Text>> {
        let Experiment { plan, faults, .. } = self.experiment;
        let mut schedule: Vec<_> = plan.faults.iter().zip(faults).enumerate().collect();
        schedule.sort_by_key(|(_, (slot, _))| slot.after);
        let (start, mut ids) = (Instant::now(), Vec::new());
        let mut end = start;
        for (index, (slot, fault)) in schedule {
            sleep_until(start + slot.after).await;
            end = end.max(Instant::now() + slot.lasts);
            let armed = self.operator.arm(fault.clone(), slot.lasts).await;
            let id = armed.with_context(|| format!("could not arm `{}`", slot.arguments))?;
            self.step(Step::Armed { fault: index, id: id.clone() });
            ids.push(id);
        }
        sleep_until(end).await;
        Ok(ids)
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
