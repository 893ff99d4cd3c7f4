//! What one event told the checks.

use super::links::Link;
use crate::model::{Event, FindingKind, Subject, Subjects};

/// What a dead letter matters to.
pub const OF_DEAD_LETTERS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::DeadLetter),
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::SagaIncomplete),
    Subject::Conversations,
    Subject::Recovery,
]);
/// What depends on knowing which event answers which.
pub const OF_LINKS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::LostEvent),
    Subject::Finding(FindingKind::Stall),
    Subject::Finding(FindingKind::OutOfOrder),
    Subject::Latency,
    Subject::Calls,
    Subject::Recovery,
]);
/// What one field shows, wherever in the message it stands.
pub const OF_SINGLE_FIELDS: Subjects = Subjects::of(&[
    Subject::Finding(FindingKind::DuplicateKey),
    Subject::Finding(FindingKind::DuplicateEffect),
    Subject::Finding(FindingKind::TokenSpike),
    Subject::Tokens,
    Subject::Cost,
]);

/// What a detector made of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// The event has nothing that it looks at.
    Ignored,
    /// It may need the event to judge others, but could not have found this one wrong.
    Noted,
    /// It would have raised a finding if the event were wrong.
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

    /// Adds the subjects that are measured, and that no detector looks at.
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
        // Any event might have been a dead letter, though only those matter to that check.
        self.checked |= FindingKind::DeadLetter;
    }

    /// Keeps only what the key and the headers can vouch for, when the body is unreadable.
    pub fn without_body(self, event: &Event, link: &Link) -> Self {
        let has_envelope = event.id.is_some() && (event.to.is_some() || event.parent_id.is_some());
        let kept = OF_SINGLE_FIELDS
            | FindingKind::DeadLetter
            | OF_LINKS.only_if(has_envelope)
            | OF_DEAD_LETTERS.only_if(link.is_dead_letter && link.thread.is_some());
        Self { read: self.read & kept, checked: self.checked & kept }
    }
}
