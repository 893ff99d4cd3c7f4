//! The tap's position in one partition: how far it has fetched, how far it should have, and what
//! blocks it. A "survey" is one periodic poll of the brokers for topic ids and end offsets.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::survey::{Ends, Obstacle, Origin};
use crate::model::Timestamp;

pub const TOLERATED_LAG: Duration = Duration::from_secs(1);
/// Bounds `unconfirmed` while no survey comes.
const MAX_UNCONFIRMED: usize = 1 << 16;

/// A record's offset and timestamp. Together they distinguish it from the record at the same offset
/// in a recreated topic.
type Mark = (i64, Option<Timestamp>);

#[derive(Default)]
pub struct Cursor {
    /// The next offset to fetch.
    next: i64,
    not_before: Option<Timestamp>,
    /// The highest end offset seen so far. `end_seen` is when it was seen.
    end: i64,
    end_seen: Option<Instant>,
    /// When `end` grew, and to what, during the last `TOLERATED_LAG`.
    growth: VecDeque<(Instant, i64)>,
    /// Records before this offset are overdue: they have existed for longer than `TOLERATED_LAG`.
    due: i64,
    /// The end offsets from the latest survey that got an answer.
    ends: Option<Ends>,
    /// The transaction at `ends.readable` was already open in the survey before.
    transaction_lingers: bool,
    /// Why the latest survey got no answer for this partition.
    unanswered: Option<Obstacle>,
    /// What stopped the fetching. Any progress clears it.
    stopped: Option<Obstacle>,
    /// Offsets that the client skipped. They have yet to be compared with the partition's first
    /// offset, to see whether retention deleted them.
    skipped: Option<Range<i64>>,
    /// When the client jumped back, and to which offset. The next survey shows whether the
    /// partition was truncated or the topic recreated.
    rewound: Option<(Instant, i64)>,
    /// The records fetched since a survey last confirmed the topic's id. librdkafka silently
    /// switches to a recreated topic, so these may belong to the new one.
    unconfirmed: VecDeque<Mark>,
    /// The `unconfirmed` of the cursor that this one has replaced.
    inherited: VecDeque<Mark>,
    /// The old topic's end offset, if the replaced cursor seemed to have reached it.
    old_end: Option<i64>,
}

pub enum Taken {
    Wanted,
    Unwanted,
    /// The record was already delivered as if it were the old topic's. So this many records of the
    /// old topic were never read.
    Displaced(u64),
}

impl Cursor {
    pub fn new(Origin { offset, not_before }: Origin) -> Self {
        Self { next: offset, not_before, end: offset, due: offset, ..Self::default() }
    }

    /// Takes over from `old`, this partition's cursor before the topic was recreated. Records of
    /// the new topic that `old` already fetched will be skipped.
    pub fn succeed(&mut self, old: &mut Self) {
        self.inherited = std::mem::take(&mut old.unconfirmed);
        self.old_end = old.ends.map(|ends| ends.written).filter(|_| old.remaining() == 0);
    }

    pub fn next(&self) -> i64 {
        self.next
    }

    /// The client has reached `offset`. Returns false if that is a step back.
    pub fn reach(&mut self, offset: i64, now: Instant) -> bool {
        if offset < self.next || self.rewound.is_some() {
            self.rewound.get_or_insert((now, offset));
            return false;
        }
        if offset > self.next {
            self.skipped = Some(self.skipped.take().map_or(self.next, |it| it.start)..offset);
        }
        (self.next, self.stopped) = (offset, None);
        true
    }

    /// Takes the record at the offset that was just reached.
    pub fn take(&mut self, time: Option<Timestamp>) -> Taken {
        let mark = (self.next, time);
        self.next += 1;
        if self.unconfirmed.len() == MAX_UNCONFIRMED {
            self.unconfirmed.pop_front();
        }
        self.unconfirmed.push_back(mark);
        if time.is_some() && time < self.not_before {
            return Taken::Unwanted;
        }
        self.not_before = None;
        while self.inherited.pop_front_if(|(offset, _)| *offset < mark.0).is_some() {}
        if self.inherited.front() != Some(&mark) {
            return Taken::Wanted;
        }
        match self.old_end.take() {
            Some(end) if mark.0 < end => Taken::Displaced((end - mark.0) as u64),
            _ => Taken::Unwanted,
        }
    }

