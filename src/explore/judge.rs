//! From an experiment's checks to a trial's outcome. The checks are those of `faultdeck run`.

use super::case::{Harm, Outcome};
use super::playbook::Playbook;
use super::site::{Injection, Span};
use crate::model::{Check, FaultKind, FindingKind, Point, Standing, Text, Verdict};
use crate::observe::Board;

/// Checks in order of severity, the worst first. The user's own checks rank after these.
const GRAVITY: [&str; 5] =
    ["duplicate_effect", "loop", "saga_incomplete", "lost_event", Check::COMMAND];

pub fn gravity(check: &str) -> usize {
    GRAVITY.iter().position(|name| *name == check).unwrap_or(GRAVITY.len())
}

pub struct Rule<'a> {
    /// The checks that the baseline supplies. One of these need not pass if it had nothing to examine.
    pub defaults: &'a [String],
    /// In each list at least one check must pass, because that is where a fault's harm would show.
    pub must_see: Vec<&'static [FindingKind]>,
    /// Default checks whose failure is no weakness in this trial.
    pub waived: Vec<FindingKind>,
}

pub enum Reading<'a> {
    Held,
    /// The failed checks, the most serious first.
    Failed(Vec<&'a Check>),
    Unknown(String),
}

impl Rule<'_> {
    fn is_default(&self, check: &Check) -> bool {
        self.defaults.contains(&check.name)
    }

    /// Whether this is the baseline's check on `kind`, rather than one that the user wrote.
    pub fn is_default_on(&self, kind: FindingKind, check: &Check) -> bool {
        self.is_default(check) && check.name == kind.name()
    }

    pub fn read<'a>(&self, standing: &'a Standing) -> Reading<'a> {
        let is_waived = |check: &Check| self.waived.iter().any(|it| self.is_default_on(*it, check));
        let checks = || standing.checks.iter().filter(|check| !is_waived(check));
        let mut failed: Vec<_> = checks().filter(|it| it.outcome == Verdict::Fail).collect();
        if !failed.is_empty() {
            failed.sort_by_key(|check| gravity(&check.name));
            return Reading::Failed(failed);
        }
        let of_checks: Vec<_> = standing.checks.iter().filter_map(Check::reason).collect();
        if let Some(reason) = standing.reasons.iter().find(|it| !of_checks.contains(it)) {
            return Reading::Unknown(reason.clone());
        }
        let named = |kind: &FindingKind| standing.checks.iter().find(|it| it.name == kind.name());
        let unseen = self.must_see.iter().find_map(|kinds| {
            let mut checks = kinds.iter().filter_map(named);
            let is_seen = checks.clone().any(|it| it.outcome == Verdict::Pass || is_waived(it));
            checks.next().filter(|_| !is_seen)
        });
        let is_needed = |check: &&Check| {
            check.outcome == Verdict::Inconclusive
                && (check.under_fault > 0 || !self.is_default(check))
        };
        match unseen.or_else(|| checks().find(is_needed)) {
            Some(check) => Reading::Unknown(
                check.reason().unwrap_or_else(|| format!("{} was not judged", check.name)),
            ),
            None => Reading::Held,
        }
    }
}

/// Why a trial showed nothing, if one of its faults had no hit.
pub fn missed(board: &Board) -> Option<String> {
    let record = board.faults.iter().find(|record| record.hits() == 0 && record.was_active())?;
    Some(record.obstacle().map_or_else(
        || "nothing that the fault could change came by while it was armed".to_owned(),
        |obstacle| format!("the fault could not be applied: {obstacle}"),
    ))
}

/// The outcome of a trial whose checks hold, though a call that had succeeded was made again.
pub fn repeated(fault: &Injection, playbook: &Playbook) -> Outcome {
    let tool = &fault.site.name;
    let repeat = format!("`{tool}` was called again after it had succeeded");
    let seemed_to_fail = matches!(fault.kind, FaultKind::LostAck | FaultKind::Error);
    match fault.site.point {
        Point::Tool if playbook.has_effects(tool) => Outcome::Suspicious(format!(
            "{repeat}, with other arguments; check what it did with a probe, through --with"
        )),
        Point::Tool if seemed_to_fail && playbook.effects.is_empty() => {
            Outcome::NotJudged(format!("{repeat}; if that does harm, say `--effect {tool}`"))
        }
        _ => Outcome::Held,
    }
}

/// The harm that `check` shows, in the check's own words unless `effect` has better ones.
pub fn harm(check: &Check, last: &Injection, victim: Text, effect: Option<String>) -> Harm {
    let in_figures =
        || format!("{} is {}, and should be {}", check.name, check.observed, check.limit);
    let general = || check.remedy.clone().unwrap_or("Look at what the probe checks.".to_owned());
    Harm {
        check: check.name.clone(),
        victim,
        publisher: None,
        effect: effect.unwrap_or_else(in_figures),
        remedy: remedy(&check.name, last).map_or_else(general, str::to_owned),
    }
}

/// The fix for this check failing under this fault, if there is a more specific one than the
/// check's own.
fn remedy(check: &str, fault: &Injection) -> Option<&'static str> {
    use FaultKind as Kind;
    let stops_work = check == FindingKind::LostEvent.name() || check == Check::COMMAND;
    let repeats_work = check == FindingKind::DuplicateEffect.name();
    Some(match (fault.kind, fault.site.point) {
        (Kind::RepeatToolCall, _) if repeats_work => {
            "Remember which calls have been carried out, and answer a repeated one from that record."
        }
        (_, Point::Tool) if repeats_work => {
            "After a failure that may have taken effect, look up what happened before you call again. If the tool is idempotent, leave it out of --effect."
        }
        (Kind::Crash, _) => {
            "Store the agent's state and the keys of finished work durably, in the same transaction as its answer."
        }
        _ if !stops_work => return None,
        (Kind::Reorder, _) => {
            "Hold a message that comes too early until the one before it has come."
        }
        (Kind::Malformed | Kind::Drift | Kind::Set, Point::Consume | Point::Publish) => {
            "Validate each message, and send what fails to a dead-letter queue instead of skipping it."
        }
        (Kind::Malformed | Kind::Drift | Kind::StopEarly, _) => {
            "Validate the answer, and ask again or fall back when it cannot be used."
        }
        (Kind::BadToolCall, _) => {
            "Tell the model that there is no such tool, and let it try again."
        }
        (_, Point::Llm | Point::Tool) if fault.span == Span::Outage => {
            "When the retries run out, fall back to a plainer answer or set the work aside for later."
        }
        (_, Point::Llm | Point::Tool) => {
            "Catch the failure of the last call named above, retry it with backoff, and go on without it if that does not help."
        }
        _ => return None,
    })
}
