//! Each agent's spend and latency, in the warm-up and after it.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use hdrhistogram::Histogram;

use crate::model::{BySubject, Event, Example, Phase, Text, Timestamp};
use crate::observe::links::Link;
use crate::observe::look::Look;
use crate::observe::table::key_of;

/// Further agents are measured together.
const MAX_AGENTS: usize = 2000;
const MAX_OPEN_CALLS: usize = 100_000;
const MAX_LATENCY: Duration = Duration::from_secs(24 * 3600);
/// An answer in the cooldown shows that the agent has not recovered if it takes longer than twice
/// the warm-up's slowest plus this margin.
const SLOWNESS_MARGIN: Duration = Duration::from_millis(250);

/// The events with the largest values, largest first.
#[derive(Clone, Default)]
pub struct Largest(Vec<(u64, Example)>);

impl Largest {
    fn offer(&mut self, value: u64, example: impl FnOnce() -> Example) {
        let place = self.0.partition_point(|(larger, _)| *larger >= value);
        if place < Example::SHOWN && value > 0 {
            self.0.insert(place, (value, example()));
            self.0.truncate(Example::SHOWN);
        }
    }

    fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(value, example)| self.offer(*value, || example.clone()));
    }

    pub fn examples(self) -> Vec<Example> {
        self.0.into_iter().map(|(_, example)| example).collect()
    }
}

#[derive(Clone)]
pub struct Latencies {
    pub micros: Histogram<u32>,
    pub slowest: Largest,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            micros: Histogram::new(2).expect("two digits are allowed"),
            slowest: Largest::default(),
        }
    }
}

impl Latencies {
    fn add(&mut self, other: &Self) {
        // This cannot fail, because the histogram grows to fit.
        let _ = self.micros.add(&other.micros);
        self.slowest.add(&other.slowest);
    }
}

#[derive(Clone, Default)]
pub struct Meter {
    pub events: u64,
    pub checked: BySubject,
    failures: u64,
    pub tokens: u64,
    pub cost: f64,
    pub dearest: Largest,
    pub unpriced_tokens: u64,
    pub unpriced_model: Option<Text>,
    /// Model calls that an interceptor saw end with no token counts.
    pub uncounted_calls: u64,
    pub replies: Latencies,
    pub calls: Latencies,
}

impl Meter {
    /// Adds the spend and the latencies of `other`.
    pub fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.cost += other.cost;
        self.dearest.add(&other.dearest);
        self.replies.add(&other.replies);
        self.calls.add(&other.calls);
    }

    fn latencies(&mut self, event: &Event) -> &mut Latencies {
        let is_call = event.kind.is_result() || event.from_interceptor;
        if is_call { &mut self.calls } else { &mut self.replies }
    }
}

#[derive(Default)]
pub struct AgentMeters {
    /// The meter for the warm-up, and the one for everything after it.
    pub windows: [Meter; 2],
    /// The agent's own events have token counts, so it does not matter if an interceptor's lack
    /// them.
    pub counts_own_tokens: bool,
    pub events_in_cooldown: u64,
    /// The latest event in the cooldown that was unusually slow, or failed although none did in the
    /// warm-up.
    pub symptom: Option<(Timestamp, Example)>,
}

#[derive(Default)]
pub struct Meters {
    pub agents: BTreeMap<Text, AgentMeters>,
    /// The agent of each call that began during the faults and has not ended.
    pub open_calls: HashMap<u64, Text>,
    pub overflowed: bool,
}

impl Meters {
    /// `lacks_usage` is whether the event had no token counts even before double counts were
    /// removed.
    pub fn on_event(
        &mut self,
        event: &Event,
        link: &Link,
        look: Look,
        lacks_usage: bool,
        (phase, at): (Phase, Timestamp),
    ) {
        self.follow_call(event, phase);
        if let Some(was) = event.former_name()
            && !self.agents.contains_key(&event.agent)
            && let Some(meters) = self.agents.remove(&was)
        {
            self.agents.insert(event.agent.clone(), meters);
        }
        let fits = self.agents.len() < MAX_AGENTS || self.agents.contains_key(&event.agent);
        self.overflowed |= !fits;
        let name = if fits { event.agent.clone() } else { "(other agents)".into() };
        let agent = self.agents.entry(name).or_default();
        let failed = event.kind.is_failure() || link.is_dead_letter;
        let micros = |latency: Duration| latency.min(MAX_LATENCY).as_micros() as u64;
        agent.counts_own_tokens |= !event.from_interceptor && event.tokens() > 0;

        let meter = &mut agent.windows[usize::from(phase >= Phase::Faults)];
        meter.events += 1;
        meter.checked.count(look.checked);
        meter.failures += u64::from(failed);
        meter.tokens = meter.tokens.saturating_add(event.tokens());
        meter.dearest.offer(event.tokens(), || Example::of(event));
        let ends_model_call =
            event.from_interceptor && event.kind.is_llm() && event.kind.is_result();
        meter.uncounted_calls += u64::from(ends_model_call && lacks_usage);
        if let Some(cost) = event.cost {
            meter.cost += cost;
        } else if event.tokens() > 0 {
            meter.unpriced_tokens = meter.unpriced_tokens.saturating_add(event.tokens());
            meter.unpriced_model.get_or_insert_with(|| event.model.clone().unwrap_or_default());
        }
        if let Some(latency) = event.latency.filter(|_| !link.is_copy) {
            let latencies = meter.latencies(event);
            let _ = latencies.micros.record(micros(latency));
            latencies.slowest.offer(micros(latency), || Example::of(event));
        }

        if phase == Phase::Cooldown {
            agent.events_in_cooldown += 1;
            let steady = &mut agent.windows[0];
            let usual = &steady.latencies(event).micros;
            let limit = (!usual.is_empty()).then(|| 2 * usual.max() + micros(SLOWNESS_MARGIN));
            let slow = event.latency.zip(limit).is_some_and(|(took, limit)| micros(took) > limit);
            if slow || (failed && steady.failures == 0) {
                agent.symptom = agent.symptom.take().max(Some((at, Example::of(event))));
            }
        }
    }

    /// Tracks open calls. Only an interceptor's calls count, because only it reliably reports their
    /// end.
    fn follow_call(&mut self, event: &Event, phase: Phase) {
        match (&event.id, &event.parent_id) {
            _ if !event.from_interceptor => {}
            (Some(id), _) if event.kind.is_call() => {
                if phase == Phase::Faults && self.open_calls.len() < MAX_OPEN_CALLS {
                    self.open_calls.insert(key_of(&[id]), event.agent.clone());
                }
            }
            (_, Some(call)) => drop(self.open_calls.remove(&key_of(&[call]))),
            (_, None) => {}
        }
    }
}
