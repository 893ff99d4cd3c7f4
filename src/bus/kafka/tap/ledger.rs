//! The tap's state machine. It decides what to fetch and what to deliver next, and tracks what was
//! missed or is blocked.
//!
//! It has no client and reads no clock. Surveys, records and the time come in as arguments, and
//! entries and orders for the client go out.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cursor::{Cursor, TOLERATED_LAG, Taken};
use super::merge::{Held, Merge};
use super::survey::{Ends, Obstacle, PartitionState, Survey, TopicState};
use crate::bus::Health;
use crate::model::{Entry, Gap, Text, Timestamp, Unread};

/// After waiting this long for a partition, the merge continues and reports the topic as unread.
pub const MERGE_PATIENCE: Duration = Duration::from_secs(10);
/// A tap that has not emptied the client's queue for this long may have missed new records.
const ATTENTION_SPAN: Duration = Duration::from_millis(500);
/// The sort time of a gap that no record follows. The gap is delivered after the whole backlog, so
/// that it cancels the timeouts of all of it.
const AFTER_ALL: Option<Timestamp> = Some(Timestamp::from_micros(i64::MAX));
const DELETED_UNREAD: &str = "the topic was deleted before it had been read to its end";

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Fetch { topic: Text, partition: i32, offset: i64 },
    Pause { topic: Text, partition: i32 },
}

/// Its index in `Ledger::partitions` is also its lane in the merge.
struct Partition {
    topic: Text,
    number: i32,
    cursor: Cursor,
    fetching: bool,
    deleted: bool,
}

#[derive(Default)]
struct Topic {
    id: u128,
    lanes: BTreeMap<i32, usize>,
    /// The first partition whose start offset is not known yet, and why.
    unopened: Option<(i32, Obstacle)>,
    deleted: bool,
}

pub struct Ledger {
    topics: HashMap<Text, Topic>,
    partitions: Vec<Partition>,
    merge: Merge,
    orders: VecDeque<Order>,
    /// When the latest survey was asked for, and when it expires.
    surveyed: Instant,
    expires: Instant,
    /// When the tap last ran, and when it last found the client's queue empty.
    ran: Instant,
    idled: Instant,
    /// The last time that the tap was disconnected, or resumed after not being polled.
    blind_at: Option<Instant>,
    /// The last time that the tap was blind in that way, or too busy to fetch new records at once.
    distracted_at: Option<Instant>,
    waiting_since: Option<Instant>,
    /// The merge has had to pause a partition, and overdue records remain.
    is_backlogged: bool,
}

impl Ledger {
    pub fn new(first: Survey, now: Instant) -> Self {
        let mut ledger = Self {
            topics: HashMap::default(),
            partitions: Vec::new(),
            merge: Merge::default(),
            orders: VecDeque::new(),
            surveyed: first.asked,
            expires: first.expires,
            ran: now,
            idled: now,
            blind_at: None,
            distracted_at: None,
            waiting_since: None,
            is_backlogged: false,
        };
        ledger.handle_survey(first, now);
        ledger
    }

    pub fn lane(&self, topic: &str, partition: i32) -> Option<usize> {
        self.topics.get(topic).filter(|topic| !topic.deleted)?.lanes.get(&partition).copied()
    }

    /// Call this whenever the tap runs, before anything else.
    pub fn handle_time(&mut self, now: Instant) {
        if now > self.ran + TOLERATED_LAG || now > self.expires {
            self.handle_blindness(now);
        }
        if now > self.idled + ATTENTION_SPAN {
            self.distracted_at = Some(now);
        }
        self.ran = now;
    }

    /// Records that the tap lost track of the partitions. It counts as behind until the next
    /// survey.
    pub fn handle_blindness(&mut self, now: Instant) {
        (self.blind_at, self.distracted_at, self.waiting_since) = (Some(now), Some(now), None);
    }

