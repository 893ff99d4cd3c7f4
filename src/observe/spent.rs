//! Events that the observer has done with, on their way to a thread that has time to free them.
//!
//! By then an event has left the cache, so freeing it is slow, and the observer sets the pace.

use super::Digested;
use super::prefetch::prefetch;

/// Past this, the observer frees events itself.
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

    /// Quicker than dropping it, since the waits for memory overlap.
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
