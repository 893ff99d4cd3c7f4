//! Collects the events that the observer has finished with, so that another thread can free them.
//!
//! These events are no longer in the CPU cache, so freeing them is slow, and the observer's thread
//! is the bottleneck.

use super::Digested;
use super::prefetch::prefetch;

/// Once this many bytes are waiting, the observer frees further events itself.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Spent {
    #[expect(clippy::vec_box, reason = "the boxes are among what is to be freed")]
    events: Vec<Box<Digested>>,
    bytes: usize,
}

impl Spent {
    pub(super) fn add(&mut self, digested: Box<Digested>, bytes: usize) {
        if self.bytes + bytes <= MAX_BYTES {
            self.bytes += bytes;
            self.events.push(digested);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Frees the events. This is faster than dropping them, because it prefetches ahead.
    pub fn free(self) {
        let mut events = self.events.into_iter();
        while events.next().is_some() {
            let ahead = |count| events.as_slice().get(count);
            ahead(6).inspect(|it| prefetch(&***it));
            if let Some(Digested { event, digest, .. }) = ahead(4).map(Box::as_ref) {
                prefetch(&**event);
                digest.outline.as_ref().inspect(|outline| outline.prefetch());
            }
            ahead(2).inspect(|it| prefetch(&*it.event.message));
        }
    }
}
