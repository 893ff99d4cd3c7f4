//! An index of the board's recent events by name, used to attach the events that a finding cites.

use std::collections::VecDeque;
use std::sync::Arc;

use super::board::MAX_RECENT_EVENTS;
use super::prefetch::{QUEUE_AHEAD, prefetch};
use super::table::key_of;
use crate::model::{Event, Text};

const BUDGET_BYTES: usize = 128 << 10;
const SLOTS: usize = MAX_RECENT_EVENTS.next_power_of_two();

/// A hash table with chaining. Events are numbered from 1, and those in one bucket form a linked
/// list, newest first. Nothing is ever removed: a search stops at the first event that is no longer
/// recent.
pub struct Exhibits {
    latest_in_bucket: Vec<u64>,
    /// A ring buffer indexed by event number. Each item holds the key of the event's name, and the
    /// number of the previous event in the same bucket.
    events: Vec<(u64, u64)>,
    count: u64,
}

impl Exhibits {
    pub fn new() -> Self {
        Self { latest_in_bucket: vec![0; SLOTS], events: vec![(0, 0); SLOTS], count: 0 }
    }

    /// Prefetches the memory that adding an event with this name will need.
    pub fn prefetch(&self, name: u64) {
        prefetch(&self.latest_in_bucket[name as usize % SLOTS]);
        prefetch(&self.events[(self.count as usize + QUEUE_AHEAD) % SLOTS]);
    }

    /// Call this for each event that is added to the board.
    pub fn add(&mut self, name: u64) {
        self.count += 1;
        let before =
            std::mem::replace(&mut self.latest_in_bucket[name as usize % SLOTS], self.count);
        self.events[self.count as usize % SLOTS] = (name, before);
    }

    /// Returns the latest events in `recent` that have one of these names, oldest first. It returns
    /// at most one event per item of `names` in total, and stops once `BUDGET_BYTES` is reached.
    pub fn find(&self, names: &[Text], recent: &VecDeque<Arc<Event>>) -> Vec<Arc<Event>> {
        let gone = self.count - recent.len() as u64;
        let event = |number: u64| self.events[number as usize % SLOTS];
        let with_name = |name: &Text| {
            let key = key_of(&[name]);
            let latest = self.latest_in_bucket[key as usize % SLOTS];
            std::iter::successors(Some(latest), move |number| Some(event(*number).1))
                .take_while(|number| *number > gone)
                .filter(move |number| event(*number).0 == key)
                .take(names.len())
        };
        let mut numbers: Vec<_> = names.iter().flat_map(with_name).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut bytes = 0;
        let fits = |event: &&Arc<Event>| {
            let fits = bytes < BUDGET_BYTES;
            bytes += event.size();
            fits
        };
        let newest_first = numbers.iter().rev().map(|number| &recent[(number - gone - 1) as usize]);
        let mut found: Vec<_> = newest_first.take(names.len()).take_while(fits).cloned().collect();
        found.reverse();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_latest_events_of_each_name_while_they_are_recent() {
        let (mut exhibits, mut recent) = (Exhibits::new(), VecDeque::new());
        for arrival in 0..20_000 {
            let name = if arrival % 1000 == 0 { "often".into() } else { format!("e{arrival}") };
            exhibits.add(key_of(&[&name]));
            recent.push_back(Arc::new(Event { arrival, ..Event::default() }));
            recent.drain(..recent.len().saturating_sub(MAX_RECENT_EVENTS));
        }
        let found = |names: &[&str]| -> Vec<u64> {
            let names: Vec<_> = names.iter().map(Text::new).collect();
            exhibits.find(&names, &recent).iter().map(|event| event.arrival).collect()
        };
        assert_eq!(found(&["e19999", "e14999", "e15001"]), [15_001, 19_999]);
        assert_eq!(found(&["often", "often"]), [18_000, 19_000]);
    }
}
