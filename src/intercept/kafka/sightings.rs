//! Which offsets each fault has seen, and since when. A client may fetch a record many times, but
//! that counts as one hit, and its delay runs only once.

use std::ops::Range;

use hashlink::LruCache;
use tokio::time::Instant;

/// The limit on entries. There is one for each fault, agent and partition.
const MAX_PARTITIONS: usize = 10_000;
const MAX_STRETCHES: usize = 256;

/// Sorted, disjoint offset ranges of one partition, each with the time when it was first seen.
#[derive(Clone, Default)]
pub struct Seen(Vec<(Range<i64>, Instant)>);

impl Seen {
    pub fn since(&self, offset: i64) -> Option<Instant> {
        let (stretch, since) = self.0.get(self.0.partition_point(|(s, _)| s.end <= offset))?;
        stretch.contains(&offset).then_some(*since)
    }

    fn add(&mut self, mut new: Range<i64>, now: Instant) {
        while !new.is_empty() {
            let next = self.0.partition_point(|(stretch, _)| stretch.end <= new.start);
            let known = self.0.get(next).map_or(new.end..new.end, |(stretch, _)| stretch.clone());
            if new.start < known.start {
                self.0.insert(next, (new.start..new.end.min(known.start), now));
            }
            new.start = known.end;
        }
        while self.0.len() > MAX_STRETCHES {
            let touching = self.0.windows(2).position(|pair| pair[0].0.end == pair[1].0.start);
            let first = touching.unwrap_or(0);
            let (later, since) = self.0.remove(first + 1);
            // Keep the earlier time, so that merging never restarts a delay.
            self.0[first] = (self.0[first].0.start..later.end, since.min(self.0[first].1));
        }
    }
}

pub struct Sightings(LruCache<u64, Seen>);

impl Default for Sightings {
    fn default() -> Self {
        Self(LruCache::new(MAX_PARTITIONS))
    }
}

impl Sightings {
    pub fn of(&mut self, key: u64) -> Seen {
        self.0.get(&key).cloned().unwrap_or_default()
    }

    pub fn add(&mut self, key: u64, offsets: Range<i64>, now: Instant) {
        let mut seen = self.0.remove(&key).unwrap_or_default();
        seen.add(offsets, now);
        self.0.insert(key, seen);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn an_offset_keeps_the_time_of_its_first_sighting(
            fetches in prop::collection::vec((0..60i64, 0..20i64), 0..20),
        ) {
            let (start, mut seen) = (Instant::now(), Seen::default());
            let at = |fetch: usize| start + Duration::from_secs(fetch as u64);
            for (fetch, (from, length)) in fetches.iter().enumerate() {
                seen.add(*from..from + length, at(fetch));
            }
            for offset in 0..80 {
                let first = fetches.iter().position(|(from, n)| (*from..from + n).contains(&offset));
                prop_assert_eq!(seen.since(offset), first.map(at));
            }
        }
    }

    #[test]
    fn a_long_history_is_merged_and_still_covers_the_same_offsets() {
        let (start, mut seen) = (Instant::now(), Seen::default());
        seen.add(0..1, start);
        for offset in 10..1000 {
            seen.add(offset..offset + 1, start + Duration::from_secs(offset as u64));
        }
        assert_eq!(seen.0.len(), MAX_STRETCHES);
        assert_eq!((seen.since(5), seen.since(10)), (None, Some(start + Duration::from_secs(10))));
    }
}
