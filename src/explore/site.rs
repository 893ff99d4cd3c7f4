//! A place where a fault can go, and one fault at such a place.

use std::sync::Arc;

use compact_str::format_compact;

use super::fields::Branch;
use crate::fault::json;
use crate::model::{Fault, FaultKind, Nth, Point, Text};

/// The upper end of `--nth` for an outage that begins at a later call, since a range needs both
/// ends.
const LAST_MATCH: u32 = 1000;

/// One agent's calls to one tool or model, or the messages of one step as an agent sends or reads them.
#[derive(Clone, Debug)]
pub struct Site {
    /// Unique among all sites.
    pub key: Text,
    /// If no event says who writes a topic, this is the topic's name until a hit reveals the agent.
    pub agent: Text,
    pub point: Point,
    /// The tool, the model, or the type or topic of the messages.
    pub name: Text,
    /// Its name in the sentences of a report.
    pub label: String,
    /// The flags of `arm` that select it.
    pub selectors: Vec<(&'static str, String)>,
    /// The `--nth` that picks this site among the selectors' matches in a conversation. Absent if
    /// it is the first match overall.
    pub nth: Option<u32>,
    /// A bit for each kind of conversation in a fleet that passes through it.
    pub flows: u64,
    /// How many times a second the traffic passes through it.
    pub per_second: f64,
    /// A fault here can be confined to some conversations, and tied to their events on the bus.
    pub is_traceable: bool,
}

impl Site {
    pub fn is_in_fleet(&self) -> bool {
        self.flows != 0
    }

    /// The part of this site whose messages take `branch`.
    pub fn narrowed_to(&self, Branch { path, value, share }: Branch<'_>) -> Self {
        let mut site = self.clone();
        site.key = format_compact!("{} {path}={value}", self.key);
        site.label = format!("{} with `{path}` {value}", self.label);
        site.selectors.push(("where", format!("{path}={}", json::plain(value))));
        site.per_second *= share;
        site
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// The fault hits once, and a retry gets through.
    Once,
    /// The fault hits every attempt, including retries.
    Outage,
}

#[derive(Clone, Debug)]
pub struct Injection {
    pub site: Arc<Site>,
    pub kind: FaultKind,
    /// The fault with the site's selectors, but without `--times` or `--nth`.
    pub plain: Fault,
    pub span: Span,
    /// Lower ranks are tried first.
    pub rank: u8,
    /// It also harms conversations that it does not hit, so it is tried alone.
    pub reaches_neighbours: bool,
}

impl Injection {
    /// The fault to arm. It hits the site once, or for an outage every time from then on.
    pub fn fault(&self) -> Fault {
        let mut fault = self.plain.clone();
        match (self.span, self.site.nth) {
            (Span::Once, None) => fault.times = Some(1),
            (Span::Once, Some(first)) => fault.nth = Some(Nth { first, last: first }),
            (Span::Outage, None | Some(1)) => {}
            (Span::Outage, Some(first)) => {
                fault.nth = Some(Nth { first, last: LAST_MATCH.max(first) });
            }
        }
        fault
    }

    pub fn id(&self) -> String {
        format!("{} {}", self.site.key, self.fault().arguments())
    }

    /// Whether the site's agent is known in advance. If not, only a hit reveals it.
    pub fn names_agent(&self) -> bool {
        self.plain.agent.as_ref().is_none_or(|agent| self.site.agent == agent)
    }

    pub fn is_on_call(&self) -> bool {
        matches!(self.site.point, Point::Llm | Point::Tool)
    }

    /// The same fault on every try, to see what happens when the retries run out.
    pub fn as_outage(&self) -> Option<Self> {
        let provokes_retries = match self.kind {
            FaultKind::Error => self.plain.status.as_deref() != Some("429"),
            FaultKind::Malformed | FaultKind::BadToolCall => self.is_on_call(),
            _ => false,
        };
        // A producer keeps its messages in order, so one that cannot be sent blocks the rest.
        let holds_others_up = self.site.point == Point::Publish;
        (provokes_retries && self.span == Span::Once).then(|| Self {
            span: Span::Outage,
            rank: if holds_others_up { super::playbook::LAST } else { self.rank },
            reaches_neighbours: holds_others_up,
            ..self.clone()
        })
    }

