//! What a seed decides: the fleet, its envelope, the fault, the limit and the blindness.

use std::time::Duration;

use serde_json::json;

use crate::model::{Expectation, Fault, FindingKind, Limit, Measure, Plan, Slot};
use crate::session::Analysis;

/// The warm-up, the fault and the cooldown each last this long.
pub const PHASE_MS: i64 = 3000;
pub const SLOWEST_ALLOWED_MS: i64 = 500;
pub const DEAD_LETTERS_ALLOWED: u64 = 2;
pub const TOKENS_PER_CALL: u64 = 100;
/// One token costs a dollar here, so that one budget serves for tokens and cost.
pub const BUDGET: u64 = 100 * TOKENS_PER_CALL;
const NAMES: [&str; 8] =
    ["intake", "triage", "pricing", "courier", "auditor", "billing", "drafter", "router"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    /// Recipients, conversations and parents, under faultdeck's own names.
    Native,
    /// Recipients and conversations, under names that need a mapping.
    Mapped,
    /// A topic for each stage and a key for each conversation. It names no recipient or parent.
    Pipeline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    NothingTwice,
    NothingLost,
    AllComplete,
    FewDeadLetters,
    NoStall,
    Quick,
    Tokens,
    Cost,
    /// The file has no `[expect]`.
    NoFindings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blindness {
    None,
    /// A gap, a held-up partition or garbage, on a topic that has nothing to do with the check.
    Elsewhere,
    Gap,
    UnreadTail,
    ReadLate,
    Unpublished,
    Unreadable,
    Opaque,
    Evicted,
    SilentSink,
    UnknownInput,
    UnseenStart,
    Backlog,
    LateStall,
    Stripped,
    FreshEffects,
    Uncounted,
    Unpriced,
    NoEffects,
    EffectsElsewhere,
    UnseenHarm,
    Muted,
    Misspelt,
    NoBaseline,
    UnknownEnding,
}

impl Blindness {
    pub const SPOILING: [Self; 23] = [
        Self::Gap,
        Self::UnreadTail,
        Self::ReadLate,
        Self::Unpublished,
        Self::Unreadable,
        Self::Opaque,
        Self::Evicted,
        Self::SilentSink,
        Self::UnknownInput,
        Self::UnseenStart,
        Self::Backlog,
        Self::LateStall,
        Self::Stripped,
        Self::FreshEffects,
        Self::Uncounted,
        Self::Unpriced,
        Self::NoEffects,
        Self::EffectsElsewhere,
        Self::UnseenHarm,
        Self::Muted,
        Self::Misspelt,
        Self::NoBaseline,
        Self::UnknownEnding,
    ];

    /// The limits that a run with this blindness may have.
    fn goals(self) -> &'static [Goal] {
        use Goal::{
            AllComplete, Cost, FewDeadLetters, NoFindings, NoStall, NothingLost, NothingTwice,
            Quick, Tokens,
        };
        match self {
            Self::None | Self::Gap | Self::UnreadTail | Self::ReadLate | Self::Unreadable => &[
                NothingTwice,
                NothingLost,
                AllComplete,
                FewDeadLetters,
                NoStall,
                Quick,
                Tokens,
                Cost,
                NoFindings,
            ],
            Self::Elsewhere => {
                &[NothingTwice, NothingLost, AllComplete, FewDeadLetters, Tokens, Cost, Quick]
            }
            Self::Unpublished | Self::Uncounted => &[Tokens, Cost],
            Self::Opaque
            | Self::Stripped
            | Self::FreshEffects
            | Self::NoEffects
            | Self::EffectsElsewhere
            | Self::Muted
            | Self::Misspelt => &[NothingTwice],
            Self::Evicted => &[NothingTwice, NoFindings],
            Self::SilentSink | Self::UnseenStart => &[NothingLost, AllComplete],
            Self::UnknownInput | Self::Backlog => &[NothingLost],
            Self::LateStall => &[NoStall],
            Self::Unpriced => &[Cost],
            Self::UnseenHarm => &[NoFindings],
            Self::NoBaseline => &[Tokens],
            Self::UnknownEnding => &[AllComplete],
        }
    }
}