    /// Call this when the client's queue is empty.
    pub fn handle_idleness(&mut self, now: Instant) {
        self.handle_time(now);
        self.idled = now;
        if self.merge.starved().is_empty() {
            self.waiting_since = None;
        } else if now >= *self.waiting_since.get_or_insert(now) + MERGE_PATIENCE {
            for lane in self.merge.starved().clone() {
                self.partitions[lane].cursor.stop(Obstacle::NothingComes);
                self.steer(lane);
            }
        }
    }

    /// The client fetched a record at `offset`, or reached the partition's end there if `record` is
    /// `None`. `first` gives the partition's first offset, if the client knows it.
    pub fn handle_fetched(
        &mut self,
        lane: usize,
        offset: i64,
        record: Option<(Option<Timestamp>, Entry)>,
        first: impl FnOnce() -> Option<i64>,
    ) {
        let cursor = &mut self.partitions[lane].cursor;
        if cursor.reach(offset, self.ran) {
            if self.merge.starved().contains(&lane) {
                self.waiting_since = None;
            }
            if let Some(first) = cursor.has_skipped().then(first).flatten() {
                self.check_skip(lane, first, record.as_ref().map_or(AFTER_ALL, |(time, _)| *time));
            }
            if let Some((time, entry)) = record {
                match self.partitions[lane].cursor.take(time) {
                    Taken::Wanted => self.merge.push(lane, Held { offset, time, entry }),
                    Taken::Unwanted => {}
                    Taken::Displaced(missed) => {
                        self.add_gap(lane, time, DELETED_UNREAD.to_owned(), Some(missed));
                    }
                }
            }
        }
        self.steer(lane);
    }

    /// The client cannot fetch from this partition. Only one gap is reported for each topic and
    /// cause.
    pub fn handle_refusal(&mut self, lane: usize, obstacle: &Obstacle) {
        let Partition { topic, number, .. } = &self.partitions[lane];
        let reason = obstacle.describe(*number);
        let mut siblings = self.topics[topic].lanes.values().map(|lane| &self.partitions[*lane]);
        if siblings.all(|sibling| sibling.cursor.stopped() != Some(obstacle)) {
            self.add_gap(lane, None, reason, None);
        }
        self.partitions[lane].cursor.stop(obstacle.clone());
        self.steer(lane);
    }

    /// `watermarks` gives a partition's first offset and its end as of the client's last fetch.
    pub fn handle_watermarks(
        &mut self,
        watermarks: impl Fn(&str, i32) -> (Option<i64>, Option<i64>),
    ) {
        self.is_backlogged = self.partitions.iter().enumerate().any(|(lane, it)| {
            !it.deleted
                && it.cursor.is_awaited()
                && (self.is_backlogged || self.merge.is_full(lane))
        });
        for lane in 0..self.partitions.len() {
            let Partition { topic, number, cursor, deleted: false, .. } =
                &mut self.partitions[lane]
            else {
                continue;
            };
            let (first, end) = watermarks(topic, *number);
            cursor.see_end(end.unwrap_or_default(), self.ran);
            cursor.handle_time(self.ran);
            if let Some(first) = first {
                self.check_skip(lane, first, None);
            }
            self.steer(lane);
        }
    }

    pub fn is_backlogged(&self) -> bool {
        self.is_backlogged
    }

    pub fn shows_deletion(&self, survey: &Survey) -> bool {
        self.deleted_in(survey).next().is_some()
    }

    fn deleted_in(&self, survey: &Survey) -> impl Iterator<Item = &Text> {
        let topics = self.topics.iter().filter(|(name, topic)| {
            !topic.deleted && survey.topics.get(*name).is_none_or(|state| state.id != topic.id)
        });
        topics.map(|(name, _)| name)
    }

