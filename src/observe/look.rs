//! Records which checks one event was relevant to, and which of them examined it.

use super::links::Link;
use crate::model::{Event, FindingKind, Subject, Subjects};

/// The subjects that a dead letter affects.
pub const OF_DEAD_LETTERS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::DeadLetter),
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::SagaIncomplete),
    Subject::Conversations,
    Subject::Recovery,
]);
/// The subjects that depend on knowing which event answers which.
pub const OF_LINKS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::Stall),
    Subject::Finding(FindingKind::OutOfOrder),
    Subject::Latency,
    Subject::Calls,
    Subject::Recovery,
]);
/// The subjects that need only a single field, which may be in the key or a header as well as in
/// the body.
pub const OF_SINGLE_FIELDS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::DuplicateKey),
    Subject::Finding(FindingKind::DuplicateEffect),
    Subject::Finding(FindingKind::TokenSpike),
    Subject::Tokens,
    Subject::Cost,
]);

/// How a detector used an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// The event has none of the fields that the detector looks at.
    Ignored,
    /// The detector may need this event to judge others, but could not have found a problem in it.
    Noted,
    /// The detector would have raised a finding if something were wrong with the event.
    Checked,
}

impl Use {
    pub fn checked_if(could_judge: bool) -> Self {
        if could_judge { Self::Checked } else { Self::Noted }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Look {
    /// The subjects that the event matters to.
    pub read: Subjects,
    /// The subjects for which it was examined.
    pub checked: Subjects,
}

impl Look {
    pub fn add(&mut self, subjects: impl Into<Subjects>, used: Use) {
        let subjects = subjects.into();
        self.read |= subjects.only_if(used >= Use::Noted);
        self.checked |= subjects.only_if(used == Use::Checked);
    }

    /// Adds the subjects that are measurements, such as latency and cost. These have no detector.
    pub fn add_measures(&mut self, event: &Event, link: &Link) {
        let is_timed = event.latency.is_some() && !link.is_copy;
        let is_of_call = event.from_interceptor || event.kind.is_result();
        if is_of_call || event.kind.is_call() {
            self.add(Subject::Calls, Use::checked_if(is_timed && is_of_call));
        }
        if !is_of_call && (link.thread.is_some() || is_timed) {
            self.add(Subject::Latency, Use::checked_if(is_timed));
        }
        if event.tokens() > 0 {
            self.add(Subjects::from(Subject::Tokens) | Subject::Cost, Use::Checked);
        }
        self.add(Subject::Recovery, Use::Noted);
        self.add(OF_DEAD_LETTERS.only_if(link.is_dead_letter), Use::Noted);
        // Every event counts as checked for being a dead letter, but only real dead letters are
        // added to `read` for that subject.
        self.checked |= FindingKind::DeadLetter;
    }

    /// For an event with an unreadable body, keeps only the subjects that its key and headers are
    /// enough to check.
    pub fn without_body(self, event: &Event, link: &Link) -> Self {
        let has_envelope = event.id.is_some() && (event.to.is_some() || event.parent_id.is_some());
        let kept = OF_SINGLE_FIELDS
            | FindingKind::DeadLetter
            | OF_LINKS.only_if(has_envelope)
            | OF_DEAD_LETTERS.only_if(link.is_dead_letter && link.thread.is_some());
        Self { read: self.read & kept, checked: self.checked & kept }
    }
}
