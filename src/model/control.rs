//! The messages between operators and interceptors. The `control` module encodes and sends them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Fault, FaultKind, Point, Text, Timestamp};

/// The prefix of faultdeck's own three topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace(String);

impl Namespace {
    pub fn control(&self) -> String {
        format!("{self}.control")
    }

    pub fn status(&self) -> String {
        format!("{self}.status")
    }

    pub fn events(&self) -> String {
        format!("{self}.events")
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("faultdeck".to_owned())
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=100).contains(&name.len()) && name.chars().all(legal) {
            Ok(Self(name.to_owned()))
        } else {
            Err(format!("namespace `{name}` must be 1 to 100 letters, digits, `.`, `_` or `-`"))
        }
    }
}

/// A message on the control topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Arm(Box<Arm>),
    Disarm(Disarm),
    /// Asks every interceptor to say hello now.
    Ping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arm {
    /// Never used twice: a second arm with the same id is a replay.
    pub id: Text,
    pub operator: Text,
    pub issued: Timestamp,
    pub deadline: Timestamp,
    pub duration_ms: u64,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disarm {
    /// The fault to disarm. If absent, every fault armed so far is disarmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Text>,
    pub operator: Text,
    pub issued: Timestamp,
}

/// A message on the status topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Hello(Hello),
    /// A fault changed state in this interceptor.
    Ack(FaultStatus),
    /// The counts of an active fault.
    Hits(FaultStatus),
    Receipt(Receipt),
    Bye(Hello),
    Exit(CommandExit),
}

/// A command that ran behind a sidecar has ended by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandExit {
    pub interceptor: Text,
    pub agent: Text,
    /// Its program and script, without its arguments.
    pub command: Text,
    /// The code as a shell reports it: 128 plus the signal's number if a signal killed the command.
    pub exit_code: i32,
    /// The ids of the faults that hit its calls.
    #[serde(default)]
    pub faults: Vec<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// Names one run of one interceptor.
    pub interceptor: Text,
    pub agent: Text,
    #[serde(default)]
    pub kinds: Vec<Text>,
    #[serde(default)]
    pub points: Vec<Point>,
    /// It obeys signed messages only.
    #[serde(default)]
    pub signed: bool,
    /// Events and receipts that it could not publish.
    #[serde(default)]
    pub dropped: u64,
    /// The points at which it can apply each kind. If absent, it can apply every one of `kinds` at
    /// every one of `points`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offers: Option<BTreeMap<Text, Vec<Point>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limitations: Vec<Limitation>,
    /// The topics that the agent has read through this interceptor; empty if that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<Text>,
}

impl Hello {
    /// The points at which this interceptor would apply `fault`, or why it would refuse.
    /// Interceptors call this too, so an operator's prediction from a hello matches what they do.
    pub fn points_for(&self, kind: FaultKind, fault: &Fault) -> Result<Vec<Point>, String> {
        let seen: Vec<_> = fault.points(kind).filter(|point| self.points.contains(point)).collect();
        let Some(&first) = seen.first() else { return Err(FaultStatus::ELSEWHERE.to_owned()) };
        if !self.kinds.iter().any(|name| name == kind.name()) {
            return Err(format!("`{kind}` is not among the kinds that it allows"));
        }
        let limitation = |point| self.limitations.iter().find(|it| it.bars(kind, fault, point));
        let is_offered = |point: &Point| {
            let offers = self.offers.as_ref();
            offers.is_none_or(|all| all.get(kind.name()).is_some_and(|it| it.contains(point)))
        };
        let mut points = seen;
        points.retain(|point| is_offered(point) && limitation(*point).is_none());
        match limitation(first) {
            _ if !points.is_empty() => Ok(points),
            Some(limitation) => Err(limitation.reason.to_string()),
            None => Err(format!("it cannot apply `{kind}` on {first}")),
        }
    }
}

/// A fault that an interceptor cannot apply, although its hello lists both the kind and the point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limitation {
    pub kind: Text,
    pub on: Point,
    /// If present, only faults with this flag of `arm` are limited. It is `NAME` or `NAME=VALUE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with: Option<Text>,
    /// Why not, and what to use instead.
    pub reason: Text,
}

impl Limitation {
    pub fn new(kind: FaultKind, on: Point, with: Option<&str>, reason: &str) -> Self {
        Self { kind: kind.name().into(), on, with: with.map(Text::from), reason: reason.into() }
    }

    /// The limitation of an interceptor that supports `crash` but does not proxy the agent's
    /// connections, and so cannot cut them.
    pub fn no_disconnect() -> Self {
        let reason = "only `proxy kafka` can cut an agent's connections; leave out --mode";
        Self::new(FaultKind::Crash, Point::Consume, Some("mode=disconnect"), reason)
    }

    pub fn bars(&self, kind: FaultKind, fault: &Fault, point: Point) -> bool {
        let has = |with: &Text| {
            let is_it = |(name, value): &(&str, String)| {
                with == name || with.split_once('=') == Some((name, value))
            };
            fault.flags().iter().any(is_it)
        };
        self.on == point && self.kind == kind.name() && self.with.as_ref().is_none_or(has)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Active,
    Refused,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultStatus {
    pub interceptor: Text,
    pub agent: Text,
    pub fault: Text,
    pub state: Answer,
    /// Depends on `state`. Refused: why the fault was refused. Active: why a disarm was refused.
    /// Ended: why the fault ended early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// This and `undecodable` are totals since this interceptor accepted the fault.
    #[serde(default)]
    pub hits: u64,
    #[serde(default)]
    pub undecodable: u64,
    /// Why the latest undecodable message passed unchanged, if the cause was its schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The hits since the last status, as many as fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<HitSample>,
}

impl FaultStatus {
    /// The reason that an interceptor gives when it handles none of the fault's points.
    pub const ELSEWHERE: &str = "it sees none of the points that the fault selects";

    /// Why the interceptor refused the fault, or refused to disarm it.
    pub fn objection(&self) -> Option<&str> {
        self.reason.as_deref().filter(|_| self.state != Answer::Ended)
    }

    /// Whether the fault ended because it had all the hits that `--times` allows.
    pub fn is_spent(&self) -> bool {
        self.state == Answer::Ended && self.reason.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HitSample {
    /// The id of the message or call.
    pub event: Text,
    /// The body before and after, only from an interceptor that publishes bodies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

impl HitSample {
    pub fn has_bodies(&self) -> bool {
        self.before.is_some() || self.after.is_some()
    }
}

/// These events reached their recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub interceptor: Text,
    pub agent: Text,
    pub events: Vec<Text>,
}
