//! Each agent's spend and latency, in the warm-up and after it.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::model::{Event, Phase, Text, Timestamp};
use crate::observe::links::Link;

/// Further agents are measured together.
const MAX_AGENTS: usize = 2000;
const MAX_LATENCY: Duration = Duration::from_secs(24 * 3600);
/// An answer is a symptom if it takes this much longer than twice the warm-up's slowest.
const SLOWNESS_MARGIN: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Meter {
    pub events: u64,
    pub effects: u64,
    failures: u64,
    pub tokens: u64,
    pub unpriced_tokens: u64,
    pub cost: f64,
    /// In microseconds.
    pub replies: Histogram<u32>,
    pub calls: Histogram<u32>,
}

impl Default for Meter {
    fn default() -> Self {
        let histogram = || Histogram::new(2).expect("two digits are allowed");
        Self {
            events: 0,
            effects: 0,
            failures: 0,
            tokens: 0,
            unpriced_tokens: 0,
            cost: 0.0,
            replies: histogram(),
            calls: histogram(),
        }
    }
}

impl Meter {
    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.effects += other.effects;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(other.unpriced_tokens);
        self.cost += other.cost;
        // These grow to fit.
        let _ = (self.replies.add(&other.replies), self.calls.add(&other.calls));
    }

    fn latencies(&mut self, event: &Event) -> &mut Histogram<u32> {
        let is_call = event.kind.is_result() || event.from_interceptor;
        if is_call { &mut self.calls } else { &mut self.replies }
    }
}

#[derive(Default)]
pub struct AgentMeters {
    /// The warm-up, and all that follows it.
    pub windows: [Meter; 2],
    pub events_in_cooldown: u64,
    /// The latest in the cooldown.
    pub symptom: Option<Timestamp>,
}

#[derive(Default)]
pub struct Meters(pub BTreeMap<Text, AgentMeters>);

impl Meters {
    pub fn on_event(&mut self, event: &Event, link: &Link, at: Timestamp, phase: Phase) {
        let fits = self.0.len() < MAX_AGENTS || self.0.contains_key(&event.agent);
        let name = if fits { event.agent.clone() } else { "(other agents)".into() };
        let agent = self.0.entry(name).or_default();
        let failed = event.kind.is_failure() || link.is_dead_letter;
        let micros = |latency: Duration| latency.min(MAX_LATENCY).as_micros() as u64;

        let meter = &mut agent.windows[usize::from(phase >= Phase::Faults)];
        meter.events += 1;
        meter.effects += u64::from(event.effect.is_some());
        meter.failures += u64::from(failed);
        meter.tokens = meter.tokens.saturating_add(event.tokens());
        match event.cost {
            Some(cost) => meter.cost += cost,
            None => meter.unpriced_tokens = meter.unpriced_tokens.saturating_add(event.tokens()),
        }
        if let Some(latency) = event.latency.filter(|_| !link.is_copy) {
            let _ = meter.latencies(event).record(micros(latency));
        }

        if phase == Phase::Cooldown {
            agent.events_in_cooldown += 1;
            let steady = &mut agent.windows[0];
            let usual = steady.latencies(event);
            let limit = (!usual.is_empty()).then(|| 2 * usual.max() + micros(SLOWNESS_MARGIN));
            let slow = event.latency.zip(limit).is_some_and(|(took, limit)| micros(took) > limit);
            if slow || (failed && steady.failures == 0) {
                agent.symptom = agent.symptom.max(Some(at));
            }
        }
    }
}
