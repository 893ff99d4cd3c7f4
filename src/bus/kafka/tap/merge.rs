//! Merges the partitions by time, in bounded memory.
//!
//! Each partition has a lane, and the earliest head of any lane leaves first. Nothing leaves while
//! an awaited lane is empty, because its next record may be earlier still. The ledger decides
//! which lanes are awaited, and stops fetching for those that are full.

use std::collections::{BTreeSet, VecDeque};

use crate::model::{Entry, Timestamp};

/// The lanes that are in use share this equally, on average over time.
pub const BUDGET_BYTES: usize = 32 << 20;

pub struct Held {
    pub offset: i64,
    /// What has no time leaves as soon as it is at the head of its lane.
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
    /// It went well past its share, and stays full until it is nearly empty. Each pause costs a
    /// round trip, so there should be few.
    full: bool,
}

#[derive(Default)]
pub struct Merge {
    lanes: Vec<Lane>,
    /// The rank and the index of each lane that is not empty.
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

    /// Keeps `heads` and `starved` true across a change to one lane.
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut Lane) -> T) -> T {
        // A producer sets a record's time. Looking at two records keeps a single time from the
        // far future from holding its whole partition back.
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
