//! Tracks when faults were armed, so that nothing is learned from conversations in those periods.

use std::time::Duration;

use crate::model::{FaultKind, FindingKind, Subjects, Timestamp};
use crate::observe::board::{FaultState, Faults};

/// Each period is extended by this much, because retries and backlogs outlast a fault, and
/// interceptors learn of its end a little late.
const AFTERMATH: Duration = Duration::from_secs(1);
const MAX_STRETCHES: usize = 32;

#[derive(Default)]
pub struct Exposure {
    /// For each fault, latest first: its start, its end, and the findings that its hits could
    /// cause.
    stretches: Vec<(Timestamp, Timestamp, Subjects)>,
}

impl Exposure {
    pub fn update(&mut self, faults: &Faults, now: Timestamp) {
        self.stretches.clear();
        for record in faults.iter().rev().filter(|it| it.state(now) != FaultState::Refused) {
            let fault =
                record.arm.fault.kind.parse::<FaultKind>().ok().filter(|_| record.hits() > 0);
            let kinds = FindingKind::ALL.into_iter();
            let harms = kinds.filter(|kind| fault.is_some_and(|fault| kind.is_caused_by(fault)));
            let harms = harms.fold(Subjects::NONE, |all, kind| all | kind);
            let (start, end) = (record.armed, record.end() + AFTERMATH);
            // Past the limit, the earliest stretch grows to cover the rest.
            match self.stretches.get_mut(MAX_STRETCHES - 1) {
                Some(last) => *last = (last.0.min(start), last.1.max(end), last.2 | harms),
                None => self.stretches.push((start, end, harms)),
            }
        }
    }

    /// The findings that the faults armed in this period could cause. `None` if no fault was armed.
    pub fn between(&self, since: Timestamp, until: Timestamp) -> Option<Subjects> {
        let on = self.stretches.iter().filter(|(start, end, _)| *start <= until && *end >= since);
        on.map(|(.., harms)| *harms).reduce(|all, harms| all | harms)
    }
}
