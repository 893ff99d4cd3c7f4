//! The periodic check, which runs the timeouts and puts each detector's state on the board.

use std::time::Duration;

use super::board::DetectorState;
use super::trial::Trial;
use super::{Change, Observer};
use crate::model::{Subject, Timestamp};

pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Observer {
    #[inline]
    pub(super) fn check(&mut self, now: Timestamp, run_timeouts: bool) {
        if now < self.next_check {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;
        if run_timeouts {
            self.run_timeouts(now, Duration::MAX);
        }
        self.report_detectors();
    }

    /// Puts the detectors' states on the board. Call it directly to update the board before the
    /// next periodic check.
    pub fn report_detectors(&mut self) {
        let states: Vec<_> = self
            .detectors
            .iter_mut()
            .map(|(kind, detector)| DetectorState {
                doubts: detector.doubt().map_or(0, |spot| spot.count),
                kind: *kind,
                lacks: detector
                    .lacks(&self.board.coverage)
                    .filter(|_| !self.workflow.checks(*kind))
                    .map(Into::into),
                has_checked: self.sight.checked.of(Subject::Finding(*kind)) > 0,
                evicted: detector.evicted(),
                window: detector.window((self.board.coverage.time > 0).then_some(self.board.now)),
            })
            .collect();
        if states != self.board.detectors {
            self.board.apply(Change::Detectors(states));
        }
        let of_trial = self.trial.as_ref().map_or(0, Trial::evicted);
        let evicted = self.links.evicted() + self.conversations.evicted() + of_trial;
        let unchecked = self.conversations.unchecked();
        if (evicted, unchecked)
            != (self.board.evicted_elsewhere, self.board.unchecked_conversations)
        {
            self.board.apply(Change::Evicted(evicted, unchecked));
        }
        self.show_workflow(false);
        self.note_evictions(self.axis.now());
    }
}
