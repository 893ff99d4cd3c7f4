//! The conversations in which one of a detector's timeouts is running, by when each is due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Conversations;
use crate::model::Timestamp;
use crate::observe::detect::Record;
use crate::observe::prefetch::prefetch;

/// A record's side of its place on an agenda.
#[derive(Default)]
pub struct Listing {
    /// Nothing in the record runs out before this.
    due: Option<Timestamp>,
    /// Timeouts that run out together are judged in this order.
    pub order: u64,
}

pub struct Agenda {
    /// An entry whose record no longer lists that time is stale, and is dropped when it is due.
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

    /// Takes off the conversations that are due by `now`, or else all of them.
    pub fn take_due(&mut self, now: Option<Timestamp>, records: &mut Conversations) -> Vec<u64> {
        let mut due_entries = Vec::new();
        while let Some(&Reverse((due, key))) = self.entries.peek()
            && now.is_none_or(|now| due <= now)
        {
            self.entries.pop();
            due_entries.push((due, key));
        }
        // In a pass of its own, so that the waits for memory overlap.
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

    /// While no timeouts run, as in a backlog, nothing else would drop the stale entries.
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
