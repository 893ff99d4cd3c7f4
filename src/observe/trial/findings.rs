//! Evaluates the expectations that limit the number of findings.

use super::ledger::Fate;
use super::readings::{Agents, Evidence, Reading};
use crate::model::text::{counted, grouped};
use crate::model::{
    BlindSpot, Cause, Example, FaultKind, Finding, FindingKind, Limit, Subject, Subjects,
};
use crate::observe::proof::{Excuses, Proof};
use crate::observe::tally::Window;

impl Evidence<'_> {
    /// Counts the findings of one kind or, with `by_occurrence`, their occurrences.
    pub fn findings(
        &self,
        kind: FindingKind,
        by_occurrence: bool,
        limit: Option<Limit>,
        agents: &Agents,
        window: Window,
    ) -> Reading {
        let subject = Subject::Finding(kind);
        let lines = || self.tally.of(kind, window).filter(|(names, _)| agents.include_any(names));
        let tallied: u64 =
            lines().map(|(_, it)| if by_occurrence { it.occurrences } else { it.findings }).sum();
        let weight = |finding: &Finding| if by_occurrence { finding.occurrences } else { 1 };
        let kept = || {
            let findings = self.board.findings.of_kind(kind);
            let of_window = findings
                .filter(|it| (it.number >= self.trial.first_finding) == (window == Window::Test));
            of_window.filter(|finding| agents.include_any(&finding.agents))
        };
        // A finding can gain agents after it was tallied, so also count those on the board.
        let mut count = tallied.max(kept().map(|finding| weight(finding)).sum());

        let excuses = Excuses::new(subject, &self.blind_spots);
        let stands = || kept().filter(|finding| !excuses.cover(finding.began(), finding.raised));
        let (mut proven, mut evidence): (u64, Vec<_>) = if excuses.blind_spots.is_empty() {
            let examples =
                lines().flat_map(|(_, it)| &it.examples).map(|(_, example)| example.clone());
            (count, examples.take(Example::SHOWN).collect())
        } else {
            let proven =
                stands().map(|finding| weight(finding)).sum::<u64>().saturating_sub(excuses.count);
            (proven, Vec::new())
        };
        if evidence.is_empty() {
            evidence.extend(stands().take(Example::SHOWN).map(|finding| finding.example()));
        }
        if evidence.is_empty() && count > 0 {
            // These are occurrences of an episode that began in the warm-up.
            let latest =
                self.board.findings.of_kind(kind).rfind(|it| agents.include_any(&it.agents));
            evidence.extend(latest.map(|finding| finding.example()));
        }

        let mut reading =
            Reading { proof: self.proof_of_findings(kind, agents, window), ..Reading::default() };
        if kind == FindingKind::LostEvent && window == Window::Test {
            let muted = |name| self.settings.mutes(kind, name);
            let missing = self.balance.missing.iter().filter(|(it, _)| {
                (agents.include(&it.to) || agents.include(&it.from))
                    && !(muted(&it.to) || muted(&it.from))
            });
            let of = |wanted| missing.clone().filter(move |(_, fate)| *fate == wanted);
            let [lost, lost_anyway, hidden, in_flight] =
                [Fate::Lost, Fate::LostWhenSteady, Fate::Hidden, Fate::InFlight]
                    .map(|fate| of(fate).count() as u64);
            count = count.max(lost + lost_anyway + hidden);
            if lost + lost_anyway >= proven && lost > 0 {
                evidence =
                    of(Fate::Lost).take(Example::SHOWN).map(|(it, _)| it.example()).collect();
            }
            proven = proven.max(lost + lost_anyway);
            if limit.is_some_and(|limit| limit.is_broken_by(lost_anyway as f64)) {
                reading.unsteady = Some(format!("it lost {}", counted(lost_anyway, "event")));
            }
            if self.trial.ran_in_full && in_flight > 0 {
                reading
                    .proof
                    .limit(kind.into(), [BlindSpot::new(Cause::InFlight(subject), in_flight)]);
            }
        }
        let at_best = Some((proven as f64, excuses.blind_spots.clone()));
        Reading { value: Some(count as f64), at_best, evidence, ..reading }
    }

    fn proof_of_findings(&self, kind: FindingKind, agents: &Agents, window: Window) -> Proof {
        if kind == FindingKind::Crash {
            return self.trial.commands.exits.proof(self.knows_reach(window));
        }
        let mut names = self.meters(agents).map(|(name, _)| name).peekable();
        if names.peek().is_some() && names.all(|name| self.settings.mutes(kind, name)) {
            return Proof::blinded_by(Cause::Muted(kind));
        }
        self.proof(Subject::Finding(kind), agents, window)
    }

    /// Counts the findings of all kinds. No system can be checked for every kind, so a pass needs
    /// only two things: no data that a detector would have read was lost, and each fault has a
    /// detector that could have shown its harm.
    pub fn all_findings(&self, agents: &Agents, window: Window) -> Reading {
        let (mut count, mut proven, mut hidden_by) = (0.0, 0.0, Vec::new());
        let (mut proof, mut evidence) = (Proof::default(), Vec::new());
        let (mut data_lost, mut found) = (Vec::new(), Vec::new());
        for kind in FindingKind::ALL {
            let reading = self.findings(kind, false, None, agents, window);
            let (at_best, blind_spots) = reading.at_best.unwrap_or_default();
            count += reading.value.unwrap_or(0.0);
            found.extend(
                reading.value.filter(|count| *count > 0.0).map(|count| (count as u64, kind)),
            );
            proven += at_best;
            hidden_by.extend(blind_spots);
            evidence.extend(reading.evidence.into_iter().filter(|_| at_best > 0.0));
            proof.checked = proof.checked.max(reading.proof.checked);
            proof.under_fault = proof.under_fault.max(reading.proof.under_fault);
            data_lost.extend(
                reading.proof.blind_spots().iter().filter(|it| it.is_loss_of_data()).cloned(),
            );
        }
        if self.trial.is_closed() {
            // The dead-letter check needs no particular field, so its proof fails only for reasons
            // that apply to every kind.
            let subject = Subject::Finding(FindingKind::DeadLetter);
            let under_fault = self.knows_reach(window).then_some(proof.under_fault);
            proof = Proof::new(subject, proof.checked, under_fault, []);
        }
        proof.limit(Subjects::ALL, self.unseen_harms().into_iter().chain(data_lost));
        evidence.truncate(Example::SHOWN);
        found.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let kinds: Vec<_> = found.iter().map(|(_, kind)| kind.name()).collect();
        Reading {
            value: Some(count),
            text: (count > 0.0)
                .then(|| format!("{} ({})", grouped(count as u64), kinds.join(", "))),
            commonest: found.first().map(|(_, kind)| *kind),
            at_best: Some((proven, hidden_by)),
            evidence,
            proof,
            ..Reading::default()
        }
    }

    /// One blind spot for each fault whose harm no detector could have shown. It says what the
    /// first relevant detector lacked.
    fn unseen_harms(&self) -> Vec<BlindSpot> {
        if !self.knows_reach(Window::Test) {
            return Vec::new();
        }
        let records = self.trial.records(self.board);
        let faults = records.iter().zip(&self.trial.reach.examined);
        let unseen = faults.filter_map(|(record, examined)| {
            let written = &record.filter(|record| record.hits() > 0)?.arm.fault;
            let fault: FaultKind = written.kind.parse().ok()?;
            let obstacles = |kind: &FindingKind| {
                let mut proof = self.findings(*kind, false, None, &Agents::ALL, Window::Test).proof;
                if proof.blind_spots().is_empty() && !examined.contains(*kind) {
                    let untouched = Cause::Untouched(Subject::Finding(*kind));
                    proof.limit(Subjects::ALL, [BlindSpot::new(untouched, proof.checked)]);
                }
                proof.blind_spots().first().cloned()
            };
            // A tool inside the agent has already run when the fault replaces its result with an
            // error, so this acts like `lost-ack`.
            let hides_effect = fault == FaultKind::Error
                && written.asks_for_tools()
                && self.trial.plan.command.is_some()
                && self.settings.duplicate_effect.all().any(|rule| rule.names_tools());
            let fault = if hides_effect { FaultKind::LostAck } else { fault };
            let harms = fault.harms();
            // A command's exit code shows whether it coped, but not whether it repeated an effect.
            if self.trial.plan.command.is_some() && harms != [FindingKind::DuplicateEffect] {
                return None;
            }
            let obstacles: Option<Vec<_>> = harms.iter().map(obstacles).collect();
            let first = Box::new(obstacles?.into_iter().next()?);
            Some(BlindSpot::new(Cause::UnseenHarm { fault, first }, 1))
        });
        unseen.collect()
    }
}
