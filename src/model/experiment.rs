//! What an experiment expects, and the steps that its run takes.
//!
//! Steps are records like any other, so a recording holds all that the verdict depends on.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::grouped;
use super::time::{brief, written};
use super::{Fault, FindingKind, Text};

/// The part of an experiment that is judged and shown. It holds no commands that could be run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    pub seed: u64,
    #[serde(with = "written")]
    pub warmup: Duration,
    #[serde(with = "written")]
    pub cooldown: Duration,
    pub completed_by: Vec<String>,
    pub faults: Vec<Slot>,
    pub expectations: Vec<Expectation>,
    /// The names of the probes.
    pub probes: Vec<String>,
    /// If present, the experiment lasts as long as this command runs, with no warm-up or cooldown.
    #[serde(default)]
    pub command: Option<Wrapped>,
}

/// A command that runs behind a sidecar.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrapped {
    /// Its program and script. The other arguments may hold secrets.
    pub name: Text,
    /// The id of its sidecar, with which the ids of its events begin.
    pub interceptor: Text,
}

impl Plan {
    /// The planned length of `phase`, or `None` if the phase lasts until something happens.
    pub fn length_of(&self, phase: Phase) -> Option<Duration> {
        match phase {
            _ if self.command.is_some() => None,
            Phase::Warmup => Some(self.warmup),
            Phase::Faults => self.faults.iter().map(|it| it.after.saturating_add(it.lasts)).max(),
            Phase::Cooldown => Some(self.cooldown),
            Phase::Waiting | Phase::Probes | Phase::Done => None,
        }
    }
}

/// A fault's place in the schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// The fault, written as the arguments of `faultdeck arm`.
    pub arguments: String,
    #[serde(with = "written")]
    pub after: Duration,
    #[serde(with = "written")]
    pub lasts: Duration,
}

impl Slot {
    /// How long a fault with no `for` lasts in an experiment around a command.
    pub const TO_THE_END: Duration = Fault::MAX_DURATION;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub measure: Measure,
    /// A glob for the agents that the expectation applies to.
    pub agent: Option<String>,
    pub limit: Limit,
}

impl Expectation {
    pub fn name(&self) -> String {
        match &self.agent {
            Some(agent) => format!("{} of {agent}", self.measure),
            None => self.measure.to_string(),
        }
    }

    pub fn limit_text(&self) -> String {
        match self.limit {
            Limit::AtMost(value) => format!("at most {}", self.measure.show(value)),
            Limit::AtLeast(value) => format!("at least {}", self.measure.show(value)),
            Limit::TimesWarmup(factor) => format!("at most {factor}x the warm-up"),
        }
    }
}

/// What an expectation measures. The `u8` in a variant is a percentile.
///
/// Times are in milliseconds, cost in dollars, and shares from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The number of findings of one kind, or of all kinds.
    Findings(Option<FindingKind>),
    /// The sum of `occurrences` over the findings of one kind.
    Occurrences(FindingKind),
    Latency(u8),
    Call(u8),
    Conversation(u8),
    Tokens,
    Cost,
    Completed,
    Recovery,
}

impl Measure {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Findings(_) | Self::Occurrences(_) | Self::Tokens => {
                grouped(value.round() as u64)
            }
            Self::Cost if value > 0.0 && value < 1.0 => format!("${value:.4}"),
            Self::Cost => format!("${value:.2}"),
            // Rounded down, so that nothing short of all reads as 100%.
            Self::Completed => format!("{}%", (value * 10_000.0 + 1e-6).floor() / 100.0),
            Self::Latency(_) | Self::Call(_) | Self::Conversation(_) | Self::Recovery => {
                match value {
                    1000.0..60_000.0 => format!("{}s", (value / 10.0).round() / 100.0),
                    _ => brief(Duration::from_micros((value * 1000.0) as u64)),
                }
            }
        }
    }
}

/// Writes the measure's key in an experiment file.
impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Findings(kind) => f.write_str(kind.map_or("findings", FindingKind::name)),
            Self::Occurrences(kind) => write!(f, "{kind}_occurrences"),
            Self::Latency(percentile) => write!(f, "latency_p{percentile}"),
            Self::Call(percentile) => write!(f, "call_p{percentile}"),
            Self::Conversation(percentile) => write!(f, "conversation_p{percentile}"),
            Self::Tokens => f.write_str("tokens"),
            Self::Cost => f.write_str("cost"),
            Self::Completed => f.write_str("completed"),
            Self::Recovery => f.write_str("recovery"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
    TimesWarmup(f64),
}

impl Limit {
    pub fn is_broken_by(self, value: f64) -> bool {
        // Sums of prices and quotients carry rounding errors.
        const NOISE: f64 = 1e-9;
        match self {
            Self::AtMost(limit) | Self::TimesWarmup(limit) => value > limit + NOISE,
            Self::AtLeast(limit) => value < limit - NOISE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Waiting,
    Warmup,
    Faults,
    Cooldown,
    Probes,
    Done,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Warmup => "warm-up",
            Self::Faults => "faults",
            Self::Cooldown => "cooldown",
            Self::Probes => "probes",
            Self::Done => "done",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Begin(Arc<Plan>),
    /// Starts a phase. If the warm-up already broke a check, entering the faults ends the run
    /// instead.
    Enter(Phase),
    /// `fault` here and `probe` below are indexes into the plan's lists.
    Armed {
        fault: usize,
        id: Text,
    },
    Probed {
        probe: usize,
        result: ProbeResult,
    },
    /// An abort limit was exceeded.
    Aborted(String),
    Interrupted(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeResult {
    /// `said` is the last line of the probe's standard output.
    Exited { code: i32, said: String },
    /// The probe gave no exit code, for this reason.
    Failed(String),
}
