//! When faults were on, so that nothing is learned from the conversations of those times.

use std::time::Duration;

use crate::model::{FaultKind, FindingKind, Subjects, Timestamp};
use crate::observe::board::{FaultState, Faults};

/// Retries and backlogs outlast their cause, and interceptors learn of its end a little late.
const AFTERMATH: Duration = Duration::from_secs(1);
const MAX_STRETCHES: usize = 32;

#[derive(Default)]
pub struct Exposure {
    /// The start and end of each, and what its hits could cause. The latest comes first.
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

    /// What the faults that were on in this time could cause. Nothing if none was on.
    pub fn between(&self, since: Timestamp, until: Timestamp) -> Option<Subjects> {
        let on = self.stretches.iter().filter(|(start, end, _)| *start <= until && *end >= since);
        on.map(|(.., harms)| *harms).reduce(|all, harms| all | harms)
    }
}
