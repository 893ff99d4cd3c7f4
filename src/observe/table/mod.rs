//! A map with a byte budget. It evicts entries that have not been used lately, and counts them.
//!
//! It uses second-chance eviction: entries are in one queue, and an entry that reaches the front
//! goes to the back again if it was used. Inserting and evicting therefore access memory
//! sequentially. An LRU linked list would miss the CPU cache at every step, and the observer takes
//! about ten such steps for each event.

mod index;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use index::Index;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::prefetch::{QUEUE_AHEAD, prefetch};
use crate::model::Text;

/// The index's memory for each entry, allowing for the index being half empty at times.
const INDEX_BYTES: usize = 16;
/// A table remembers one evicted key for every this many bytes of its budget. Each such key uses
/// about a third of that.
const BUDGET_PER_EVICTED_KEY: usize = 36;
const MIN_SLOTS: usize = 64;
/// Eviction frees 1/1024 of the budget at once, so that its cache misses overlap.
const SLACK: usize = 1024;
/// During eviction, the index is prefetched for the entry this far ahead in the queue.
const EVICTING_AHEAD: usize = 8;

/// Hashes a list of names to a key, which is the same in every run.
#[expect(clippy::inline_always, reason = "only then is the number of parts known")]
#[inline(always)]
pub fn key_of(parts: &[&str]) -> u64 {
    match parts {
        // This gives the same result as the general case, but is faster with a constant seed.
        [only] => xxh3_64(only.as_bytes()),
        _ => parts.iter().fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed)),
    }
}

