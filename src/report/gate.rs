//! The verdict on what a command line asked for: `--fail-on`, and the command under `wrap`.

use serde::Serialize;

use super::checks::Judgement;
use crate::model::{Check, FindingKind, Verdict};
use crate::observe::Board;

#[derive(Clone, Serialize)]
pub struct Gate {
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    pub expectations: Vec<Check>,
    /// The kinds that were found, if only the command's exit code was judged.
    #[serde(skip)]
    unjudged: Vec<&'static str>,
}

/// The check of the command under `wrap`, if that ended by itself.
pub fn command_check(board: &Board) -> Option<Check> {
    let command = board.command.as_ref()?;
    let mut faults = command.faults.iter().filter_map(|id| board.faults.get(id));
    let fault_hit = faults.any(|record| record.hits() > 0);
    let mut check = Check::of_exit_code(Check::COMMAND, Some(command.exit_code?), fault_hit);
    if command.spoiled.is_some() {
        check.spoil();
    }
    Some(check)
}

fn faults_with_no_hit(board: &Board) -> impl Iterator<Item = String> {
    let ids = board.command.iter().flat_map(|command| &command.faults);
    ids.filter_map(|id| {
        let Some(record) = board.faults.get(id) else {
            return Some(format!("the fault {id} was never seen on the control topic; run it again"));
        };
        let remedy = match record.refusal() {
            Some(why) => format!("it was refused by {why}"),
            None => "check its selectors, and that the command takes its base URL from the variables that `wrap` sets".to_owned(),
        };
        (record.hits() == 0).then(|| format!("`{}` hit nothing; {remedy}", record.arm.fault.arguments()))
    })
}

impl Gate {
    /// Returns `None` if there is nothing to judge: no `--fail-on`, and no command that had faults,
    /// failed or was spoiled.
    pub fn of(board: &Board, fail_on: &[FindingKind], judges_command: bool) -> Option<Self> {
        let is_named = |check: &&Check| fail_on.iter().any(|kind| check.name == kind.name());
        let mut expectations: Vec<_> = board.conclusion.iter().filter(is_named).cloned().collect();
        let command = board.command.as_ref().filter(|_| judges_command);
        let is_worth_a_verdict = command
            .is_some_and(|it| !it.faults.is_empty() || it.exit_code.is_some_and(|code| code != 0));
        let spoiled = board.command.as_ref().and_then(|end| end.spoiled.clone());
        if fail_on.is_empty() && !is_worth_a_verdict && (spoiled.is_none() || !judges_command) {
            return None;
        }
        expectations.extend(command.and_then(|_| command_check(board)));
        if let Some(reason) = spoiled {
            expectations.iter_mut().for_each(Check::spoil);
            return Some(Self {
                verdict: Verdict::Inconclusive,
                reasons: vec![reason],
                expectations,
                unjudged: Vec::new(),
            });
        }
        let of = |outcome| expectations.iter().filter(move |check| check.outcome == outcome);
        let mut reasons: Vec<_> =
            of(Verdict::Fail).chain(of(Verdict::Inconclusive)).filter_map(Check::reason).collect();
        reasons.extend(faults_with_no_hit(board).filter(|_| judges_command));
        let verdict = if of(Verdict::Fail).next().is_some() {
            Verdict::Fail
        } else if of(Verdict::Pass).count() == expectations.len() && reasons.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        };
        let found = board.findings.counts().filter(|(_, count)| *count > 0 && fail_on.is_empty());
        let unjudged = found.map(|(kind, _)| kind.name()).collect();
        Some(Self { verdict, reasons, expectations, unjudged })
    }

    pub(super) fn judgement(&self) -> Judgement<'_> {
        let decisive = self.expectations.iter().filter(|check| check.outcome == self.verdict);
        let names: Vec<_> = decisive.map(|check| check.name.as_str()).collect();
        let names = if names.is_empty() { "the faults".to_owned() } else { names.join(", ") };
        let caveat = if self.verdict == Verdict::Pass && !self.unjudged.is_empty() {
            format!(
                " (its exit code only; to fail on what was found, add --fail-on {})",
                self.unjudged.join(",")
            )
        } else {
            String::new()
        };
        let headline = format!("{}: {names}{caveat}", self.verdict.to_string().to_uppercase());
        Judgement {
            verdict: self.verdict,
            headline,
            reasons: &self.reasons,
            checks: &self.expectations,
        }
    }
}
