//! Remembers which record `reorder` put at each offset. A consumer that resumes among those
//! offsets, after a rebalance or a restart, must get the rest in the same order. Otherwise it would
//! miss one record and get another twice.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::intercept::kafka::batch::Content;

const MAX_BYTES: usize = 64 << 20;
const KEPT_FOR: Duration = Duration::from_secs(15 * 60);

pub struct Moved {
    pub offset: i64,
    /// The fingerprint of the log's record at this offset, to detect a topic that was recreated.
    pub fingerprint: u64,
    pub content: Content,
}

/// One held record and those that overtook it, by offset. Never empty.
pub type Span = Arc<[Moved]>;

/// An agent's partition, and a span's first offset.
type Key = (u64, i64);

#[derive(Default)]
pub struct Moves {
    spans: BTreeMap<Key, (Span, Instant)>,
    /// The eviction queue, oldest first, with each span's creation time and size. Some of these
    /// spans have been replaced since.
    order: VecDeque<(Key, Instant, usize)>,
    bytes: usize,
}

impl Moves {
    pub fn is_empty(&mut self) -> bool {
        self.evict();
        self.spans.is_empty()
    }

    fn evict(&mut self) {
        while let Some(&(key, made, bytes)) = self.order.front()
            && (self.bytes > MAX_BYTES || made.elapsed() > KEPT_FOR)
        {
            self.order.pop_front();
            self.bytes -= bytes;
            if self.spans.get(&key).is_some_and(|(_, latest)| *latest == made) {
                self.spans.remove(&key);
            }
        }
    }

    /// The span that a consumer at `offset` has begun and not finished.
    pub fn begun(&self, partition: u64, offset: i64) -> Option<Span> {
        let (_, (span, _)) =
            self.spans.range((partition, i64::MIN)..(partition, offset)).next_back()?;
        span.last().is_some_and(|last| offset <= last.offset).then(|| Arc::clone(span))
    }

    /// Forgets the spans that begin in `offsets`, which are being delivered again. Returns their
    /// first offsets.
    pub fn forget(&mut self, partition: u64, offsets: Range<i64>) -> Vec<i64> {
        let keys = (partition, offsets.start)..(partition, offsets.end.max(offsets.start));
        self.spans.extract_if(keys, |_, _| true).map(|((_, start), _)| start).collect()
    }

    pub fn remember(&mut self, partition: u64, span: Span) {
        let bytes = span.iter().map(|moved| size_of::<Moved>() + moved.content.size()).sum();
        let (key, now) = ((partition, span[0].offset), Instant::now());
        self.spans.insert(key, (span, now));
        self.order.push_back((key, now, bytes));
        self.bytes += bytes;
        self.evict();
    }
}
