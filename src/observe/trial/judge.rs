//! From readings to the verdict and its reasons.

use std::sync::Arc;
use std::time::Duration;

use super::readings::{Evidence, Window};
use crate::model::text::{counted, grouped};
use crate::model::{
    Check, Expectation, FindingKind, Limit, Measure, Phase, ProbeResult, Slot, Standing, Verdict,
};
use crate::observe::board::FaultRecord;

/// The tap learns of an arm a little late, and so has its deadline a little late.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

impl Evidence<'_> {
    pub fn standing(self) -> Standing {
        let trial = self.trial;
        let expectations = trial.plan.expectations.iter().map(|it| self.check(it));
        let probes = trial.plan.probes.iter().zip(&trial.probed);
        let checks: Vec<_> = expectations
            .chain(probes.map(|(name, [_, after])| probe(name, after.as_ref())))
            .collect();

        let failed = checks.iter().filter(|check| check.outcome == Verdict::Fail);
        let mut reasons: Vec<_> = failed.map(broken).collect();
        let began = trial.start_of(Phase::Faults).is_some();
        reasons.extend(trial.aborted.iter().map(|reason| format!("aborted: {reason}")));
        let is_fail = began && !reasons.is_empty();
        reasons.extend(trial.interrupted.iter().chain(&trial.unsteady).cloned());
        if began && trial.phase() == Phase::Done {
            reasons.extend(self.doubts());
        }
        if trial.ran_in_full && self.events(Window::Test) > 0 {
            let unknown = checks.iter().filter(|check| check.outcome == Verdict::Inconclusive);
            reasons.extend(unknown.filter_map(|check| {
                Some(format!("{} cannot be judged: {}", check.name, check.note.as_ref()?))
            }));
        }
        let all_pass = checks.iter().all(|check| check.outcome == Verdict::Pass);
        let verdict = match is_fail {
            true => Verdict::Fail,
            false if all_pass && reasons.is_empty() && trial.ran_in_full => Verdict::Pass,
            false => Verdict::Inconclusive,
        };
        Standing {
            plan: Arc::clone(&trial.plan),
            phases: trial.phases.clone(),
            armed: trial.armed.clone(),
            verdict,
            reasons,
            checks,
            ledger: self.balance.sums,
        }
    }

    fn events(&self, window: Window) -> u64 {
        self.trial.meters.0.values().map(|it| it.windows[window as usize].events).sum()
    }

    fn check(&self, expectation: &Expectation) -> Check {
        let Expectation { measure, limit, .. } = *expectation;
        let began = self.trial.start_of(Phase::Faults).is_some();
        let reading = self.read(expectation, if began { Window::Test } else { Window::Warmup });
        let shown = began || holds_when_steady(expectation);
        let value = reading.value.filter(|_| shown);
        let is_broken = value.is_some_and(|value| limit.is_broken_by(value));
        let is_final = match (measure, limit) {
            // These only ever grow.
            (Measure::Findings(_) | Measure::Tokens | Measure::Cost, Limit::AtMost(_)) => began,
            // These rest on what did not happen.
            (Measure::Completed | Measure::Recovery, _) => self.trial.saw_everything(self.board),
            _ => self.trial.ran_in_full,
        };
        let outcome = match is_broken {
            true if is_final => Verdict::Fail,
            false if self.trial.ran_in_full && value.is_some() && reading.doubt.is_none() => {
                Verdict::Pass
            }
            _ => Verdict::Inconclusive,
        };
        let observed = reading.text.filter(|_| shown).or(value.map(|value| measure.show(value)));
        Check {
            name: expectation.name(),
            limit: expectation.limit_text(),
            observed: observed.unwrap_or("-".to_owned()),
            value,
            outcome,
            note: reading.doubt.filter(|_| outcome == Verdict::Inconclusive),
            remedy: is_broken.then(|| remedy(measure).to_owned()),
        }
    }

    /// Why no fault should be armed.
    pub fn unsteadiness(&self) -> Vec<String> {
        if self.trial.plan.warmup.is_zero() {
            return Vec::new();
        }
        if self.events(Window::Warmup) == 0 {
            return vec![self.no_traffic("in the warm-up")];
        }
        let expectations = self.trial.plan.expectations.iter().map(|it| self.check(it));
        let over = expectations.filter(|check| check.remedy.is_some()).map(|check| broken(&check));
        let probes = self.trial.plan.probes.iter().zip(&self.trial.probed);
        let probes =
            probes.filter_map(|(name, [before, _])| Some(probe(name, Some(before.as_ref()?))));
        let failed =
            probes.filter(|check| check.outcome != Verdict::Pass).map(|check| broken(&check));
        let all = over.chain(failed).chain(self.foreign_faults());
        all.map(|cause| format!("the steady state is broken: {cause}")).collect()
    }

    fn no_traffic(&self, when: &str) -> String {
        match self.board.first_unreadable.as_ref().filter(|_| self.board.events == 0) {
            Some((place, reason)) => {
                let count = counted(self.board.unreadable, "message");
                format!("no traffic could be read: {count}, the first at {place}: {reason}")
            }
            None => format!("there was no traffic {when}"),
        }
    }

    fn foreign_faults(&self) -> impl Iterator<Item = String> {
        let (trial, now) = (self.trial, self.board.now);
        let foreign = self.board.faults.iter().filter(move |record| {
            let is_own = trial.armed.iter().flatten().any(|id| *id == record.arm.id);
            let overlaps =
                record.armed < trial.closed.unwrap_or(now) && record.end() > trial.phases[0].1;
            !is_own && overlaps && record.hits() > 0
        });
        foreign.map(|FaultRecord { arm, .. }| {
            format!("{} armed another fault, {}: {}", arm.operator, arm.id, arm.fault.arguments())
        })
    }

    /// Why this run could have missed a violation.
    fn doubts(&self) -> Vec<String> {
        let (trial, mut doubts) = (self.trial, Vec::new());
        if self.events(Window::Test) == 0 {
            doubts.push(self.no_traffic("after the warm-up"));
        }
        if trial.ran_in_full {
            let faults = trial.plan.faults.iter().zip(&trial.armed);
            let record = |id: &Option<_>| self.board.faults.get(id.as_deref()?);
            doubts.extend(faults.filter_map(|(slot, id)| self.fault_doubt(slot, record(id))));
            doubts.extend(self.foreign_faults());
        }
        if let Some((_, gap)) = self.board.gaps.first() {
            let count = counted(self.board.gap_count, "gap");
            doubts.push(format!("the tap had {count}; the first on {}: {}", gap.topic, gap.reason));
        }
        if trial.ended_behind {
            doubts.push("the tap had not caught up by the end of the cooldown".to_owned());
        }
        if trial.dropped() > 0 {
            let count = grouped(trial.dropped());
            doubts.push(format!("interceptors could not publish {count} of their events"));
        }
        doubts
    }

    fn fault_doubt(&self, slot: &Slot, record: Option<&FaultRecord>) -> Option<String> {
        let problem = match record {
            None => "was never seen on the control topic".to_owned(),
            Some(record) if record.answers.is_empty() => {
                "had no hit: no interceptor answered".to_owned()
            }
            Some(record) if !record.was_active() => {
                format!("was refused by {}", record.refusal().unwrap_or_default())
            }
            Some(record) if record.hits() == 0 => match record.undecodable() {
                0 => "had no hit".to_owned(),
                count => format!("had no hit: {} could not be decoded", counted(count, "message")),
            },
            Some(record) => {
                let due = (record.armed + slot.lasts).min(self.trial.start_of(Phase::Cooldown)?);
                record.disarmed.filter(|at| *at + DEADLINE_SLACK < due)?;
                "was disarmed early".to_owned()
            }
        };
        Some(format!("the fault `{}` {problem}", slot.arguments))
    }
}