    /// Whether the survey shows a topic that was deleted and recreated. The client has cached the
    /// old topic's leaders and offsets, so it must be replaced.
    pub fn needs_new_client(&self, survey: &Survey) -> bool {
        survey.topics.iter().any(|(name, state)| {
            self.topics.get(name).is_some_and(|topic| topic.deleted || topic.id != state.id)
        })
    }

    /// Call this when the client has been replaced. It orders every fetch again.
    pub fn forget_client(&mut self) {
        self.orders.clear();
        for lane in 0..self.partitions.len() {
            self.partitions[lane].fetching = false;
            self.steer(lane);
        }
    }

    /// Whether the latest order is to pause a partition.
    pub fn wants_pause(&self) -> bool {
        matches!(self.orders.back(), Some(Order::Pause { .. }))
    }

    pub fn handle_survey(&mut self, survey: Survey, now: Instant) {
        for name in self.deleted_in(&survey).cloned().collect::<Vec<_>>() {
            self.close(&name);
        }
        let was_blind = self.is_blind();
        (self.surveyed, self.expires) = (survey.asked, survey.expires);
        for (name, state) in survey.topics {
            for (lane, ends) in self.open(&name, state) {
                let partition = &mut self.partitions[lane];
                let was_truncated =
                    partition.cursor.accept_truncation(ends.as_ref().ok().copied(), survey.asked);
                partition.cursor.handle_survey(&ends, survey.asked, was_blind);
                partition.cursor.handle_time(now);
                if was_truncated {
                    let number = partition.number;
                    let reason =
                        format!("partition {number} went backwards: it was truncated or made anew");
                    self.add_gap(lane, None, reason, None);
                }
                self.steer(lane);
            }
        }
    }

    /// Gives a lane to each partition whose start offset is known. Returns the topic's lanes with
    /// their end offsets.
    fn open(&mut self, name: &Text, state: TopicState) -> Vec<(usize, Result<Ends, Obstacle>)> {
        let topic = self.topics.entry(name.clone()).or_default();
        // A broker with stale metadata may briefly report a topic as missing. If it comes back with
        // the same id, reading resumes where it stopped. On a broker without topic ids, every id is
        // zero.
        let is_same = topic.id == state.id && (state.id != 0 || !topic.deleted);
        let old_lanes = if is_same { BTreeMap::new() } else { std::mem::take(&mut topic.lanes) };
        (topic.id, topic.deleted, topic.unopened) = (state.id, false, None);
        let mut opened = Vec::new();
        for (number, PartitionState { ends, origin }) in state.partitions {
            if let Some(origin) = origin.filter(|_| !topic.lanes.contains_key(&number)) {
                let mut cursor = Cursor::new(origin);
                if let Some(old) = old_lanes.get(&number) {
                    cursor.succeed(&mut self.partitions[*old].cursor);
                }
                let (name, fetching, deleted) = (name.clone(), false, false);
                self.partitions.push(Partition { topic: name, number, cursor, fetching, deleted });
                topic.lanes.insert(number, self.merge.add_lane());
            }
            if let Some(&lane) = topic.lanes.get(&number) {
                self.partitions[lane].deleted = false;
                opened.push((lane, ends));
            } else {
                topic
                    .unopened
                    .get_or_insert((number, ends.err().unwrap_or(Obstacle::LeaderSilent)));
            }
        }
        opened
    }

