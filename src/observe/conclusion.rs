//! The final checks when the input ends, which `--fail-on` uses.

use std::sync::Arc;
use std::time::Duration;

use super::detect::Detector;
use super::look::OF_LINKS;
use super::proof::{Excuses, Proof, explain};
use super::workflow::{OF_COUNTS, OF_HANDOVERS};
use super::{Change, Observer};
use crate::model::text::grouped;
use crate::model::{BlindSpot, Cause, Check, Example, FindingKind, Subject, Timestamp, Verdict};

/// The minimum wait before anything counts as overdue, however fast the system is.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(1);

impl Observer {
    /// Records the final blind spots. Nothing more will be judged, so unread messages and waits
    /// that are overdue but have not timed out stay undecided.
    pub(super) fn end_sight(&mut self) {
        self.report_detectors();
        if let Some(since) = self.behind_since {
            return self.sight.on_early_end("the tap had not caught up", since);
        }
        // Do a dry run of the timeouts with a short limit, to count the waits that look overdue.
        let patience = LEAST_PATIENCE.max(self.sight.slowest_answer.saturating_mul(2));
        let (detectors, workflow, records, mut context) = self.lend(self.board.now);
        (context.longest_wait, context.rehearsed) = (patience, Some(0));
        let counts = workflow.on_tick(records, &mut context);
        let of_workflow = [FindingKind::LostEvent, FindingKind::Stall].into_iter().zip(counts);
        let of_workflow = of_workflow.filter(|(_, count)| *count > 0);
        let of_workflow =
            of_workflow.map(|(kind, count)| BlindSpot::new(Cause::Undecided(kind), count));
        let rehearse = |(kind, detector): &mut (_, Box<dyn Detector>)| {
            context.rehearsed = Some(0);
            detector.on_tick(records, &mut context);
            let count = context.rehearsed.filter(|count| *count > 0)?;
            Some(BlindSpot::new(Cause::Undecided(*kind), count))
        };
        for spot in detectors.iter_mut().filter_map(rehearse).chain(of_workflow).collect::<Vec<_>>()
        {
            self.sight.note(None, spot);
        }
        for spot in self.detectors.iter_mut().filter_map(|(_, detector)| detector.doubt()) {
            self.sight.note(None, spot);
        }
        self.show_workflow(true);
    }

    /// Records a blind spot for each look-up since the last call that may have failed because of an
    /// eviction.
    pub(super) fn note_evictions(&mut self, now: Timestamp) {
        let of_threads = OF_LINKS | Subject::Conversations;
        let of_parents = of_threads | FindingKind::Loop | FindingKind::SagaIncomplete;
        let of_links = [of_parents, of_threads].into_iter().zip(self.links.missed());
        let of_detectors = self.detectors.iter().map(|(kind, it)| ((*kind).into(), it.missed()));
        self.missed.resize(self.detectors.len() + self.links.missed().len(), 0);
        for ((subjects, missed), noted) in of_links.chain(of_detectors).zip(&mut self.missed) {
            if missed > *noted {
                self.sight.on_eviction(subjects, missed - std::mem::replace(noted, missed), now);
            }
        }
        if let count @ 1.. = std::mem::take(&mut self.workflow.overflowed) {
            self.sight.on_eviction(OF_HANDOVERS | OF_COUNTS, count, now);
        }
        if let (subjects, count @ 1..) = self.conversations.take_missed() {
            self.sight.on_eviction(subjects, count, now);
        }
    }

    pub(super) fn conclude(&mut self) {
        let checks = self.checks_given(&self.blind_spots());
        self.board.apply(Change::Conclusion(Arc::new(checks)));
    }

    /// Every blind spot so far.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        let mut blind_spots =
            self.sight.blind_spots(|_| None, |topic| self.workflow.sees_on(topic));
        blind_spots.extend(self.workflow.doubts());
        blind_spots
    }

    /// Returns one check for each kind of finding. It passes if there has provably been no finding
    /// of that kind so far.
    pub fn checks_given(&self, blind_spots: &[BlindSpot]) -> Vec<Check> {
        FindingKind::ALL.map(|kind| self.check_for_none(kind, blind_spots)).into()
    }

    fn check_for_none(&self, kind: FindingKind, blind_spots: &[BlindSpot]) -> Check {
        let (subject, board) = (Subject::Finding(kind), &self.board);
        let fault_hit = board.faults.iter().any(|record| record.hits() > 0);
        let under_fault = fault_hit.then(|| self.sight.checked_since_faults.of(subject));
        let mut proof =
            Proof::new(subject, self.sight.checked.of(subject), under_fault, blind_spots);
        let mut agents = board.agents.keys().peekable();
        if kind == FindingKind::Crash {
            proof = self.exits.proof(fault_hit);
        } else if agents.peek().is_some() && agents.all(|name| self.settings.mutes(kind, name)) {
            proof = Proof::blinded_by(Cause::Muted(kind));
        } else if board.events + board.unreadable == 0 {
            // There was no traffic at all. The dead-letter check needs no particular field, so its
            // `MissingRole` message is the one that says so.
            proof =
                Proof::blinded_by(Cause::MissingRole(Subject::Finding(FindingKind::DeadLetter)));
            proof.limit(subject.into(), blind_spots.iter().cloned());
        }

        let count = board.findings.counts().find(|(other, _)| *other == kind).map_or(0, |it| it.1);
        let excuses = Excuses::new(subject, blind_spots);
        let proven =
            || board.findings.of_kind(kind).filter(|it| !excuses.cover(it.began(), it.raised));
        let (outcome, note) = match count {
            0 => (proof.outcome(), explain(proof.blind_spots())),
            _ if proven().count() as u64 > excuses.count => (Verdict::Fail, None),
            _ => (Verdict::Inconclusive, explain(&excuses.blind_spots)),
        };
        let evidence = proven().take(Example::SHOWN).map(|finding| finding.example());
        Check {
            name: kind.to_string(),
            limit: "at most 0".to_owned(),
            observed: grouped(count),
            value: Some(count as f64),
            outcome,
            checked: proof.checked,
            under_fault: proof.under_fault,
            evidence: evidence.filter(|_| outcome == Verdict::Fail).collect(),
            note,
            remedy: (outcome == Verdict::Fail).then(|| kind.remedy().to_owned()),
        }
    }
}
