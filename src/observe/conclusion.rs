//! What the observer can vouch for when its input ends: the checks behind `--fail-on`.

use std::sync::Arc;
use std::time::Duration;

use super::look::OF_LINKS;
use super::proof::{Excuses, Proof, explain};
use super::{Change, Context, Observer};
use crate::model::text::grouped;
use crate::model::{BlindSpot, Cause, Check, Example, FindingKind, Subject, Timestamp, Verdict};

/// However quick a system is, nothing is overdue sooner than this.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(1);

impl Observer {
    /// Nothing more will be judged, so what is unread or overdue now stays unknown.
    pub(super) fn end_sight(&mut self) {
        self.report_detectors();
        if let Some(since) = self.behind_since {
            return self.sight.on_early_end("the tap had not caught up", since);
        }
        let now = self.board.now;
        let Self { detectors, board, settings, links, sight, tally, .. } = self;
        for detector in detectors {
            let mut context = Context::new(board, settings, links, sight, tally, now);
            context.longest_wait = LEAST_PATIENCE.max(sight.slowest_answer.saturating_mul(2));
            context.rehearsed = Some(0);
            detector.on_tick(&mut context);
            if let Some(count @ 1..) = context.rehearsed {
                sight.note(None, BlindSpot::new(Cause::Undecided(detector.kind()), count));
            }
        }
    }

    /// Notes whatever has been missed since the last call because it was evicted.
    pub(super) fn note_evictions(&mut self, now: Timestamp) {
        let of_threads = OF_LINKS | Subject::Conversations;
        let of_parents = of_threads | FindingKind::Loop | FindingKind::SagaIncomplete;
        let of_links = [of_parents, of_threads].into_iter().zip(self.links.missed());
        let of_detectors = self.detectors.iter().map(|it| (it.kind().into(), it.missed()));
        self.missed.resize(self.detectors.len() + self.links.missed().len(), 0);
        for ((subjects, missed), noted) in of_links.chain(of_detectors).zip(&mut self.missed) {
            if missed > *noted {
                self.sight.on_eviction(subjects, missed - std::mem::replace(noted, missed), now);
            }
        }
    }

    pub(super) fn conclude(&mut self) {
        let blind_spots = self.sight.blind_spots(|_| None);
        let checks = FindingKind::ALL.map(|kind| self.check_for_none(kind, &blind_spots));
        self.board.apply(Change::Conclusion(Arc::new(checks.into())));
    }

    fn check_for_none(&self, kind: FindingKind, blind_spots: &[BlindSpot]) -> Check {
        let (subject, board) = (Subject::Finding(kind), &self.board);
        let fault_hit = board.faults.iter().any(|record| record.hits() > 0);
        let under_fault = fault_hit.then(|| self.sight.checked_since_faults.of(subject));
        let mut proof =
            Proof::new(subject, self.sight.checked.of(subject), under_fault, blind_spots);
        let mut agents = board.agents.keys().peekable();
        if agents.peek().is_some() && agents.all(|name| self.settings.mutes(kind, name)) {
            proof = Proof::blinded_by(Cause::Muted(kind));
        } else if board.events + board.unreadable == 0 {
            // Any event is examined for dead letters, so that check lacks nothing but traffic.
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
