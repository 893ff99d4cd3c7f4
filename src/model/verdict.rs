//! The state of an experiment: its phases, its checks and its verdict.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::shorten;
use super::{Event, Phase, Plan, Text, Timestamp};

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

/// An experiment's results so far. Until the phase is [`Phase::Done`], only a failure is final.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub plan: Arc<Plan>,
    /// The phases so far, each with its start time. Never empty.
    pub phases: Vec<(Phase, Timestamp)>,
    /// The id of each of the plan's faults, once it is armed.
    pub armed: Vec<Option<Text>>,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// The plan's expectations, then its probes, then the exit code of a command.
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
    /// How many things it examined, and how many of those a fault touched.
    pub checked: u64,
    pub under_fault: u64,
    /// The first few events or conversations that break the limit.
    pub evidence: Vec<Example>,
    /// Why the check cannot be judged and how to fix that, or else a probe's output.
    pub note: Option<String>,
    /// Present whenever the value is beyond its limit, even if that is not yet final.
    pub remedy: Option<String>,
}

impl Check {
    /// The name of the check of a command's exit code.
    pub const COMMAND: &str = "command";

    /// The check of a user's command, which passes if the command exits with 0.
    pub fn of_exit_code(name: &str, code: Option<i32>, fault_hit: bool) -> Self {
        Self {
            name: name.to_owned(),
            limit: "exit code 0".to_owned(),
            observed: code.map_or("-".to_owned(), |code| format!("exit code {code}")),
            value: code.map(f64::from),
            outcome: match code {
                Some(0) => Verdict::Pass,
                Some(_) => Verdict::Fail,
                None => Verdict::Inconclusive,
            },
            checked: code.is_some().into(),
            under_fault: (code.is_some() && fault_hit).into(),
            evidence: Vec::new(),
            note: None,
            remedy: None,
        }
    }

    /// Makes the check inconclusive, because something other than the faults disturbed the run.
    pub fn spoil(&mut self) {
        (self.outcome, self.note, self.remedy) = (Verdict::Inconclusive, None, None);
    }

    /// Describes a failure: the observed value, the limit, and some examples.
    pub fn breach(&self) -> String {
        let note = self.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
        let examples: Vec<_> = self.evidence.iter().map(Example::to_string).collect();
        let see = if examples.is_empty() { "" } else { "; see " };
        format!("{}, expected {}{note}{see}{}", self.observed, self.limit, examples.join(", "))
    }

    /// Why the check did not pass, if that is known yet.
    pub fn reason(&self) -> Option<String> {
        match self.outcome {
            Verdict::Pass => None,
            Verdict::Fail => Some(format!("{}: {}", self.name, self.breach())),
            Verdict::Inconclusive => {
                Some(format!("{} cannot be judged: {}", self.name, self.note.as_ref()?))
            }
        }
    }
}

/// An event, a conversation, or an event in its conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Example {
    pub event: Option<Text>,
    pub conversation: Option<Text>,
}

impl Example {
    /// How many examples a check lists.
    pub const SHOWN: usize = 3;

    pub fn of(event: &Event) -> Self {
        Self { event: Some(event.name()), conversation: event.conversation.clone() }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let event = self.event.iter().map(|name| shorten(name, 60).into_owned());
        let conversation =
            self.conversation.iter().map(|name| format!("conversation {}", shorten(name, 60)));
        f.write_str(&event.chain(conversation).collect::<Vec<_>>().join(" in "))
    }
}

/// What became of the addressed events that were sent before the cooldown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deliveries {
    pub sent: u64,
    pub handled: u64,
    pub dead_lettered: u64,
    pub in_flight: u64,
    pub lost: u64,
    /// How many of `handled` are only assumed to be, because their recipient never answers.
    pub assumed: u64,
    /// The first few events that are lost or in flight.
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

impl Missing {
    pub fn example(&self) -> Example {
        Example { event: Some(self.event.clone()), conversation: self.conversation.clone() }
    }
}
