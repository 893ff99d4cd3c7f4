//! The series that have an `agent` label, of which there is a bounded number.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::registered;
use crate::model::text::{printable, shorten};
use crate::model::{Event, Text, Timestamp};

pub const MAX_AGENTS: usize = 200;
pub const OTHER_AGENTS: &str = "(other agents)";
const MAX_LABEL_CHARS: usize = 100;
/// The series of an agent that has been silent this long can be evicted to make room. Otherwise
/// agent names that include a pod's name would use up `MAX_AGENTS` within days.
pub const RETIREMENT: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const BUCKET_SECONDS: [f64; 13] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const DIRECTIONS: [&str; 2] = ["input", "output"];

type ByAgent = [(&'static str, String); 1];
type Dollars = Counter<f64, AtomicU64>;

/// One agent's series, so that an event needs only one look-up.
struct Series {
    label: String,
    latest: Timestamp,
    events: Counter,
    errors: Counter,
    tokens: [Counter; 2],
    cost: Dollars,
    /// The histograms of reply latency and of call latency. Each is created at its first sample.
    latencies: [Option<Histogram>; 2],
}

pub struct Agents {
    events: Family<ByAgent, Counter>,
    errors: Family<ByAgent, Counter>,
    tokens: Family<[(&'static str, String); 2], Counter>,
    cost: Family<ByAgent, Dollars>,
    latencies: [Family<ByAgent, Histogram>; 2],
    known: HashMap<Text, Series>,
    next_sweep: Timestamp,
}

fn by_agent(label: &str) -> ByAgent {
    [("agent", label.to_owned())]
}

fn by_direction(label: &str, direction: &str) -> [(&'static str, String); 2] {
    [("agent", label.to_owned()), ("direction", direction.to_owned())]
}

impl Agents {
    pub fn new(registry: &mut Registry) -> Self {
        let latencies = [
            ("reply_latency_seconds", "Time from another agent's event to this agent's answer"),
            ("call_latency_seconds", "Time from a model or tool call to its result"),
        ]
        .map(|(name, help)| {
            let family: Family<ByAgent, Histogram> =
                Family::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
            registry.register(name, help, family.clone());
            family
        });
        Self {
            events: registered(registry, "events", "Events, by their sender"),
            errors: registered(registry, "errors", "Events that are errors or dead letters"),
            tokens: registered(registry, "tokens", "Tokens that model calls took in and gave out"),
            cost: registered(
                registry,
                "cost_dollars",
                "The price of those tokens whose model has one",
            ),
            latencies,
            known: HashMap::default(),
            next_sweep: Timestamp::default(),
        }
    }

    pub fn count(&mut self, event: &Event, now: Timestamp) {
        let name = if self.known.contains_key(&event.agent) || self.admit(&event.agent, now) {
            event.agent.as_str()
        } else {
            OTHER_AGENTS
        };
        let Some(series) = self.known.get_mut(name) else { return };
        series.latest = now;
        series.events.inc();
        if event.kind.is_failure() {
            series.errors.inc();
        }
        if let Some(usage) = event.usage {
            series.tokens[0].inc_by(usage.input_tokens);
            series.tokens[1].inc_by(usage.output_tokens);
        }
        if let Some(cost) = event.cost.filter(|cost| cost.is_finite() && *cost > 0.0) {
            series.cost.inc_by(cost);
        }
        if let Some(latency) = event.latency {
            let sort = usize::from(event.kind.is_result() || event.from_interceptor);
            let open = || self.latencies[sort].get_or_create_owned(&by_agent(&series.label));
            series.latencies[sort].get_or_insert_with(open).observe(latency.as_secs_f64());
        }
    }

    /// Creates the series for a new agent. Returns false if there is no room, in which case the
    /// agent is counted under `OTHER_AGENTS`.
    fn admit(&mut self, name: &str, now: Timestamp) -> bool {
        if self.known.len() >= MAX_AGENTS && now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.retire(now);
        }
        let fits = self.known.len() < MAX_AGENTS;
        let name = if fits { name } else { OTHER_AGENTS };
        if !self.known.contains_key(name) {
            let label = printable(&shorten(name, MAX_LABEL_CHARS)).into_owned();
            let series = Series {
                events: self.events.get_or_create_owned(&by_agent(&label)),
                errors: self.errors.get_or_create_owned(&by_agent(&label)),
                tokens: DIRECTIONS
                    .map(|it| self.tokens.get_or_create_owned(&by_direction(&label, it))),
                cost: self.cost.get_or_create_owned(&by_agent(&label)),
                latencies: [None, None],
                latest: now,
                label,
            };
            self.known.insert(name.into(), series);
        }
        fits
    }

    fn retire(&mut self, now: Timestamp) {
        let retired: Vec<_> =
            self.known.extract_if(|_, it| now.since(it.latest) >= RETIREMENT).collect();
        for (_, Series { label, .. }) in retired {
            // Two long names may have been cut down to one label.
            if self.known.values().any(|other| other.label == label) {
                continue;
            }
            let labels = by_agent(&label);
            self.events.remove(&labels);
            self.errors.remove(&labels);
            self.cost.remove(&labels);
            for (latencies, direction) in self.latencies.iter().zip(DIRECTIONS) {
                latencies.remove(&labels);
                self.tokens.remove(&by_direction(&label, direction));
            }
        }
    }
}
