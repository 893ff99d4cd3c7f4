//! Where an experiment stands.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Phase, Plan, Text, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// Until the phase is [`Phase::Done`], only a failure is final.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub plan: Arc<Plan>,
    /// When each began; never empty.
    pub phases: Vec<(Phase, Timestamp)>,
    /// The id of each of the plan's faults, once it is armed.
    pub armed: Vec<Option<Text>>,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// The plan's expectations, then its probes.
    pub checks: Vec<Check>,
    pub ledger: Deliveries,
}

impl Standing {
    pub fn phase(&self) -> Phase {
        self.phases.last().map_or(Phase::Waiting, |(phase, _)| *phase)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub limit: String,
    pub observed: String,
    pub value: Option<f64>,
    pub outcome: Verdict,
    /// Why the events cannot show it, or what a probe said.
    pub note: Option<String>,
    /// Present whenever the value is beyond its limit, even if that is not yet final.
    pub remedy: Option<String>,
}

/// What became of the addressed events that were sent before the cooldown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deliveries {
    pub sent: u64,
    pub handled: u64,
    pub dead_lettered: u64,
    pub in_flight: u64,
    pub lost: u64,
    /// Those of the handled that went to a sink, which gives no sign.
    pub assumed: u64,
    /// The first of those lost or in flight.
    pub missing: Vec<Missing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    pub event: Text,
    pub from: Text,
    pub to: Text,
    pub conversation: Option<Text>,
    pub lost: bool,
}
