//! Decides which of the waiting cases can begin now, and on which conversations.

use std::time::Duration;

use super::trial::Trial;
use super::{Fleet, Order};
use crate::explore::case::CaseId;
use crate::model::{Fault, Timestamp};

/// An outage that cannot be confined to a lane ends after this many hits.
const HITS_OF_UNCONFINED_OUTAGE: u32 = 10;

impl Fleet {
    pub(super) fn begin_trials(
        &mut self,
        now: Timestamp,
        time_left: Duration,
        orders: &mut Vec<Order>,
    ) {
        let is_judged_whole = self.is_judged_whole();
        let mut blocked = self.ailing_flows();
        for case in self.search.queue() {
            let faults = self.search.faults(case);
            let is_alone = is_judged_whole || self.runs_alone(case);
            let is_anywhere = is_judged_whole || faults.iter().any(|it| !it.site.is_traceable);
            let flows = if is_anywhere {
                u64::MAX
            } else {
                faults.iter().fold(0, |all, it| all | it.site.flows)
            };
            let touched = self.conversations_hit + self.running.len() as u64 + 1;
            if touched as f64 > self.share * self.conversations_seen as f64 {
                return;
            }
            if flows & blocked != 0 || !self.has_time_for(case, time_left) {
                continue;
            }
            let beside = || self.running.iter().filter(|trial| trial.flows & flows != 0);
            let is_free = |lane: &char| beside().all(|it| !it.is_alone && it.lane != Some(*lane));
            let lane = self.lanes.shared_by(faults[0].site.flows).into_iter().find(is_free);
            if is_alone {
                // Later cases on these flows must wait too, or this case would never get to run
                // alone.
                blocked |= flows;
            }
            if if is_alone { beside().next().is_none() } else { lane.is_some() } {
                orders.push(self.begin(case, (flows, lane, is_alone), now));
            }
        }
    }

    fn begin(
        &mut self,
        case: CaseId,
        (flows, lane, is_alone): (u64, Option<char>, bool),
        now: Timestamp,
    ) -> Order {
        let faults = self.search.faults(case).to_vec();
        self.search.start(case);
        self.trials_begun += 1;
        let mut trial = Trial {
            number: self.trials_begun,
            case,
            faults,
            flows,
            lane,
            is_alone,
            ids: Vec::new(),
            armed: now,
            patience: now,
            first_hit: None,
            disarming: None,
            disarmed: None,
            not_before: now,
            probes: None,
        };
        // A trial that runs alone and hits only once needs no lane, so it can hit the very next
        // conversation.
        let is_confined =
            trial.faults.iter().all(|it| it.site.is_traceable) && (!is_alone || trial.has_outage());
        trial.lane = lane.filter(|_| is_confined);
        let wait = self.wait_for_hit(&trial.faults, trial.lane.is_some());
        trial.patience = now + wait;
        for conversation in self.traffic.conversations.values_mut() {
            let (flow, lane) =
                (self.baseline.flow_of(conversation), self.lanes.lane_of(&conversation.key));
            if !conversation.is_silent(now, self.baseline.quiet) && trial.reaches(flow, lane, now) {
                conversation.owner.get_or_insert(trial.number);
            }
        }
        let confined = trial.faults.iter().map(|injection| {
            let mut fault = injection.fault();
            fault.conversation = trial.lane.map(|lane| self.lanes.glob(lane));
            fault.times = fault.times.or(trial.lane.is_none().then_some(HITS_OF_UNCONFINED_OUTAGE));
            fault
        });
        let (faults, lasts) =
            (confined.collect(), (wait + self.hold() * 2).min(Fault::MAX_DURATION));
        self.running.push(trial);
        Order::Arm { trial: self.trials_begun, faults, lasts }
    }
}