/// Combines several keys into one. With a plain `^`, equal keys would cancel out, as when an agent
/// and its topic have the same name.
#[inline]
pub fn joined<const N: usize>(keys: [u64; N]) -> u64 {
    keys.into_iter().fold(1, |all: u64, key| {
        let product = (all ^ key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    })
}

/// The bytes that `text` uses on the heap.
pub fn heap_of(text: &Text) -> usize {
    if text.is_heap_allocated() { text.capacity() } else { 0 }
}

#[derive(Clone, Copy, PartialEq)]
enum Recency {
    New,
    Used,
    SecondTurn,
}

struct Slot<V> {
    key: u64,
    used: Recency,
    /// `None` once the entry has been removed.
    value: Option<V>,
}

pub struct Table<V> {
    queue: VecDeque<Slot<V>>,
    /// The number of the slot at the front. Slots are numbered as they join the queue.
    front: u32,
    /// Finds a key's slot. The low 32 bits of each index entry are the slot's number.
    index: Index,
    hasher: RandomState,
    heap_of: fn(&V) -> usize,
    bytes: usize,
    budget: usize,
    evicted: u64,
    /// The hashes of the evicted keys. `None` if they are not tracked, or if there were too many.
    evicted_keys: Option<Index>,
    missed: u64,
}

impl<V> Table<V> {
    const ENTRY_BYTES: usize = size_of::<Slot<V>>() + INDEX_BYTES;

    /// `heap_of` returns the bytes that a value uses on the heap.
    pub fn new(budget: usize, heap_of: fn(&V) -> usize) -> Self {
        let (queue, index, hasher) = Default::default();
        let (evicted, evicted_keys, missed) = (0, None, 0);
        Self {
            queue,
            front: 0,
            index,
            hasher,
            heap_of,
            bytes: 0,
            budget,
            evicted,
            evicted_keys,
            missed,
        }
    }

    /// Makes the table remember evicted keys, so that it can tell them from new ones. It remembers
    /// several times as many keys as it has room for entries.
    #[must_use]
    pub fn keeping_evicted_keys(self) -> Self {
        Self { evicted_keys: Some(Index::default()), ..self }
    }

    /// Records that `key` was needed but not found. It counts as a miss if the key may have been
    /// evicted.
    pub fn note_absence(&mut self, key: u64) {
        let hash = self.hash(key);
        let may_be_evicted =
            self.evicted > 0 && self.evicted_keys.as_mut().is_none_or(|keys| keys.remove(hash));
        self.missed += u64::from(may_be_evicted);
    }

    /// How often a key was needed that may have been evicted.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// Rehashes a key with a random seed. Keys are the same in every run, so without this a sender
    /// could choose ones that collide in the index. Bit 32 is set because an index entry must not
    /// be zero.
    fn hash(&self, key: u64) -> u64 {
        self.hasher.hash_one(key) | 1 << 32
    }

    fn index_entry(&self, key: u64, place: usize) -> u64 {
        self.hash(key) >> 32 << 32 | u64::from(self.front.wrapping_add(place as u32))
    }

    fn place_in(&self, entry: u64) -> usize {
        (entry as u32).wrapping_sub(self.front) as usize
    }

    #[inline]
    fn place_of(&self, key: u64) -> Option<usize> {
        let is_it = |entry| self.queue[self.place_in(entry)].key == key;
        self.index.find(self.hash(key), is_it).map(|(_, entry)| self.place_in(entry))
    }

    /// Prefetches the part of the index that a look-up of `key` will read.
    pub fn prefetch(&self, key: u64) {
        let hash = self.hash(key);
        self.index.prefetch(hash);
        self.evicted_keys.as_ref().inspect(|keys| keys.prefetch(hash));
    }

    /// Prefetches the entry itself. Call it a little after [`Self::prefetch`].
    pub fn prefetch_entry(&self, key: u64) {
        let found = self.index.find(self.hash(key), |_| true);
        found.inspect(|(_, entry)| prefetch(&self.queue[self.place_in(*entry)]));
    }

    pub fn get(&self, key: u64) -> Option<&V> {
        self.queue[self.place_of(key)?].value.as_ref()
    }

    /// Stores `value` as the newest entry, and returns the one that it replaces.
    pub fn insert(&mut self, key: u64, value: V) -> Option<V> {
        let replaced = self.remove(key);
        self.push(key, Recency::New, value);
        self.trim(key);
        replaced
    }

    /// Calls `change` on the entry for `key`, first calling `create` if there is none.
    pub fn update<R>(
        &mut self,
        key: u64,
        create: impl FnOnce() -> V,
        change: impl FnOnce(&mut V) -> R,
    ) -> R {
        let result = if let Some(place) = self.place_of(key)
            && let Slot { used, value: Some(value), .. } = &mut self.queue[place]
        {
            *used = Recency::Used;
            let (before, result) = ((self.heap_of)(value), change(value));
            self.bytes = self.bytes + (self.heap_of)(value) - before;
            result
        } else {
            self.note_absence(key);
            let mut value = create();
            let result = change(&mut value);
            self.push(key, Recency::New, value);
            result
        };
        self.trim(key);
        result
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let value = self.take(self.place_of(key)?);
        self.close_holes();
        value
    }

    /// Keeps only the entries for which `keep` returns true. It visits the oldest first, and may
    /// change them.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        (0..self.queue.len()).for_each(|place| self.retain_at(place, &mut keep));
        self.close_holes();
    }

    pub fn clear(&mut self) {
        (self.queue, self.index, self.bytes) = Default::default();
    }

    /// The oldest entry. No entry that was added or used after it has been evicted.
    pub fn oldest(&self) -> Option<&V> {
        let slots = self.queue.iter().filter(|slot| slot.used != Recency::SecondTurn);
        slots.chain(self.queue.back()).find_map(|slot| slot.value.as_ref())
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    fn retain_at(&mut self, place: usize, keep: impl FnOnce(&mut V) -> bool) {
        let Some(value) = &mut self.queue[place].value else { return };
        let (before, kept) = ((self.heap_of)(value), keep(value));
        self.bytes = self.bytes + (self.heap_of)(value) - before;
        if !kept {
            self.take(place);
        }
    }

    fn push(&mut self, key: u64, used: Recency, value: V) {
        if self.queue.len() == self.queue.capacity() {
            self.grow();
        }
        self.bytes += Self::ENTRY_BYTES + (self.heap_of)(&value);
        self.index.insert(self.index_entry(key, self.queue.len()));
        self.queue.push_back(Slot { key, used, value: Some(value) });
    }

    /// Grows the queue. A ring buffer ends up touching all of its capacity, so doubling would go
    /// far over the budget. Many small steps would fragment memory, so a table that has used 1/16
    /// of its budget reserves its full size at once.
    fn grow(&mut self) {
        let (length, times_over) = (self.queue.len(), self.budget as f64 / self.bytes as f64);
        let when_full = if times_over < 16.0 { (length as f64 * times_over) as usize } else { 0 };
        let wanted = (when_full + when_full / 64).saturating_sub(length);
        self.queue.reserve_exact(wanted.max(length / 8).max(MIN_SLOTS));
    }

    /// Removes the value at `place`, leaving an empty slot in the queue.
    fn take(&mut self, place: usize) -> Option<V> {
        let value = self.queue[place].value.take()?;
        self.index.remove(self.index_entry(self.queue[place].key, place));
        self.bytes -= Self::ENTRY_BYTES + (self.heap_of)(&value);
        Some(value)
    }

    fn close_holes(&mut self) {
        while self.queue.front().is_some_and(|slot| slot.value.is_none()) {
            self.queue.pop_front();
            self.front = self.front.wrapping_add(1);
        }
        if self.queue.len() > MIN_SLOTS + self.len() * 3 / 2 {
            self.queue.retain(|slot| slot.value.is_some());
            self.index = Index::with_room(self.queue.len() * 3 / 2);
            for (place, slot) in self.queue.iter().enumerate() {
                self.index.insert(self.index_entry(slot.key, place));
            }
        }
    }

    /// Evicts entries if the table is over budget, but never the one with the key `in_hand`.
    #[inline]
    fn trim(&mut self, in_hand: u64) {
        if self.bytes > self.budget {
            self.evict(in_hand);
        }
    }

    fn evict(&mut self, in_hand: u64) {
        while self.bytes > self.budget - self.budget / SLACK && self.len() > 1 {
            self.queue.get(QUEUE_AHEAD).inspect(|slot| prefetch(*slot));
            self.queue.get(EVICTING_AHEAD).inspect(|slot| self.prefetch(slot.key));
            let Slot { key, used, .. } = self.queue[0];
            let value = self.take(0);
            self.close_holes();
            match value.filter(|_| used == Recency::Used || key == in_hand) {
                Some(value) => self.push(key, Recency::SecondTurn, value),
                None => self.count_eviction(key),
            }
        }
    }

    fn count_eviction(&mut self, key: u64) {
        self.evicted += 1;
        let (hash, most) = (self.hash(key), self.budget / BUDGET_PER_EVICTED_KEY);
        self.evicted_keys.take_if(|keys| keys.len() >= most);
        if let Some(keys) = &mut self.evicted_keys {
            if self.evicted == 1 {
                *keys = Index::with_room(most);
            }
            keys.insert(hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn joined_keys_differ_even_where_their_parts_repeat_or_trade_places() {
        let names = [0, key_of(&["a"]), key_of(&["b"])];
        let triple = |n: usize| joined([names[n % 3], names[n / 3 % 3], names[n / 9]]);
        assert_eq!((0..27).map(triple).collect::<foldhash::HashSet<_>>().len(), 27);
    }

    #[test]
    fn growth_evicts_an_entry_that_has_gone_unused() {
        let mut table: Table<String> = Table::new(900, String::len);
        table.insert(1, "a".repeat(200));
        table.insert(2, "b".repeat(200));
        table.update(1, String::new, |_| ());
        table.update(3, String::new, |text| text.push_str(&"c".repeat(400)));
        assert_eq!((table.get(2), table.evicted()), (None, 1));
        assert_eq!(table.oldest(), table.get(3));
        assert!(table.remove(1).is_some() && table.remove(3).is_some());
        assert_eq!(table.bytes, 0);
    }

    #[test]
    fn an_eviction_is_missed_only_if_its_key_may_have_come_back() {
        let mut table = Table::new(100 * Table::<u64>::ENTRY_BYTES, |_| 0).keeping_evicted_keys();
        let mut missed_after = |keys: std::ops::Range<u64>| {
            keys.for_each(|key| table.update(key, || key, |_| ()));
            table.missed()
        };
        assert_eq!(missed_after(0..150), 0);
        assert_eq!(missed_after(0..2), 2);
        // With too many evicted keys to keep, any new key may be one of them.
        assert!(missed_after(1000..2000) > 500);
    }

    #[test]
    fn a_new_entry_gets_in_when_all_the_others_are_in_use() {
        let mut table = Table::new(3 * Table::<u64>::ENTRY_BYTES, |_| 0);
        for key in [1, 1, 2, 2, 3, 3, 4] {
            table.update(key, || key, |_| ());
        }
        assert_eq!((table.get(1), table.get(4), table.oldest()), (None, Some(&4), Some(&4)));
    }

    #[test]
    fn it_is_a_map_that_forgets_only_what_it_counts_and_nothing_after_its_oldest() {
        for budget in [usize::MAX, 100 * Table::<u64>::ENTRY_BYTES] {
            let (mut table, mut model) = (Table::new(budget, |_| 0), HashMap::new());
            // Close to where the numbers wrap round.
            table.front = u32::MAX - 50;
            let mut chance = fastrand::Rng::with_seed(1);
            for time in 0..5000_u64 {
                let (key, evicted) = (chance.u64(..400), table.evicted());
                match chance.u8(..100) {
                    0..30 => assert_eq!(table.insert(key, time), model.insert(key, time)),
                    30..70 => table.update(
                        key,
                        || 0,
                        |it| *it = *model.entry(key).insert_entry(time).get(),
                    ),
                    70..99 => assert_eq!(table.remove(key), model.remove(&key)),
                    _ => {
                        table.retain(|it| *it % 2 == 0);
                        model.retain(|_, it| *it % 2 == 0);
                    }
                }
                let forgotten = model.extract_if(|key, _| table.get(*key).is_none());
                let forgotten: Vec<_> = forgotten.map(|(_, time)| time).collect();
                assert_eq!(forgotten.len() as u64, table.evicted() - evicted);
                assert!(forgotten.iter().all(|time| Some(time) < table.oldest()));
                assert!(model.iter().all(|(key, time)| table.get(*key) == Some(time)));
                assert!(table.bytes <= budget && table.queue.len() <= MIN_SLOTS + 2 * model.len());
            }
        }
    }
}