    /// A label for the safeguard that this fault tests. One fix handles all faults with the same
    /// label.
    pub fn trigger(&self) -> &'static str {
        use FaultKind as Kind;
        match (self.kind, self.is_on_call()) {
            (Kind::Duplicate | Kind::LostAck, false) => "copy",
            // In an outage the retries run out, so it does not matter how the call fails.
            (Kind::Malformed, true) if self.span == Span::Outage => "failed call",
            (Kind::Drift | Kind::Malformed | Kind::StopEarly, true) => "bad answer",
            (Kind::Set | Kind::BadToolCall | Kind::RepeatToolCall | Kind::TokenBloat, _)
            | (_, false) => self.kind.name(),
            (_, true) => "failed call",
        }
    }

    /// The fault in words, as a clause that can follow "when". `agent` is the agent at its site.
    pub fn clause(&self, agent: &str) -> String {
        let (site, lasts) = (&self.site.label, self.span == Span::Outage);
        let (field, mode) = (self.plain.field.as_deref().unwrap_or(""), self.plain.mode.as_deref());
        let always = if lasts { " every time" } else { "" };
        let place = if self.is_on_call() { "from" } else { "in" };
        match (self.kind, self.site.point) {
            (FaultKind::Error, Point::Publish) if lasts => {
                format!("{agent} cannot publish {site} for a while")
            }
            (FaultKind::Error, Point::Publish) => format!("{agent} fails once to publish {site}"),
            (FaultKind::Error, _) if lasts => format!("{site} stays down"),
            (FaultKind::Error, _) => {
                format!("{site} fails once with {}", self.plain.status.as_deref().unwrap_or("500"))
            }
            (FaultKind::LostAck, Point::Publish) => {
                format!("{agent} publishes {site} but gets no acknowledgement")
            }
            (FaultKind::LostAck, _) => format!("{site} times out after succeeding"),
            (FaultKind::Duplicate, Point::Publish) => format!("{agent} publishes {site} twice"),
            (FaultKind::Duplicate, _) => format!("{agent} gets {site} twice"),
            (FaultKind::Crash, _) => format!("{agent} crashes before it commits {site}"),
            (FaultKind::Reorder, _) => format!("{site} reaches {agent} out of order"),
            (FaultKind::Drop, _) => format!("{site} is dropped at {agent}"),
            (FaultKind::Malformed, Point::Consume | Point::Publish) => {
                format!("{agent} gets a truncated {site}")
            }
            (FaultKind::Malformed, _) if mode == Some("fence") => {
                format!("{site} puts its JSON in a code fence{always}")
            }
            (FaultKind::Malformed, _) => format!("{site} answers with broken JSON{always}"),
            (FaultKind::Drift, _) => match mode {
                Some("label") => format!("`{field}` {place} {site} turns into a word"),
                Some(_) => format!("`{field}` {place} {site} is null"),
                None => format!("`{field}` {place} {site} changes its type or scale"),
            },
            (FaultKind::Set, _) => {
                let value = self.plain.value.as_ref().map_or("", |value| value.as_str());
                format!("`{field}` {place} {site} is always {value}")
            }
            (FaultKind::Latency | FaultKind::SlowStream, _) => format!("{site} is slow"),
            (FaultKind::Hang, _) => format!("{site} does not answer"),
            (FaultKind::Truncate, _) => format!("the answer from {site} breaks off"),
            (FaultKind::StopEarly, _) => format!("{site} stops at its length limit"),
            (FaultKind::TokenBloat, _) => format!("{site} answers at ten times the length"),
            (FaultKind::RateLimit, _) => format!("{site} is rate-limited"),
            (FaultKind::BadToolCall, _) => format!("{site} invents a tool{always}"),
            (FaultKind::RepeatToolCall, _) => format!("{site} repeats its last tool call"),
        }
    }
}
