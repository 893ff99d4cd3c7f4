//! Asks the bus how far the consumers of a stalled topic are behind.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::bus::Bus;
use crate::model::{Text, TopicLag};
use crate::observe::board::Chart;

const INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a query is at least this many times as long as the query took, to spare a slow
/// cluster.
const REST: u32 = 10;

/// Queries consumer lag on its own thread, so that a slow broker never blocks the observer.
pub struct LagSurvey {
    bus: Arc<dyn Bus>,
    asking: Option<JoinHandle<(Vec<TopicLag>, Duration)>>,
    next: Instant,
}

impl LagSurvey {
    pub fn new(bus: Arc<dyn Bus>) -> Self {
        Self { bus, asking: None, next: Instant::now() }
    }

    /// Returns the results of a finished query, or else starts a query if one is due.
    pub fn poll(&mut self, workflow: &Chart) -> Vec<TopicLag> {
        if let Some(asking) = self.asking.take_if(|asking| asking.is_finished()) {
            let (lags, took) = asking.join().unwrap_or_default();
            self.next = Instant::now() + INTERVAL.max(took * REST);
            return lags;
        }
        let stalled = workflow.steps.iter().filter(|step| step.stalled);
        let mut topics: Vec<Text> = stalled.map(|step| step.topic.clone()).collect();
        if !topics.is_empty() && self.asking.is_none() && Instant::now() >= self.next {
            topics.sort();
            topics.dedup();
            let bus = Arc::clone(&self.bus);
            let ask = move || {
                let started = Instant::now();
                let lags = bus.lags(&topics).inspect_err(|error| {
                    tracing::warn!("cannot look up the lag of consumer groups: {error:#}");
                });
                (lags.unwrap_or_default(), started.elapsed())
            };
            self.asking = thread::Builder::new().name("faultdeck-lag".into()).spawn(ask).ok();
        }
        Vec::new()
    }
}
