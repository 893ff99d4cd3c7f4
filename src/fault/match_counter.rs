//! Numbers a fault's matches within each conversation, for `--nth`.

use hashlink::LruCache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::Nth;

/// A conversation's count is evicted, and restarts from 1, once this many others have matched.
const CONVERSATIONS_REMEMBERED: usize = 100_000;

pub struct MatchCounter {
    nth: Nth,
    counts: LruCache<u64, u32>,
}

impl MatchCounter {
    pub fn new(nth: Nth) -> Self {
        Self { nth, counts: LruCache::new(CONVERSATIONS_REMEMBERED) }
    }

    /// Counts a match, and returns whether `--nth` selects it. Each `reader` of the same messages
    /// has its own count.
    ///
    /// `crashes` is how many earlier processes this fault has crashed on this message. Their counts
    /// died with them, but each crash was a selected match, so counting resumes after those.
    pub fn count(&mut self, reader: usize, conversation: &str, crashes: u32) -> bool {
        let key = xxh3_64_with_seed(conversation.as_bytes(), reader as u64);
        let next = self.counts.get(&key).map_or(1, |count| count.saturating_add(1));
        let least = if crashes > 0 { self.nth.first.saturating_add(crashes) } else { 0 };
        let number = next.max(least);
        self.counts.insert(key, number);
        self.nth.includes(number)
    }
}
