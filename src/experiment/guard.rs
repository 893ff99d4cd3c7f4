//! Abort limits. When one is exceeded, every fault is disarmed.

use std::collections::BTreeSet;

use crate::model::text::{grouped, shorten};
use crate::model::{FindingKind, Measure, Text};
use crate::observe::Board;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    /// The limits on findings, tokens and cost.
    pub limits: Vec<(Measure, f64)>,
}

impl Guard {
    /// Describes the first limit that `board` exceeds, counting only the increase since `start`.
    pub fn passed(&self, start: &Board, board: &Board) -> Option<String> {
        self.limits.iter().find_map(|&(measure, limit)| {
            let value = total(measure, board) - total(measure, start);
            let (value, limit) =
                (value > limit).then(|| (measure.show(value), measure.show(limit)))?;
            Some(format!("{measure} reached {value}, past the abort limit of {limit}"))
        })
    }

    /// A warning if a limit cannot work on the traffic so far, because it lacks token counts or
    /// prices.
    pub fn blind_spot(&self, board: &Board) -> Option<String> {
        let limits = |wanted| self.limits.iter().any(|(measure, _)| *measure == wanted);
        let models = board.agents.values().flat_map(|agent| &agent.models);
        if (limits(Measure::Tokens) || limits(Measure::Cost))
            && board.coverage.usage == 0
            && board.events >= EVENTS_TO_JUDGE_BY
        {
            let events = grouped(EVENTS_TO_JUDGE_BY);
            return Some(format!("the spend limit sees nothing: {events} events had no `usage`"));
        }
        let unpriced = models.filter(|(_, spend)| limits(Measure::Cost) && spend.cost.is_none());
        let unpriced: BTreeSet<_> = unpriced.map(|(model, _)| model).collect();
        let name = |model: &&Text| match model.as_str() {
            "" => "calls that name no model".to_owned(),
            model => format!("`{}`", shorten(model, 100)),
        };
        let names: Vec<_> = unpriced.iter().take(MAX_MODELS_NAMED).map(name).collect();
        (!names.is_empty()).then(|| {
            format!(
                "the cost limit misses {}, for which there is no price; load a newer list with --prices, or add to [prices]",
                names.join(" and ")
            )
        })
    }
}

const EVENTS_TO_JUDGE_BY: u64 = 100;
const MAX_MODELS_NAMED: usize = 5;

fn total(measure: Measure, board: &Board) -> f64 {
    match measure {
        Measure::Findings(wanted) => {
            let counts = |kind: &FindingKind| wanted.is_none_or(|wanted| wanted == *kind);
            board.findings.counts().filter(|(kind, _)| counts(kind)).map(|(_, n)| n as f64).sum()
        }
        Measure::Cost => board.cost,
        _ => board.usage.total() as f64,
    }
}
