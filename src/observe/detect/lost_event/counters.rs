//! Follows the `seq` counters of one conversation.

use std::ops::Range;

use smallvec::SmallVec;

use crate::observe::conversations::growth_of;
use crate::observe::prefetch::prefetch;

const MAX_SENDERS: usize = 32;
/// A longer jump in `seq` is taken as a different numbering, not a loss.
const MAX_GAP: u64 = 64;

#[derive(Default)]
pub struct Counters {
    senders: SmallVec<[(u64, u64); 2]>,
    latest: Option<u64>,
    /// True once a `seq` has failed to rise, which shows that each sender has its own counter.
    /// Until then, the senders may share one.
    separate: bool,
}

impl Counters {
    /// Records `seq`, and returns the range of numbers that it skips, which may be empty. `None` if
    /// it does not continue a sequence.
    pub fn advance(&mut self, sender: u64, seq: u64) -> Option<Range<u64>> {
        let latest = self.latest.replace(seq);
        self.separate |= latest.is_some_and(|latest| seq <= latest);
        let Some((_, own)) = self.senders.iter_mut().find(|(known, _)| *known == sender) else {
            if self.senders.len() < MAX_SENDERS {
                if self.senders.len() == self.senders.capacity() {
                    self.senders.reserve_exact(growth_of(self.senders.len()));
                }
                self.senders.push((sender, seq));
            }
            return None;
        };
        let previous = if self.separate { *own } else { latest? };
        let restarted = seq <= 1;
        *own = if restarted { seq } else { seq.max(*own) };
        (seq > previous && seq - previous <= MAX_GAP).then(|| previous + 1..seq)
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty()
    }

    pub fn prefetch(&self) {
        prefetch(&self.senders[..]);
    }

    pub fn heap(&self) -> usize {
        usize::from(self.senders.spilled()) * self.senders.capacity() * size_of::<(u64, u64)>()
    }
}
