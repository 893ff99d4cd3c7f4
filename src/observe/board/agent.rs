//! One agent's timeline, spend and latency.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Series;
use crate::model::{Event, EventKind, Text, Timestamp, Usage};

const MAX_TRANSITIONS: usize = 200;
/// The most states, models or recipients that are tracked for one agent.
const MAX_NAMES: usize = 64;
const MAX_LATENCY: Duration = Duration::from_secs(24 * 3600);
const MAX_TOKENS_PER_CALL: u64 = 1 << 32;
const SIGNIFICANT_DIGITS: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Second {
    pub events: u32,
    pub errors: u32,
    pub tokens: u64,
    /// The agent's state at the end of this second, as an index into [`Agent::states`].
    pub state: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelSpend {
    pub calls: u64,
    pub usage: Usage,
    /// Absent if the model has no price.
    pub cost: Option<f64>,
    pub tokens: Series<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub events: u64,
    pub seconds: Series<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub events: u64,
    pub errors: u64,
    pub usage: Usage,
    pub cost: f64,
    pub seconds: Series<Second>,
    /// Every state that it has been in, in order of first appearance.
    pub states: Vec<Text>,
    /// When it entered each of its latest states; oldest first.
    pub transitions: VecDeque<(Timestamp, u8)>,
    /// True once one of its events has had a `state`. From then on, states are not inferred, except
    /// for errors.
    pub names_states: bool,
    /// It publishes events of its own, besides any that an interceptor publishes for it.
    pub is_on_bus: bool,
    /// Microseconds from another agent's event to this one's answer.
    #[serde(with = "recorded")]
    pub reply_latency: Histogram<u32>,
    /// Microseconds from a model or tool call to its result.
    #[serde(with = "recorded")]
    pub call_latency: Histogram<u32>,
    #[serde(with = "recorded")]
    pub tokens_per_call: Histogram<u32>,
    pub models: BTreeMap<Text, ModelSpend>,
    pub recipients: BTreeMap<Text, Edge>,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            events: 0,
            errors: 0,
            usage: Usage::default(),
            cost: 0.0,
            seconds: Series::default(),
            states: Vec::new(),
            transitions: VecDeque::new(),
            names_states: false,
            is_on_bus: false,
            reply_latency: histogram(),
            call_latency: histogram(),
            tokens_per_call: histogram(),
            models: BTreeMap::new(),
            recipients: BTreeMap::new(),
        }
    }
}

impl Agent {
    pub fn state(&self) -> Option<&str> {
        self.transitions.back().map(|(_, state)| self.states[usize::from(*state)].as_str())
    }

    /// How long it takes to answer; for an agent that answers no one, how long its calls take.
    pub fn latency(&self) -> &Histogram<u32> {
        if self.reply_latency.is_empty() { &self.call_latency } else { &self.reply_latency }
    }

    pub fn latency_at(&self, quantile: f64) -> Option<Duration> {
        let latency = self.latency();
        (!latency.is_empty()).then(|| Duration::from_micros(latency.value_at_quantile(quantile)))
    }

    pub(super) fn add(&mut self, event: &Event, at: Timestamp) {
        let failed = event.kind.is_failure();
        self.events += 1;
        self.is_on_bus |= !event.from_interceptor;
        self.errors += u64::from(failed);
        let state = self.enter_state(event, at);
        if let Some(second) = self.seconds.at_mut(at) {
            second.events = second.events.saturating_add(1);
            second.errors = second.errors.saturating_add(u32::from(failed));
            second.tokens = second.tokens.saturating_add(event.tokens());
            second.state = state;
        }
        if let Some(latency) = event.latency {
            let is_call = event.kind.is_result() || event.from_interceptor;
            let histogram = if is_call { &mut self.call_latency } else { &mut self.reply_latency };
            record(histogram, latency.min(MAX_LATENCY).as_micros() as u64);
        }
        if let Some(usage) = event.usage {
            self.add_spend(event, usage, at);
        }
    }

    pub(super) fn add_sent(&mut self, to: &Text, at: Timestamp) {
        if let Some(edge) = entry(&mut self.recipients, to) {
            edge.events += 1;
            if let Some(events) = edge.seconds.at_mut(at) {
                *events = events.saturating_add(1);
            }
        }
    }

    fn add_spend(&mut self, event: &Event, usage: Usage, at: Timestamp) {
        self.usage += usage;
        self.cost += event.cost.unwrap_or(0.0);
        record(&mut self.tokens_per_call, usage.total().min(MAX_TOKENS_PER_CALL));
        if let Some(spend) =
            entry(&mut self.models, event.model.as_ref().unwrap_or(&Text::default()))
        {
            spend.calls += 1;
            spend.usage += usage;
            spend.cost = event.cost.map(|cost| cost + spend.cost.unwrap_or(0.0)).or(spend.cost);
            if let Some(tokens) = spend.tokens.at_mut(at) {
                *tokens = tokens.saturating_add(usage.total());
            }
        }
    }

    fn enter_state(&mut self, event: &Event, at: Timestamp) -> u8 {
        self.names_states |= event.state.is_some();
        let current = self.transitions.back().map(|(_, state)| *state);
        let name = match (&event.state, current) {
            (Some(state), _) => state.as_str(),
            (None, Some(current)) if self.names_states && !event.kind.is_failure() => {
                return current;
            }
            (None, _) => inferred_state(event),
        };
        let index = self.states.iter().position(|known| known == name).unwrap_or_else(|| {
            match self.states.len() {
                MAX_NAMES => self.states.push("(other)".into()),
                length if length < MAX_NAMES => self.states.push(name.into()),
                _ => {}
            }
            self.states.len() - 1
        }) as u8;
        if current != Some(index) {
            if self.transitions.len() == MAX_TRANSITIONS {
                self.transitions.pop_front();
            }
            self.transitions.push_back((at, index));
        }
        index
    }
}

/// What an agent is doing just after an event of this kind.
fn inferred_state(event: &Event) -> &'static str {
    match event.kind {
        EventKind::LlmCall => "thinking",
        EventKind::ToolCall => "calling tool",
        EventKind::LlmResult | EventKind::ToolResult => "working",
        EventKind::Error | EventKind::DeadLetter => "error",
        EventKind::Message => "sending",
    }
}

fn histogram() -> Histogram<u32> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("two digits are allowed")
}

/// For `#[serde(with)]`: serializes a histogram as a list of values and their counts.
mod recorded {
    use hdrhistogram::Histogram;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(histogram: &Histogram<u32>, to: S) -> Result<S::Ok, S::Error> {
        let counts =
            histogram.iter_recorded().map(|it| (it.value_iterated_to(), it.count_at_value()));
        counts.collect::<Vec<_>>().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Histogram<u32>, D::Error> {
        let mut histogram = super::histogram();
        for (value, count) in Vec::deserialize(from)? {
            histogram.record_n(value, count).map_err(de::Error::custom)?;
        }
        Ok(histogram)
    }
}

fn record(histogram: &mut Histogram<u32>, value: u64) {
    // The histogram grows to fit, and callers cap the value far below where that could fail.
    let _ = histogram.record(value);
}

fn entry<'a, V: Default>(map: &'a mut BTreeMap<Text, V>, name: &Text) -> Option<&'a mut V> {
    if map.len() < MAX_NAMES {
        Some(map.entry(name.clone()).or_default())
    } else {
        map.get_mut(name)
    }
}
