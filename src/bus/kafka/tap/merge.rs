//! Merges the partitions by time, in bounded memory.
//!
//! Each partition has a lane, and the earliest head of any lane leaves first. Nothing leaves while
//! an awaited lane is empty, because its next record may be earlier still. The ledger decides
//! which lanes are awaited, and stops fetching for those that are full.

use std::collections::{BTreeSet, VecDeque};

use crate::model::{Entry, Timestamp};

/// The memory for buffered records. On average the lanes that are in use share it equally.
pub const BUDGET_BYTES: usize = 32 << 20;

pub struct Held {
    pub offset: i64,
    /// An entry with no time leaves as soon as it is at the head of its lane.
    pub time: Option<Timestamp>,
    pub entry: Entry,
}

impl Held {
    fn size(&self) -> usize {
        size_of::<Self>() + if let Entry::Message(it) = &self.entry { it.size() } else { 0 }
    }
}

#[derive(Default)]
struct Lane {
    held: VecDeque<Held>,
    bytes: usize,
    awaited: bool,
    /// Set when the lane exceeds 1.5 times its share, and cleared at a quarter of its share. The
    /// wide margin keeps pauses rare, since each costs a round trip.
    full: bool,
}

#[derive(Default)]
pub struct Merge {
    lanes: Vec<Lane>,
    /// The sort time and the index of each lane that is not empty.
    heads: BTreeSet<(Option<Timestamp>, usize)>,
    /// The lanes that are awaited and empty.
    starved: BTreeSet<usize>,
    bytes: usize,
}

impl Merge {
    pub fn add_lane(&mut self) -> usize {
        self.lanes.push(Lane::default());
        self.lanes.len() - 1
    }

    pub fn set_awaited(&mut self, index: usize, awaited: bool) {
        if self.lanes[index].awaited != awaited {
            self.change(index, |lane| lane.awaited = awaited);
        }
    }

    pub fn push(&mut self, index: usize, held: Held) {
        let size = held.size();
        self.change(index, |lane| lane.held.push_back(held));
        self.bytes += size;
        // A share shrinks as more lanes come into use, so the total needs a limit of its own.
        let (share, is_over) = (self.share(), self.bytes > 2 * BUDGET_BYTES);
        let lane = &mut self.lanes[index];
        lane.bytes += size;
        lane.full |= lane.bytes > share + share / 2 || is_over;
    }

    /// The next entry in order of time, and its lane.
    pub fn pop(&mut self) -> Option<(usize, Entry)> {
        let &(_, index) = self.heads.first().filter(|_| self.starved.is_empty())?;
        let held = self.change(index, |lane| lane.held.pop_front())?;
        self.bytes -= held.size();
        let share = self.share();
        let lane = &mut self.lanes[index];
        lane.bytes -= held.size();
        lane.full &= lane.bytes > share / 4;
        if lane.held.is_empty() {
            lane.held.shrink_to(4);
        }
        Some((index, held.entry))
    }

    pub fn is_full(&self, index: usize) -> bool {
        self.lanes[index].full
    }

    /// The offset of the lane's oldest entry.
    pub fn head(&self, index: usize) -> Option<i64> {
        self.lanes[index].held.front().map(|held| held.offset)
    }

    pub fn count(&self, index: usize) -> usize {
        self.lanes[index].held.len()
    }

    /// The lanes that all the others are waiting for.
    pub fn starved(&self) -> &BTreeSet<usize> {
        &self.starved
    }

    fn share(&self) -> usize {
        BUDGET_BYTES / (self.heads.len() + self.starved.len()).max(1)
    }

    /// Applies a change to one lane, and updates `heads` and `starved` to match.
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut Lane) -> T) -> T {
        // A lane sorts by the earlier of its first two records. Producers set the timestamps, and
        // one from the far future would otherwise hold back its whole partition.
        let head = |lane: &Lane| lane.held.iter().take(2).map(|held| (held.time, index)).min();
        let lane = &mut self.lanes[index];
        let before = head(lane);
        let result = change(lane);
        let after = head(lane);
        if before != after {
            if let Some(before) = before {
                self.heads.remove(&before);
            }
            self.heads.extend(after);
        }
        if lane.awaited && after.is_none() {
            self.starved.insert(index);
        } else {
            self.starved.remove(&index);
        }
        result
    }
}
