//! The waits and durations of a trial and of a weakness's file, all derived from the baseline.

use std::time::Duration;

use super::Fleet;
use super::baseline::{Baseline, Flow};
use crate::explore::case::{CaseId, REPEATS};
use crate::explore::file::Schedule;
use crate::explore::site::{Injection, Span};
use crate::explore::summary::Weakness;
use crate::model::Nth;

/// Even a crash through the Kafka sidecar, which waits for a commit and a rebalance, fits in this.
const LEAST_WAIT_FOR_HIT: Duration = Duration::from_secs(15);
const MOST_WAIT_FOR_HIT: Duration = Duration::from_secs(60);
/// In a weakness's file, a one-off fault hits this many conversations, or twice as many if not
/// every trial broke the system.
const HITS_IN_FILE: u32 = 5;

fn at_least(seconds: u64, duration: Duration) -> Duration {
    duration.max(Duration::from_secs(seconds))
}

fn whole_seconds(duration: Duration) -> Duration {
    Duration::from_secs(duration.as_secs_f64().ceil() as u64)
}

/// How long it takes until `count` conversations have come to the rarest site of these faults.
fn time_for(count: f64, faults: &[Injection]) -> Duration {
    let rarest = faults.iter().map(|it| it.site.per_second).fold(f64::INFINITY, f64::min);
    Duration::from_secs_f64(count / rarest.max(1e-4))
}

pub fn first_cooldown(baseline: &Baseline) -> Duration {
    at_least(5, (baseline.quiet * 3).max(baseline.longest * 2))
}

impl Fleet {
    /// How long an outage lasts at most, which is enough for a cycle to show itself as a loop.
    pub(super) fn hold(&self) -> Duration {
        at_least(4, self.baseline.longest * 4)
    }

    /// How long finished work must be silent before it is judged, since a repeat may still come.
    pub(super) fn settling(&self) -> Duration {
        at_least(2, self.baseline.quiet)
    }

    /// How long a trial usually waits for a conversation to hit.
    fn interval(&self, faults: &[Injection], is_in_lane: bool) -> Duration {
        let divisor = if is_in_lane { self.lanes.divisor(faults[0].site.flows) } else { 1 };
        time_for(divisor as f64, faults)
    }

    /// A wait that is long enough for a hit to be all but certain.
    fn ample_wait(&self, faults: &[Injection], is_in_lane: bool) -> Duration {
        self.interval(faults, is_in_lane) * 4 + self.baseline.longest
    }

    fn longest_wait(&self) -> Duration {
        MOST_WAIT_FOR_HIT.max(self.cooldown * 12)
    }

    pub(super) fn wait_for_hit(&self, faults: &[Injection], is_in_lane: bool) -> Duration {
        self.ample_wait(faults, is_in_lane).clamp(LEAST_WAIT_FOR_HIT, self.longest_wait())
    }

    /// Whether the case's next trial gets no lane and no other trials beside it. That includes a
    /// one-off fault at a site so rare that its lane would probably not get a hit in time.
    pub(super) fn runs_alone(&self, case: CaseId) -> bool {
        let faults = self.search.faults(case);
        let is_too_rare = matches!(faults, [only] if only.span == Span::Once)
            && self.ample_wait(faults, true) > self.longest_wait();
        is_too_rare || self.search.runs_alone(case)
    }

    fn usual_length(&self, case: CaseId) -> Duration {
        let (faults, is_in_lane) = (self.search.faults(case), !self.runs_alone(case));
        let has_outage = faults.iter().any(|fault| fault.span == Span::Outage);
        let harm = if has_outage { self.hold() } else { self.baseline.longest };
        self.interval(faults, is_in_lane) / 2 + harm + self.cooldown
    }

    /// Whether the case fits in `time_left`. A new case needs time for its repeats too, so that a
    /// break is not left unconfirmed.
    pub(super) fn has_time_for(&self, case: CaseId, time_left: Duration) -> bool {
        let trials = if self.search.is_follow_up(case) { 1 } else { REPEATS as u32 };
        self.usual_length(case) * trials <= time_left
    }

    /// Whether any case that is left could still be tried.
    pub fn has_time_for_more(&self, time_left: Duration) -> bool {
        self.search.queue().into_iter().any(|case| self.has_time_for(case, time_left))
    }

    /// How long the cases that are planned now would take, without what they may lead to.
    pub fn estimate(&self) -> Duration {
        let of_flow = |index: usize| {
            let lanes = self.lanes.shared_by(1 << index).len().max(1) as u32;
            let is_here = |case: &CaseId| self.search.faults(*case)[0].site.flows >> index & 1 == 1;
            let cases = self.search.queue().into_iter().filter(is_here);
            cases
                .map(|it| self.usual_length(it) / if self.runs_alone(it) { 1 } else { lanes })
                .sum()
        };
        (0..self.baseline.flows.len()).map(of_flow).max().unwrap_or_default()
    }

    /// The faults of the weakness's file. They hit several conversations, since agents are not
    /// deterministic and an experiment has only one try.
    pub fn schedule(&self, weakness: &Weakness) -> Schedule {
        let faults = self.search.faults(weakness.case);
        let hits = HITS_IN_FILE * if weakness.reproduced < weakness.tries { 2 } else { 1 };
        let written = faults.iter().enumerate().map(|(index, injection)| {
            let mut fault = injection.plain.clone();
            fault.agent =
                self.search.named_agent(injection).map(ToString::to_string).or(fault.agent);
            if injection.span == Span::Once {
                fault.nth = Some(Nth { first: 1, last: 1 });
                fault.times = (index + 1 == faults.len()).then_some(hits);
            }
            fault
        });
        let least = if faults.iter().any(|it| it.reaches_neighbours) {
            LEAST_WAIT_FOR_HIT
        } else {
            self.hold()
        };
        let lasts = least.max(time_for(f64::from(hits), faults) + self.hold());
        // The workflow has to be learned afresh where events name no recipients.
        let flows = faults.iter().fold(0, |all, it| all | it.site.flows);
        let is_addressed = self.baseline.among(flows).all(Flow::is_addressed);
        let warmup = at_least(4, time_for(8.0, faults) + self.baseline.longest);
        let warmup =
            if is_addressed { warmup.min(self.baseline.length) } else { self.baseline.length };
        let phases = [warmup, lasts, self.cooldown + self.settling()].map(whole_seconds);
        Schedule { faults: written.collect(), phases: Some(phases) }
    }
}
