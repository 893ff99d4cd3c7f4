//! The one rule by which a check passes, for experiments and for `--fail-on` alike.

use crate::model::{BlindSpot, Cause, Hides, Subject, Subjects, Timestamp, Verdict};

const SPOTS_EXPLAINED: usize = 3;
const SPOTS_ADDED_UP: usize = 200;

#[cfg(test)]
thread_local! {
    /// Tests use this to ignore one kind of blind spot in every verdict, to show that verdicts
    /// depend on it.
    pub static OVERLOOKED: std::cell::Cell<fn(&Cause) -> bool> = std::cell::Cell::new(|_| false);
}

#[cfg(test)]
fn counts(spot: &BlindSpot) -> bool {
    !OVERLOOKED.get()(&spot.cause)
}

#[cfg(not(test))]
fn counts(_: &BlindSpot) -> bool {
    true
}

/// What a check examined, and what could have hidden a violation from it.
#[derive(Default)]
pub struct Proof {
    pub checked: u64,
    /// How many of the checked events a fault touched.
    pub under_fault: u64,
    blind_spots: Vec<BlindSpot>,
}

impl Proof {
    /// `under_fault` is `None` if no fault is known to have had a hit.
    pub fn new<'a>(
        subject: Subject,
        checked: u64,
        under_fault: Option<u64>,
        blind_spots: impl IntoIterator<Item = &'a BlindSpot>,
    ) -> Self {
        let unexamined = match (checked, under_fault) {
            (0, _) => Some(BlindSpot::new(Cause::MissingRole(subject), 0)),
            (_, Some(0)) => Some(BlindSpot::new(Cause::Untouched(subject), checked)),
            _ => None,
        };
        let under_fault = under_fault.unwrap_or(0).min(checked);
        let mut proof = Self { checked, under_fault, blind_spots: Vec::new() };
        proof.limit(subject.into(), unexamined.into_iter().chain(blind_spots.into_iter().cloned()));
        proof
    }

    /// The proof of a check that could not examine anything, because of `cause`.
    pub fn blinded_by(cause: Cause) -> Self {
        let mut proof = Self::default();
        proof.limit(Subjects::ALL, [BlindSpot::new(cause, 0)]);
        proof
    }

    /// Adds those of `blind_spots` that could hide a violation of these subjects.
    pub fn limit(&mut self, subjects: Subjects, blind_spots: impl IntoIterator<Item = BlindSpot>) {
        let applies = |spot: &BlindSpot| spot.blinds().contains(subjects) && counts(spot);
        self.blind_spots.extend(blind_spots.into_iter().filter(applies));
    }

    pub fn blind_spots(&self) -> &[BlindSpot] {
        &self.blind_spots
    }

    /// The outcome of a check that saw no violation. This is the only place where such a check can
    /// get a pass.
    pub fn outcome(&self) -> Verdict {
        if self.checked > 0 && self.blind_spots.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }
}

/// Describes the first few blind spots. Those with the same cause and topic are merged.
pub fn explain(blind_spots: &[BlindSpot]) -> Option<String> {
    let mut distinct: Vec<BlindSpot> = Vec::new();
    for (index, spot) in blind_spots.iter().enumerate().take(SPOTS_ADDED_UP) {
        // Skip repeats: several checks of one expectation may have the same blind spot.
        let tells_it = |earlier: &BlindSpot| {
            earlier == spot
                || matches!(&earlier.cause, Cause::UnseenHarm { first, .. } if **first == *spot)
        };
        if blind_spots[..index].iter().any(tells_it) {
            continue;
        }
        let kind = std::mem::discriminant(&spot.cause);
        let is_alike = |other: &&mut BlindSpot| {
            let is_about_messages = spot.topic.is_some() || matches!(spot.cause, Cause::Evicted(_));
            other.topic == spot.topic
                && (other.cause == spot.cause
                    || (is_about_messages && std::mem::discriminant(&other.cause) == kind))
        };
        if let Some(alike) = distinct.iter_mut().find(is_alike) {
            alike.count = alike.count.saturating_add(spot.count);
        } else if distinct.len() < SPOTS_EXPLAINED {
            distinct.push(spot.clone());
        }
    }
    distinct.iter().map(BlindSpot::to_string).reduce(|all, next| format!("{all}. Also, {next}"))
}

/// An unreadable message can explain two absences: a request that seems unanswered, and a later
/// event that seems to have no parent. A dead letter has no later event, so it explains one.
fn absences_per_message(cause: &Cause) -> u64 {
    if *cause == Cause::UntracedDeadLetters { 1 } else { 2 }
}

/// The blind spots that could make a healthy system look as if it had lost something.
pub struct Excuses {
    times: Vec<(Timestamp, Timestamp)>,
    /// How many absences the unreadable messages could explain.
    pub count: u64,
    pub blind_spots: Vec<BlindSpot>,
}

impl Excuses {
    pub fn new<'a>(subject: Subject, blind_spots: impl IntoIterator<Item = &'a BlindSpot>) -> Self {
        let mut excuses = Self { times: Vec::new(), count: 0, blind_spots: Vec::new() };
        for spot in blind_spots.into_iter().filter(|spot| counts(spot)) {
            match spot.hides(subject) {
                Hides::Nothing => continue,
                Hides::ItsCount => excuses.count += spot.count * absences_per_message(&spot.cause),
                Hides::ItsTime => excuses.times.push((spot.since, spot.until)),
            }
            excuses.blind_spots.push(spot.clone());
        }
        excuses
    }

    /// Whether an event that was awaited between these two times may have arrived unseen.
    pub fn cover(&self, awaited: Timestamp, given_up: Timestamp) -> bool {
        self.times.iter().any(|&(since, until)| awaited <= until && given_up >= since)
    }
}
