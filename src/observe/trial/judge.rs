//! Turns the readings of an experiment's expectations into checks, a verdict and its reasons.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::readings::Evidence;
use crate::model::text::{counted, suggest};
use crate::model::{
    Check, Expectation, FindingKind, Limit, Measure, Phase, ProbeResult, Slot, Standing, Text,
    Verdict,
};
use crate::observe::board::FaultRecord;
use crate::observe::proof::explain;
use crate::observe::tally::Window;

/// The tap reads an arm command a little late, so its deadline is late too. A disarm this close to
/// the deadline does not count as early.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);
const FIX_STEADY_STATE: &str = "fix the system first, or loosen the limit";

impl Evidence<'_> {
    pub fn standing(self) -> Standing {
        let trial = self.trial;
        let expectations = trial.plan.expectations.iter().map(|it| self.check(it));
        let probes = trial.plan.probes.iter().zip(&trial.probed);
        let probes =
            probes.map(|(name, [_, after])| probe(name, after.as_ref(), trial.has_hit(self.board)));
        let mut checks: Vec<_> = expectations.chain(probes).chain(self.command_check()).collect();
        let spoiled = self.board.command.as_ref().and_then(|end| end.spoiled.clone());
        if spoiled.is_some() {
            checks.iter_mut().for_each(Check::spoil);
        }

        let failed = checks.iter().filter(|check| check.outcome == Verdict::Fail);
        let mut reasons: Vec<_> = failed.filter_map(Check::reason).collect();
        let began = trial.start_of(Phase::Faults).is_some();
        reasons.extend(trial.aborted.iter().map(|reason| format!("aborted: {reason}")));
        let is_fail = began && !reasons.is_empty() && spoiled.is_none();
        reasons.extend(spoiled);
        reasons.extend(
            trial.interrupted.iter().map(|reason| format!("{reason}; run it again, to its end")),
        );
        reasons.extend(trial.unsteady.iter().cloned());
        if began && trial.phase() == Phase::Done {
            reasons.extend(self.doubts());
        }
        if trial.ran_in_full && self.events(Window::Test) > 0 {
            let unknown = checks.iter().filter(|check| check.outcome == Verdict::Inconclusive);
            reasons.extend(unknown.filter_map(Check::reason));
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
        self.trial.meters.agents.values().map(|it| it.windows[window as usize].events).sum()
    }

    fn check(&self, expectation: &Expectation) -> Check {
        let Expectation { measure, limit, .. } = *expectation;
        let began = self.trial.start_of(Phase::Faults).is_some();
        let reading = self.read(expectation, if began { Window::Test } else { Window::Warmup });
        let shown = began || holds_when_steady(expectation);
        let value = reading.value.filter(|_| shown && reading.unsteady.is_none());
        let breaks = |value| limit.is_broken_by(value);
        let looks_broken = value.is_some_and(breaks);
        let excused = reading.at_best.filter(|(at_best, _)| looks_broken && !breaks(*at_best));
        let is_broken = looks_broken && excused.is_none();
        let only_grows = matches!(
            (measure, limit),
            (
                Measure::Findings(_) | Measure::Occurrences(_) | Measure::Tokens | Measure::Cost,
                Limit::AtMost(_)
            )
        );
        let outcome = if is_broken && (self.trial.ran_in_full || (only_grows && began)) {
            Verdict::Fail
        } else if value.is_some() && !looks_broken && self.trial.ran_in_full {
            reading.proof.outcome()
        } else {
            Verdict::Inconclusive
        };
        let note = match (reading.unsteady, excused) {
            (Some(cause), _) => {
                Some(format!("the steady state is broken: {cause}; {FIX_STEADY_STATE}"))
            }
            (None, Some((_, hidden_by))) => explain(&hidden_by),
            (None, None) if is_broken || self.trial.phase() == Phase::Waiting => None,
            (None, None) => explain(reading.proof.blind_spots()),
        };
        let observed = reading.text.filter(|_| shown).or(value.map(|value| measure.show(value)));
        Check {
            name: expectation.name(),
            limit: expectation.limit_text(),
            observed: observed.unwrap_or("-".to_owned()),
            value,
            outcome,
            checked: reading.proof.checked,
            under_fault: reading.proof.under_fault,
            evidence: if is_broken { reading.evidence } else { Vec::new() },
            note,
            remedy: is_broken.then(|| {
                remedy(reading.commonest.map_or(measure, |kind| Measure::Findings(Some(kind))))
                    .to_owned()
            }),
        }
    }

    /// The reasons why the warm-up was not a healthy steady state. If there are any, no fault is
    /// armed.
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
        let probes = probes
            .filter_map(|(name, [before, _])| Some(probe(name, Some(before.as_ref()?), false)));
        let failed =
            probes.filter(|check| check.outcome != Verdict::Pass).map(|check| broken(&check));
        let all = over.chain(failed).map(|cause| format!("{cause}; {FIX_STEADY_STATE}"));
        all.chain(self.foreign_faults())
            .map(|cause| format!("the steady state is broken: {cause}"))
            .collect()
    }

    fn no_traffic(&self, when: &str) -> String {
        match self.board.first_unreadable.as_ref().filter(|_| self.board.events == 0) {
            Some((place, reason)) => {
                let count = counted(self.board.unreadable, "message");
                format!(
                    "no traffic could be read: {count}, the first at {place}: {reason}; `faultdeck doctor` shows what is recognised"
                )
            }
            None if self.trial.plan.command.is_some() => "no call came through the sidecar; the command must take its base URL from a variable such as OPENAI_BASE_URL, or from one that `--url-var` names".to_owned(),
            None => {
                format!("there was no traffic {when}; check `topics`, and send work while it runs")
            }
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
            let (operator, id, arguments) = (&arm.operator, &arm.id, arm.fault.arguments());
            format!("{operator} armed another fault, {id}: {arguments}; disarm it, or use another `--namespace`")
        })
    }

    /// The reasons why the run did not test what was planned, such as a fault that had no hit.
    fn doubts(&self) -> Vec<String> {
        let (trial, mut doubts) = (self.trial, Vec::new());
        if self.events(Window::Test) == 0 {
            doubts.push(self.no_traffic("after the warm-up"));
        }
        if trial.ran_in_full {
            let faults = trial.plan.faults.iter().zip(&trial.armed);
            doubts.extend(faults.filter_map(|(slot, id)| self.fault_doubt(slot, id.as_deref())));
            doubts.extend(self.unproven_survivals());
            doubts.extend(self.foreign_faults());
        }
        doubts
    }

    fn fault_doubt(&self, slot: &Slot, id: Option<&str>) -> Option<String> {
        let is_around_command = self.trial.plan.command.is_some();
        let problem = match id.and_then(|id| self.board.faults.get(id)) {
            None if id.is_none() && is_around_command => {
                "was not yet due when the command ended; lower its `after`, or choose a call with `nth`".to_owned()
            }
            None => "was never seen on the control topic; check `--control-bus`".to_owned(),
            Some(record) if record.answers.is_empty() && is_around_command => {
                let glob = record.arm.fault.agent.as_deref().unwrap_or_default();
                let agents = self.board.agents.keys();
                format!("had no hit: no agent matches `{glob}`; {}", suggest(glob, agents.take(50).map(Text::as_str)))
            }
            Some(record) if record.answers.is_empty() => {
                let peers = self.board.faults.peers(self.board.now);
                let listening: BTreeSet<_> = peers.map(|peer| peer.hello.agent.as_str()).collect();
                let advice = match record.arm.fault.agent.as_deref().filter(|_| !listening.is_empty()) {
                    Some(glob) => format!("for its `agent`, {}", suggest(glob, listening.into_iter().take(50))),
                    None => "check that an interceptor runs with the same `--namespace`".to_owned(),
                };
                format!("had no hit: no interceptor answered; {advice}")
            }
            Some(record) if !record.was_active() => {
                format!("was refused by {}; `--dry-run` shows what each interceptor can apply", record.refusal().unwrap_or_default())
            }
            Some(record) if record.hits() == 0 => match record.undecodable() {
                0 if record.arm.fault.nth.is_some() => "had no hit; `nth` counts the matches within each conversation, and none had so many".to_owned(),
                0 if is_around_command => "had no hit; check its selectors against the command's calls, which `faultdeck wrap` shows, or raise its `rate` or `for`".to_owned(),
                0 => "had no hit; check its selectors with `--dry-run`, or raise its `rate` or `for`".to_owned(),
                _ if let Some(obstacle) = record.obstacle() => format!("had no hit: {obstacle}"),
                count => format!("had no hit: {} could not be decoded; give it a `topic` whose bodies are JSON", counted(count, "message")),
            },
            Some(record) => {
                let due = (record.armed + slot.lasts).min(self.trial.start_of(Phase::Cooldown)?);
                record.disarmed.filter(|at| *at + DEADLINE_SLACK < due)?;
                "was disarmed early; run it again in a `--namespace` of its own".to_owned()
            }
        };
        Some(format!("the fault `{}` {problem}", slot.arguments))
    }
}

/// Whether the expectation also applies to the warm-up.
fn holds_when_steady(expectation: &Expectation) -> bool {
    matches!(expectation.limit, Limit::AtMost(_))
        && matches!(
            expectation.measure,
            Measure::Findings(_)
                | Measure::Occurrences(_)
                | Measure::Latency(_)
                | Measure::Call(_)
                | Measure::Conversation(_)
        )
}

fn broken(check: &Check) -> String {
    format!("{}: {}", check.name, check.breach())
}

fn probe(name: &str, result: Option<&ProbeResult>, fault_hit: bool) -> Check {
    let (code, note) = match result {
        Some(ProbeResult::Exited { code, said }) => {
            (Some(*code), Some(said.clone()).filter(|said| !said.is_empty()))
        }
        Some(ProbeResult::Failed(reason)) => {
            (None, Some(format!("{reason}; check its `command` and `timeout`")))
        }
        None => (None, None),
    };
    Check { note, ..Check::of_exit_code(name, code, fault_hit) }
}

fn remedy(measure: Measure) -> &'static str {
    match measure {
        Measure::Findings(kind) => {
            kind.map_or("Each kind of finding has its own remedy.", FindingKind::remedy)
        }
        Measure::Occurrences(kind) => kind.remedy(),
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
