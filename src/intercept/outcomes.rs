//! What became of each fault in one interceptor, for an operator in the same process.
//!
//! The status topic says the same, but later, and only for the agents that have made a call.

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::watch;

use super::engine::Engine;
use crate::control::News;
use crate::model::{Answer, Text};

/// Beyond this many faults, the one that was updated longest ago is evicted.
const REMEMBERED: usize = 1024;

struct Outcome {
    state: Answer,
    reason: Option<String>,
    /// Final once the fault has ended.
    hits: u64,
}

pub struct Outcomes {
    engine: Arc<Engine>,
    latest: watch::Sender<IndexMap<Text, Outcome>>,
}

impl Outcomes {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), latest: watch::Sender::default() }
    }

    /// Call this after the news has taken effect, and before the fault's tallies are removed.
    pub(super) fn note(&self, id: &Text, news: &News) {
        let outcome =
            Outcome { state: news.state, reason: news.reason.clone(), hits: self.hits(id) };
        self.latest.send_modify(|latest| {
            latest.shift_remove(id);
            latest.insert(id.clone(), outcome);
            latest.drain(..latest.len().saturating_sub(REMEMBERED));
        });
    }

    pub fn hits(&self, id: &str) -> u64 {
        let tallies = self.engine.tallies.get(id);
        let live = tallies.map(|tallies| tallies.values().map(|tally| tally.hits).sum());
        live.or_else(|| Some(self.latest.borrow().get(id)?.hits)).unwrap_or(0)
    }

    /// Each fault that has hit, with its hits so far.
    pub fn all_hits(&self) -> Vec<(Text, u64)> {
        let ids: Vec<_> = self.latest.borrow().keys().cloned().collect();
        let counts = ids.into_iter().map(|id| (self.hits(&id), id));
        counts.filter(|(hits, _)| *hits > 0).map(|(hits, id)| (id, hits)).collect()
    }

    /// Waits until the fault is no longer active.
    pub async fn ended(&self, id: &str) {
        let is_over = |outcome: &Outcome| outcome.state != Answer::Active;
        let _ = self.latest.subscribe().wait_for(|latest| latest.get(id).is_none_or(is_over)).await;
    }

    /// Waits until the fault has taken effect. The error is the reason why it was refused.
    pub async fn armed(&self, id: &str) -> Result<(), String> {
        let mut latest = self.latest.subscribe();
        let latest = latest.wait_for(|latest| latest.contains_key(id)).await;
        match latest.as_ref().map(|latest| &latest[id]) {
            Ok(Outcome { state: Answer::Refused, reason, .. }) => {
                Err(reason.clone().unwrap_or_default())
            }
            _ => Ok(()),
        }
    }
}