/// How an interceptor names the messages that it hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    Id,
    Place,
    Number,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub blindness: Blindness,
    pub goal: Goal,
    pub envelope: Envelope,
    pub naming: Naming,
    /// In the order of the work. The last may be a sink that publishes nothing.
    pub agents: Vec<&'static str>,
    pub has_sink: bool,
    pub shares_one_topic: bool,
    /// The index in `agents` of the agent that has the fault.
    pub faulted: usize,
    pub kind: &'static str,
    pub point: &'static str,
    pub has_bug: bool,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut chance = fastrand::Rng::with_seed(seed);
        let blindness = match chance.u8(..10) {
            0..2 => Blindness::None,
            2 => Blindness::Elsewhere,
            3..5 => Blindness::SPOILING[chance.usize(..5)],
            _ => chance.choice(Blindness::SPOILING).unwrap(),
        };
        let goal = *chance.choice(blindness.goals()).unwrap();
        let needs_recipients = goal == Goal::NoStall
            || matches!(blindness, Blindness::SilentSink | Blindness::Backlog);
        let envelopes: &[_] = match blindness {
            _ if needs_recipients => &[Envelope::Native, Envelope::Mapped],
            Blindness::UnknownEnding | Blindness::Opaque => &[Envelope::Pipeline],
            Blindness::UnknownInput => &[Envelope::Native],
            _ => &[Envelope::Native, Envelope::Mapped, Envelope::Pipeline],
        };
        let envelope = *chance.choice(envelopes).unwrap();
        let mut agents = NAMES.to_vec();
        chance.shuffle(&mut agents);
        agents.truncate(chance.usize(3..=5));

        let risks_loss = matches!(goal, Goal::NothingLost | Goal::AllComplete);
        let (kind, point) = match (blindness, goal) {
            (Blindness::UnknownInput, _) => ("error", "tool"),
            (Blindness::UnseenStart, _) => ("drop", "publish"),
            (Blindness::Stripped, _) => ("drift", "publish"),
            (Blindness::Backlog, _) | (_, Goal::Quick) => ("latency", "consume"),
            (_, Goal::NothingTwice | Goal::NoFindings) => ("duplicate", "consume"),
            (_, Goal::Tokens | Goal::Cost) => ("token-bloat", "llm"),
            (_, Goal::NoStall) => ("crash", "consume"),
            _ if risks_loss && chance.bool() => ("drop", "consume"),
            _ => ("malformed", "consume"),
        };
        let has_sink = blindness == Blindness::SilentSink;
        let faulted = match blindness {
            Blindness::UnseenStart => 0,
            Blindness::SilentSink | Blindness::Stripped | Blindness::UnknownInput => {
                agents.len() - 1
            }
            _ => chance.usize(1..agents.len()),
        };
        let naming = chance.choice([Naming::Id, Naming::Place, Naming::Number]).unwrap();
        Self {
            seed,
            blindness,
            goal,
            envelope,
            naming: if point == "publish" && naming == Naming::Place { Naming::Id } else { naming },
            shares_one_topic: envelope != Envelope::Pipeline && chance.u8(..3) == 0,
            agents,
            has_sink,
            faulted,
            kind,
            point,
            has_bug: chance.bool(),
        }
    }

    pub fn topic_of(&self, stage: usize) -> String {
        if self.shares_one_topic { "work".to_owned() } else { format!("work.{}", stage + 1) }
    }

    pub fn is_fully_visible(&self) -> bool {
        // If no event has a recipient, a hit must name its message to show which one was at risk.
        let loses_the_trail = self.envelope == Envelope::Pipeline
            && self.goal == Goal::NothingLost
            && self.naming == Naming::Number;
        matches!(self.blindness, Blindness::None | Blindness::Elsewhere) && !loses_the_trail
    }

    /// Whether a real violation must get a failing verdict. A message with no recipient may have
    /// been filtered out on purpose, so only a `drop` that names the message proves a loss. That
    /// also works at a sink.
    pub fn can_prove_harm(&self) -> bool {
        let names_what_it_dropped = self.kind == "drop" && self.naming != Naming::Number;
        match self.blindness {
            Blindness::SilentSink => names_what_it_dropped,
            _ if self.envelope == Envelope::Pipeline && self.goal == Goal::NothingLost => {
                self.is_fully_visible() && names_what_it_dropped
            }
            _ => self.is_fully_visible(),
        }
    }

    pub fn fault(&self) -> Fault {
        Fault::from_flags(self.kind, [("agent", self.agents[self.faulted]), ("on", self.point)])
            .unwrap()
    }

    pub fn plan(&self) -> Plan {
        let none_of = |kind| (Measure::Findings(Some(kind)), Limit::AtMost(0.0));
        let (measure, limit) = match self.goal {
            Goal::Tokens if self.blindness == Blindness::NoBaseline => {
                (Measure::Tokens, Limit::TimesWarmup(2.0))
            }
            Goal::NothingTwice => none_of(FindingKind::DuplicateEffect),
            Goal::NothingLost => none_of(FindingKind::LostEvent),
            Goal::NoStall => none_of(FindingKind::Stall),
            Goal::AllComplete => (Measure::Completed, Limit::AtLeast(1.0)),
            Goal::FewDeadLetters => (
                Measure::Occurrences(FindingKind::DeadLetter),
                Limit::AtMost(DEAD_LETTERS_ALLOWED as f64),
            ),
            Goal::Quick => (Measure::Latency(100), Limit::AtMost(SLOWEST_ALLOWED_MS as f64)),
            Goal::Tokens => (Measure::Tokens, Limit::AtMost(BUDGET as f64)),
            Goal::Cost => (Measure::Cost, Limit::AtMost(BUDGET as f64)),
            Goal::NoFindings => (Measure::Findings(None), Limit::AtMost(0.0)),
        };
        let agent = (self.blindness == Blindness::Misspelt)
            .then(|| format!("{}s", self.agents[self.faulted]));
        let ending = match self.envelope {
            _ if self.blindness == Blindness::UnknownEnding => None,
            Envelope::Pipeline => Some(self.topic_of(self.agents.len() - 1)),
            Envelope::Native | Envelope::Mapped => None,
        };
        let phase = Duration::from_millis(PHASE_MS as u64);
        Plan {
            warmup: phase,
            cooldown: phase,
            completed_by: ending.into_iter().collect(),
            faults: vec![Slot {
                arguments: self.fault().arguments(),
                after: Duration::ZERO,
                lasts: phase,
            }],
            expectations: vec![Expectation { measure, agent, limit }],
            ..Plan::default()
        }
    }

    pub fn settings(&self) -> Analysis {
        let mapping = match self.envelope {
            Envelope::Native => json!({}),
            Envelope::Mapped => json!({
                "id": "head.uid", "agent": "head.by", "to": "head.for", "type": "head.step",
                "conversation": "head.case", "effect": "done", "payload": "content",
            }),
            Envelope::Pipeline => json!({ "conversation": "@key", "effect": "booked" }),
        };
        let detect = match self.blindness {
            Blindness::Evicted => json!({ "memory": "1MiB" }),
            Blindness::UnknownEnding => json!({ "workflow": { "learn": false } }),
            Blindness::Muted => json!({ "mute": ["*"] }),
            _ => json!({}),
        };
        let prices = json!({ "house": { "input": 1e6, "output": 1e6 } });
        let all = json!({ "mapping": mapping, "detect": detect, "prices": prices });
        Analysis::default().over(all.as_object().unwrap())
    }
}
