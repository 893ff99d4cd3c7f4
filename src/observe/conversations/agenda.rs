//! A priority queue of the conversations in which a detector has a timeout running, by due time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Conversations;
use crate::model::Timestamp;
use crate::observe::detect::Record;
use crate::observe::prefetch::prefetch;

/// The agenda's bookkeeping inside a conversation's record.
#[derive(Default)]
pub struct Listing {
    /// When the record is scheduled. None of its timeouts expires before this.
    due: Option<Timestamp>,
    /// Timeouts that expire on the same tick are judged in this order.
    pub order: u64,
}

pub struct Agenda {
    /// Due times and conversation keys. An entry is stale if its time differs from the record's
    /// `Listing`, and is then dropped when it comes due.
    entries: BinaryHeap<Reverse<(Timestamp, u64)>>,
    listing_of: fn(&mut Record) -> Option<&mut Listing>,
}

impl Agenda {
    pub fn new(listing_of: fn(&mut Record) -> Option<&mut Listing>) -> Self {
        Self { entries: BinaryHeap::new(), listing_of }
    }

    pub fn add(&mut self, key: u64, listing: &mut Listing, due: Timestamp) {
        if listing.due.is_none_or(|listed| due < listed) {
            listing.due = Some(due);
            self.entries.push(Reverse((due, key)));
        }
    }

    fn listing<'r>(&self, key: u64, records: &'r mut Conversations) -> Option<&'r mut Listing> {
        (self.listing_of)(&mut records.slots.get_mut(&key)?.record)
    }

    /// Removes and returns the conversations that are due by `now`, or all of them if it is `None`.
    pub fn take_due(&mut self, now: Option<Timestamp>, records: &mut Conversations) -> Vec<u64> {
        let mut due_entries = Vec::new();
        while let Some(&Reverse((due, key))) = self.entries.peek()
            && now.is_none_or(|now| due <= now)
        {
            self.entries.pop();
            due_entries.push((due, key));
        }
        // Prefetch in a separate pass, so that the cache misses overlap.
        for (_, key) in &due_entries {
            self.listing(*key, records).inspect(|listing| prefetch(&**listing));
        }
        let mut taken = Vec::new();
        for (due, key) in due_entries {
            if let Some(listing) = self.listing(key, records)
                && listing.due.take_if(|listed| *listed == due).is_some()
            {
                taken.push((listing.order, key));
            }
        }
        taken.sort_unstable();
        taken.into_iter().map(|(_, key)| key).collect()
    }

    /// Drops the stale entries if there are many. While no timeouts run, as during a backlog,
    /// nothing else would drop them.
    pub fn tidy(&mut self, records: &mut Conversations) {
        if self.entries.len() > 4 * records.slots.len() + 1000 {
            let mut entries = std::mem::take(&mut self.entries).into_vec();
            entries.retain(|Reverse((due, key))| {
                self.listing(*key, records).is_some_and(|listing| listing.due == Some(*due))
            });
            entries.sort_unstable();
            entries.dedup();
            self.entries = entries.into();
        }
    }
}
