//! Puts what has been learned on the board.

use std::sync::Arc;

use super::Workflow;
use super::gate::Stall;
use super::step::{Step, StepId};
use crate::observe::board::{Chart, Ending, Stage};

/// The chart is rebuilt when one of its counts has changed by more than 1/16.
const GROWTH: u64 = 16;

/// The counts from which the board's current chart was built.
#[derive(Default)]
pub struct Shown {
    events: u64,
    sample: u64,
    waiting: usize,
    /// The stalled steps, each with the description of its consumer lag.
    stalls: Vec<(StepId, Option<String>)>,
}

fn ending_of(step: &Step) -> Ending {
    match () {
        () if step.is_failure => Ending::Failure,
        () if step.is_final() => Ending::Always,
        () if step.must_go_on() => Ending::Never,
        () if step.endings > 0 || step.declaration.may_end == Some(true) => Ending::Sometimes,
        () => Ending::Unknown,
    }
}

impl Workflow {
    /// Builds a new chart. Returns `None` if little has changed since the last one, unless `exact`
    /// is set.
    pub fn new_chart(&mut self, exact: bool) -> Option<Arc<Chart>> {
        let steps = &self.map.steps;
        let now = Shown {
            events: steps.iter().map(|step| step.events).sum(),
            sample: self.map.sample,
            waiting: steps.iter().map(|step| step.exit.waiting.len()).sum(),
            stalls: self.stalls().map(|stall| (stall.step, stall.lag.clone())).collect(),
        };
        let differs = |now: u64, then: u64| now.abs_diff(then) > then / GROWTH;
        let is_stale = differs(now.events, self.chart.events)
            || differs(now.sample, self.chart.sample)
            || differs(now.waiting as u64, self.chart.waiting as u64)
            || now.stalls != self.chart.stalls;
        if !(is_stale || exact) || (!self.map.is_known() && self.chart.events == 0) {
            return None;
        }
        self.chart = now;
        let stages = self.in_order().into_iter().map(|id| self.stage(id));
        let most_rounds = steps.iter().map(|step| step.most_rounds).max().unwrap_or(0);
        Some(Arc::new(Chart {
            conversations: self.map.sample,
            most_rounds,
            steps: stages.collect(),
        }))
    }

    fn stalls(&self) -> impl Iterator<Item = &Stall> {
        self.map.steps.iter().flat_map(|step| [&step.exit.stall, &step.entrance.stall]).flatten()
    }

    /// The steps to show, which are failures and those related to another step. They are sorted by
    /// how many steps usually come before them, with final steps and failures last.
    fn in_order(&self) -> Vec<StepId> {
        let map = &self.map;
        let is_shown = |id: &StepId| {
            let leads_here = |from: &Step| {
                from.relations.iter().any(|it| it.other == *id) || from.leads_to(&map[*id])
            };
            map[*id].is_linked() || map[*id].is_failure || map.steps.iter().any(leads_here)
        };
        let mut ids: Vec<_> = (0..map.steps.len() as StepId).filter(is_shown).collect();
        ids.sort_by_cached_key(|id| (map[*id].is_failure, map[*id].is_final(), map[*id].depth()));
        ids
    }

    fn stage(&self, id: StepId) -> Stage {
        let (map, step) = (&self.map, &self.map[id]);
        let next = map
            .successors(id)
            .into_iter()
            .filter(|(to, _)| !map.is_chance_route(id, *to) || step.leads_to(&map[*to]));
        let stall = self.stalls().find(|stall| stall.step == id);
        let is_missing = |step: &Step| step.entrance.stall.as_ref().is_some_and(|it| it.step == id);
        let missing = map.steps.iter().position(is_missing).map(|place| place as StepId);
        Stage {
            name: step.name.clone(),
            topic: step.topic.clone(),
            agent: step.agent.clone(),
            conversation: self.linking.path_of(step.key),
            events: step.events,
            conversations: step.runs,
            endings: step.endings,
            ending: ending_of(step),
            once: step.is_once(),
            next: next.map(|(to, count)| (map[to].name.clone(), count)).collect(),
            slowest: step.slowest,
            waiting: stall.map_or(step.exit.waiting.len(), |stall| stall.count),
            stalled: stall.is_some(),
            awaits: self.awaited(id, missing).cloned(),
            lag: stall.and_then(|stall| stall.lag.clone()),
        }
    }
}
