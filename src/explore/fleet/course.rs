//! Takes a trial from its first hit to its judgement.

use std::time::Duration;

use super::baseline::Progress;
use super::trial::Trial;
use super::{Fleet, Order};
use crate::explore::case::Outcome;
use crate::explore::site::Span;
use crate::model::{FaultStatus, FindingKind, Point, ProbeResult, Timestamp};
use crate::observe::Board;

/// An interceptor that has died does not confirm a fault's end.
const DISARM_PATIENCE: Duration = Duration::from_secs(3);
const JUDGE_AGAIN_AFTER: Duration = Duration::from_secs(2);

impl Fleet {
    /// Returns the order to disarm the trial's faults, once they have hit or waited long enough.
    pub(super) fn follow_faults(&mut self, trial: &mut Trial, board: &Board) -> Option<Order> {
        if let Some(asked) = trial.disarming {
            let mut records = trial.ids.iter().filter_map(|id| board.faults.get(id));
            if board.now.since(asked) > DISARM_PATIENCE
                || records.all(|it| !it.state(board.now).is_live())
            {
                trial.disarmed.get_or_insert(board.now);
            }
            return None;
        }
        let (now, record) = (board.now, trial.ids.last().and_then(|id| board.faults.get(id)));
        let statuses =
            || record.iter().flat_map(|it| it.answers.values().map(|(_, status)| status));
        if let Some(status) = statuses().find(|status| status.hits > 0) {
            trial.first_hit.get_or_insert(now);
            if !trial.last().names_agent() {
                self.search.name_agent(trial.last(), &status.agent);
            }
        }
        let is_over = match trial.first_hit {
            None => {
                now >= trial.patience
                    || record.is_some_and(|it| it.undecodable() > 0 && it.obstacle().is_some())
            }
            Some(hit) if now.since(hit) >= self.hold() => true,
            Some(_) if trial.last().span == Span::Once => statuses().any(FaultStatus::is_spent),
            Some(_) => self.conversations_of(trial).all(|it| {
                it.is_silent(now, self.baseline.quiet) && self.progress(it) == Progress::Finished
            }),
        };
        trial.disarming = is_over.then_some(now);
        is_over.then(|| Order::Disarm(trial.ids.clone()))
    }

    /// Judges one trial that is ready, which is slow. Returns `None` if no trial is ready.
    pub fn judge_next(&mut self, board: &Board) -> Option<Vec<Order>> {
        let ready = self.running.iter().position(|trial| self.is_ready(trial, board.now))?;
        if !self.judge.plan.probes.is_empty() && self.running[ready].probes.is_none() {
            return Some(vec![Order::Probe { trial: self.running[ready].number }]);
        }
        let (mut trial, mut orders) = (self.running.remove(ready), Vec::new());
        if !self.try_to_judge(&trial, board, &mut orders) {
            trial.not_before = board.now + JUDGE_AGAIN_AFTER;
            self.running.push(trial);
        }
        Some(orders)
    }

    fn is_overdue(&self, trial: &Trial, now: Timestamp) -> bool {
        trial.disarmed.is_some_and(|disarmed| now.since(disarmed) >= self.cooldown * 3)
    }

    fn is_finished(&self, trial: &Trial) -> bool {
        self.conversations_of(trial).all(|it| self.progress(it) == Progress::Finished)
    }

    fn is_ready(&self, trial: &Trial, now: Timestamp) -> bool {
        let Some(disarmed) = trial.disarmed.filter(|_| now >= trial.not_before) else {
            return false;
        };
        let last = self.conversations_of(trial).map(|it| it.last).fold(disarmed, Timestamp::max);
        now.since(last) >= self.cooldown
            || self.is_overdue(trial, now)
            || (now.since(last) >= self.settling() && self.is_finished(trial))
    }

    /// Returns whether the trial is over.
    fn try_to_judge(&mut self, trial: &Trial, board: &Board, orders: &mut Vec<Order>) -> bool {
        let (now, own) = (board.now, self.conversations_of(trial));
        let mut observation = self.observe(trial, board);
        let hits = trial.ids.iter().filter_map(|id| board.faults.get(id)).map(|it| it.hits()).max();
        let own: Vec<_> = own.map(|it| (it.name.clone(), it.last)).collect();
        match &observation.outcome {
            // A loss is proven only once later work has overtaken it, so wait and judge again.
            Outcome::NotJudged(_) if !self.is_finished(trial) && !self.is_overdue(trial, now) => {
                return false;
            }
            Outcome::Broke(breach) if self.is_disturbed(trial, now) => {
                self.suspect(trial, breach.clone(), now);
                observation = Outcome::Disturbed.into();
            }
            Outcome::Broke(breach) if breach.harms[0].check == FindingKind::LostEvent.name() => {
                let lost = own.iter().map(|(name, last)| (name.clone(), (trial.case, *last)));
                self.lost.extend(lost);
            }
            _ => {}
        }
        self.conversations_hit += hits.unwrap_or(0).min(own.len() as u64);
        let site = &trial.last().site;
        let waited_in_vain =
            trial.first_hit.is_none() && now >= trial.patience && trial.faults.len() == 1;
        let has_no_writer = site.point == Point::Publish
            && waited_in_vain
            && !self.search.has_been_hit(trial.last())
            && !trial.last().names_agent();
        if has_no_writer {
            let reason = format!("no interceptor of the selected agents publishes {}", site.label);
            observation = Outcome::NotJudged(reason.clone()).into();
            self.search.retire_site(trial.case, &reason);
        } else if waited_in_vain && !trial.is_alone && !trial.has_outage() {
            observation = Outcome::Missed.into();
        }
        self.search.record(trial.case, observation);
        let mut results = trial.probes.iter().flatten();
        if results.any(|it| matches!(it, ProbeResult::Exited { code, .. } if *code != 0)) {
            self.search.take_on_trust(trial.case, None);
            orders.push(Order::Halt(
                "a probe has failed, and would fail every later trial too".into(),
            ));
        }
        true
    }
}
