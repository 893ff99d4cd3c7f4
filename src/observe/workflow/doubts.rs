//! Finds behaviour that was learned as normal, but may be a bug that was there before the watch
//! began.

use super::Workflow;
use super::step::{Duty, Step};
use crate::model::{BlindSpot, Cause};

/// Applies to a step where conversations end too often to be reported as lost, if the user has not
/// declared whether they may end there.
fn possible_losses(step: &Step) -> Option<(Cause, u32)> {
    let is_open = step.declaration.may_end.is_none() && !step.is_final() && !step.must_go_on();
    is_open.then_some((Cause::PossibleFilter, step.endings))
}

/// Applies to a final step that repeats too often for that to be reported as a duplicate.
fn possible_repeats(step: &Step) -> Option<(Cause, u32)> {
    let is_open = step.declaration.is_once.is_none() && !step.names_effects;
    let is_last = step.is_final() && step.has_predecessor();
    (is_open && is_last && !step.habit(Duty::Once).holds())
        .then_some((Cause::UnjudgedRepeats, step.repeating))
}

impl Workflow {
    /// The steps at which work may have been lost or repeated without a finding.
    pub fn doubts(&self) -> impl Iterator<Item = BlindSpot> {
        let is_work = |step: &&Step| {
            self.map.is_known() && step.is_linked() && !step.is_failure && !step.is_log()
        };
        self.map.steps.iter().filter(is_work).filter_map(|step| {
            let (cause, count) = possible_losses(step).or_else(|| possible_repeats(step))?;
            let spot = BlindSpot::new(cause, count.into());
            (count > 0).then(|| BlindSpot { topic: Some(step.name.clone()), ..spot })
        })
    }
}