fn holds_when_steady(expectation: &Expectation) -> bool {
    matches!(expectation.limit, Limit::AtMost(_))
        && matches!(
            expectation.measure,
            Measure::Findings(_)
                | Measure::Latency(_)
                | Measure::Call(_)
                | Measure::Conversation(_)
        )
}

fn broken(check: &Check) -> String {
    let note = check.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
    format!("{}: {}, expected {}{note}", check.name, check.observed, check.limit)
}

fn probe(name: &str, result: Option<&ProbeResult>) -> Check {
    let (value, outcome, note) = match result {
        Some(ProbeResult::Exited { code, said }) => {
            let outcome = if *code == 0 { Verdict::Pass } else { Verdict::Fail };
            (Some(f64::from(*code)), outcome, Some(said.clone()).filter(|said| !said.is_empty()))
        }
        Some(ProbeResult::Failed(reason)) => (None, Verdict::Inconclusive, Some(reason.clone())),
        None => (None, Verdict::Inconclusive, None),
    };
    Check {
        name: name.to_owned(),
        limit: "exit code 0".to_owned(),
        observed: value.map_or("-".to_owned(), |code| format!("exit code {code}")),
        value,
        outcome,
        note,
        remedy: None,
    }
}

fn remedy(measure: Measure) -> &'static str {
    match measure {
        Measure::Findings(kind) => {
            kind.map_or("Each kind of finding has its own remedy.", FindingKind::remedy)
        }
        Measure::Latency(_) | Measure::Call(_) | Measure::Conversation(_) => {
            "Put a timeout on every call, fall back when it passes, and keep one slow call from holding up the rest."
        }
        Measure::Tokens | Measure::Cost => {
            "Give retries and rounds a budget, and skip work whose idempotency key was already handled."
        }
        Measure::Completed => {
            "Publish through a transactional outbox, retry with backoff, and give each failing step a fallback."
        }
        Measure::Recovery => {
            "Back off instead of retrying at once, and shed or park work that has waited too long."
        }
    }
}
