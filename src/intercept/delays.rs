//! The waits that `latency` faults add.

use std::time::Duration;

use super::engine::{Pause, PendingHit};
use crate::fault::latency::Latency;

/// The latency faults that hit one message or call.
#[derive(Default)]
pub struct Delays(Vec<(PendingHit, Latency)>);

impl Delays {
    pub fn add(&mut self, pending_hit: PendingHit, latency: Latency) {
        pending_hit.count_hit();
        self.0.push((pending_hit, latency));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any depends on how long the operation really takes.
    pub fn stretches(&self) -> bool {
        self.0.iter().any(|(_, latency)| latency.stretches())
    }

    /// The waits before the operation. Those of several faults add up.
    pub fn before(&self) -> Vec<Pause> {
        self.pauses(Duration::ZERO, |pending_hit, latency| latency.delay(&pending_hit.dice))
    }

    /// The waits after an operation that really `took` this long.
    pub fn after(&self, took: Duration) -> Vec<Pause> {
        self.remaining(took, Duration::ZERO)
    }

    /// Like [`Self::after`], less the time `ago` that has passed since the operation ended.
    pub fn remaining(&self, took: Duration, ago: Duration) -> Vec<Pause> {
        self.pauses(ago, |_, latency| latency.stretch(took))
    }

    fn pauses(
        &self,
        served: Duration,
        length: impl Fn(&PendingHit, Latency) -> Duration,
    ) -> Vec<Pause> {
        let mut total = Duration::ZERO;
        let pause = |(pending_hit, latency): &(PendingHit, Latency)| {
            total = total.saturating_add(length(pending_hit, *latency));
            pending_hit.pause(total.saturating_sub(served))
        };
        self.0.iter().map(pause).collect()
    }
}

pub async fn wait_out(pauses: &[Pause]) {
    for pause in pauses {
        pause.over().await;
    }
}