    pub fn has_skipped(&self) -> bool {
        self.skipped.is_some()
    }

    /// How many of the skipped offsets are before the partition's `first` offset, and so were
    /// deleted. Transactions and compaction skip offsets too, so a skip alone is not a loss.
    pub fn count_deleted(&mut self, first: i64) -> Option<u64> {
        let skipped = self.skipped.take()?;
        u64::try_from(first.min(skipped.end) - skipped.start).ok().filter(|count| *count > 0)
    }

    pub fn stop(&mut self, obstacle: Obstacle) {
        self.stopped = Some(obstacle);
    }

    pub fn stopped(&self) -> Option<&Obstacle> {
        self.stopped.as_ref()
    }

    pub fn is_rewound(&self) -> bool {
        self.rewound.is_some()
    }

    /// Call this when a survey, started at `asked`, finds the topic's id unchanged. The partition
    /// was truncated if the client jumped back before `asked`, or if unread records are gone from
    /// its end. In that case this resets the cursor and returns true.
    pub fn accept_truncation(&mut self, ends: Option<Ends>, asked: Instant) -> bool {
        let has_shrunk = ends.is_some_and(|ends| (self.next..self.end).contains(&ends.written))
            && self.end_seen.is_some_and(|at| at + TOLERATED_LAG <= asked);
        let offset = match self.rewound {
            Some((at, offset)) if at <= asked => offset,
            None if has_shrunk => self.next,
            _ => return false,
        };
        *self = Self::new(Origin { offset, not_before: self.not_before });
        true
    }

    /// Records that the partition's end offset was `end` at time `at`.
    pub fn see_end(&mut self, end: i64, at: Instant) {
        if end > self.end && self.rewound.is_none() {
            (self.end, self.end_seen) = (end, Some(at));
            self.growth.push_back((at, end));
        }
    }

    pub fn handle_time(&mut self, now: Instant) {
        while let Some((_, end)) = self.growth.pop_front_if(|(at, _)| *at + TOLERATED_LAG <= now) {
            self.due = self.due.max(end);
        }
    }

    /// `was_blind` means that the tap could not watch the partition for a while before this survey.
    pub fn handle_survey(
        &mut self,
        ends: &Result<Ends, Obstacle>,
        asked: Instant,
        was_blind: bool,
    ) {
        let was_unanswered = std::mem::replace(&mut self.unanswered, ends.clone().err()).is_some();
        let Ok(ends) = *ends else { return };
        let before = self.ends.replace(ends);
        self.transaction_lingers = before.is_some_and(|before| ends.readable < before.written);
        self.see_end(ends.written, asked);
        if was_blind || was_unanswered || before.is_none() {
            // The tap did not see these records arrive, so treat them as overdue.
            self.due = self.due.max(self.end);
        }
        while self.unconfirmed.pop_front_if(|(offset, _)| *offset < ends.written).is_some() {}
    }

    /// Whether the record at `offset` should have been delivered by now.
    pub fn is_due(&self, offset: i64) -> bool {
        offset < self.due
    }

    /// Why the partition may hold overdue records that cannot be fetched.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        if self.unanswered.is_some() || !self.is_due(self.next) {
            return self.unanswered.as_ref();
        }
        let is_held =
            self.transaction_lingers && self.ends.is_some_and(|it| it.readable == self.next);
        self.stopped.as_ref().or(is_held.then_some(&Obstacle::OpenTransaction))
    }

    /// Whether overdue records are on their way, so that the other partitions should wait.
    pub fn is_awaited(&self) -> bool {
        self.is_due(self.next)
            && self.ends.is_some_and(|ends| self.next < ends.readable)
            && self.obstacle().is_none()
    }

    /// How many offsets are known to exist and have not been fetched.
    pub fn remaining(&self) -> u64 {
        (self.end - self.next).max(0) as u64
    }

    /// Whether the tap is waiting at the partition's end, with no obstacle and no unexplained skip.
    pub fn is_at_end(&self) -> bool {
        self.remaining() == 0
            && self.ends.is_some()
            && (&self.unanswered, &self.stopped, &self.skipped) == (&None, &None, &None)
    }
}