    /// A topic has been deleted since the last survey. That is a gap, unless the tap was waiting
    /// at the end of each of its partitions for all of that time.
    fn close(&mut self, name: &Text) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        topic.deleted = true;
        let mut was_read = topic.unopened.is_none() && self.distracted_at < Some(self.surveyed);
        let (lanes, mut remaining): (Vec<_>, _) = (topic.lanes.values().copied().collect(), 0);
        for lane in lanes {
            let partition = &mut self.partitions[lane];
            was_read &= partition.cursor.is_at_end() && !self.merge.is_full(lane);
            remaining += partition.cursor.remaining();
            partition.deleted = true;
            self.steer(lane);
        }
        if !was_read {
            let reason = if remaining > 0 {
                DELETED_UNREAD
            } else {
                "the topic was deleted while the tap could not follow it"
            };
            // The gap gets its own lane, because the topic may never have had one.
            let (topic, cursor) = (name.clone(), Cursor::default());
            self.partitions.push(Partition {
                topic,
                number: 0,
                cursor,
                fetching: false,
                deleted: true,
            });
            let lane = self.merge.add_lane();
            self.add_gap(lane, AFTER_ALL, reason.to_owned(), Some(remaining).filter(|it| *it > 0));
        }
    }

    fn check_skip(&mut self, lane: usize, first: i64, time: Option<Timestamp>) {
        let Partition { number, cursor, .. } = &mut self.partitions[lane];
        if let Some(missed) = cursor.count_deleted(first) {
            let reason =
                format!("partition {number} lost messages to retention before they were read");
            self.add_gap(lane, time, reason, Some(missed));
        }
    }

    fn add_gap(
        &mut self,
        lane: usize,
        time: Option<Timestamp>,
        reason: String,
        missed: Option<u64>,
    ) {
        let gap = Gap { topic: self.partitions[lane].topic.clone(), reason, missed };
        // With this offset it is always overdue, so the tap is behind until it has been delivered.
        self.merge.push(lane, Held { offset: -1, time, entry: Entry::Gap(gap) });
    }

    /// Updates whether the merge waits for a partition, and orders the client to fetch or pause it.
    fn steer(&mut self, lane: usize) {
        let Partition { topic, number, cursor, fetching, deleted } = &mut self.partitions[lane];
        self.merge.set_awaited(lane, !*deleted && cursor.is_awaited());
        let wanted = !*deleted && !cursor.is_rewound() && !self.merge.is_full(lane);
        if std::mem::replace(fetching, wanted) != wanted {
            let (topic, partition) = (topic.clone(), *number);
            self.orders.push_back(if wanted {
                Order::Fetch { topic, partition, offset: cursor.next() }
            } else {
                Order::Pause { topic, partition }
            });
        }
    }

    /// Carry these out before taking anything more from the client.
    pub fn take_orders(&mut self) -> VecDeque<Order> {
        std::mem::take(&mut self.orders)
    }

    pub fn poll_entry(&mut self) -> Option<Entry> {
        let (lane, entry) = self.merge.pop()?;
        self.waiting_since = None;
        self.steer(lane);
        Some(entry)
    }

    fn is_blind(&self) -> bool {
        self.blind_at >= Some(self.surveyed)
    }

    /// The ledger knows nothing of the connection, so the caller sets `connected` and `problem`.
    pub fn health(&self) -> Health {
        let mut health = Health { behind: self.is_blind(), ..Health::default() };
        for (lane, Partition { cursor, deleted, .. }) in self.partitions.iter().enumerate() {
            let is_coming = !deleted && cursor.obstacle().is_none();
            let oldest = self.merge.head(lane).or(is_coming.then(|| cursor.next()));
            health.behind |= oldest.is_some_and(|offset| cursor.is_due(offset));
            health.lag +=
                self.merge.count(lane) as u64 + if *deleted { 0 } else { cursor.remaining() };
        }
        for (name, topic) in self.topics.iter().filter(|(_, topic)| !topic.deleted) {
            health.topics += 1;
            let unopened = topic.unopened.iter().map(|(number, obstacle)| (*number, obstacle));
            let held_up = topic.lanes.iter().filter_map(|(number, lane)| {
                Some((*number, self.partitions[*lane].cursor.obstacle()?))
            });
            if let Some((number, obstacle)) = unopened.chain(held_up).next() {
                health
                    .unread
                    .push(Unread { topic: name.clone(), reason: obstacle.describe(number) });
            }
        }
        health.unread.sort_by(|a, b| a.topic.cmp(&b.topic));
        health
    }
}
