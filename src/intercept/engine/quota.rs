//! Enforces `--times`, so that a fault never exceeds its hits, however many calls are in flight.
//!
//! A pending hit claims one of the allowed hits before it takes effect. If it is dropped without
//! any effect, the claim is released for a later one to use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Quota {
    times: u32,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    hits: u32,
    /// Claims that are not hits yet.
    pending: u32,
    /// Claims that still exist, and so may be delaying something.
    held: usize,
    /// The fault must stay live until then, because a record that it hit may be fetched again.
    needed_until: Option<Instant>,
}

impl Quota {
    pub fn new(times: u32) -> Arc<Self> {
        Arc::new(Self { times, counts: Mutex::default() })
    }

    /// Claims a hit, or returns `None` if none is left. If `is_hit` is already set, the hit was
    /// counted before, and claiming it again always succeeds.
    pub fn claim(self: &Arc<Self>, is_hit: &Arc<AtomicBool>) -> Option<Arc<Claim>> {
        let mut counts = self.counts.lock();
        let is_pending = !is_hit.load(Ordering::Relaxed);
        if is_pending && counts.hits.saturating_add(counts.pending) >= self.times {
            return None;
        }
        counts.pending += u32::from(is_pending);
        counts.held += 1;
        let (quota, is_hit) = (Arc::clone(self), Arc::clone(is_hit));
        Some(Arc::new(Claim { quota, is_pending: is_pending.into(), is_hit }))
    }

    /// For a hit in an earlier process of the same agent.
    pub fn count_earlier_hit(&self) {
        self.counts.lock().hits += 1;
    }

    pub fn keep_until(&self, until: Instant) {
        let mut counts = self.counts.lock();
        counts.needed_until = counts.needed_until.max(Some(until));
    }

    pub fn has_all_hits(&self) -> bool {
        self.counts.lock().hits >= self.times
    }

    /// Whether the fault has had all its hits, and ending it would cut none of them short.
    pub fn is_spent(&self) -> bool {
        let counts = self.counts.lock();
        counts.hits >= self.times
            && counts.held == 0
            && counts.needed_until.is_none_or(|until| Instant::now() >= until)
    }
}

/// The right to one hit. A pending hit shares it with the waits that it causes.
pub struct Claim {
    quota: Arc<Quota>,
    // This and `is_hit` change only under the quota's lock.
    is_pending: AtomicBool,
    is_hit: Arc<AtomicBool>,
}

impl Claim {
    /// Counts the hit. Returns false if it had been counted already.
    pub fn count_hit(&self) -> bool {
        let mut counts = self.quota.counts.lock();
        counts.pending -= u32::from(self.is_pending.swap(false, Ordering::Relaxed));
        let is_new = !self.is_hit.swap(true, Ordering::Relaxed);
        counts.hits += u32::from(is_new);
        is_new
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut counts = self.quota.counts.lock();
        counts.pending -= u32::from(self.is_pending.load(Ordering::Relaxed));
        counts.held -= 1;
    }
}
