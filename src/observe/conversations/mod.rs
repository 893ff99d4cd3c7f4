//! One record for each conversation, which holds everything that the observer remembers about it.

mod agenda;
mod by_key;
mod eviction;
#[cfg(test)]
mod tests;

pub use agenda::{Agenda, Listing};
pub use by_key::ByKey;
use eviction::{Forgotten, Pace};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::detect::Record;
use super::memory::{Memory, Share};
use super::prefetch::prefetch;
use crate::model::Subjects;

/// What one detector keeps in a conversation's record.
pub trait Part: Default {
    /// The bytes that it uses on the heap, assuming that each event name uses `per_name` bytes.
    fn heap(&self, per_name: usize) -> usize;

    fn stake(&self) -> Stake;

    /// Prefetches the memory that the conversation's next event will need.
    fn prefetch(&self) {}
}

/// How many items to add to the capacity of a full list in a record. Doubling would waste much of a
/// short conversation's memory.
pub fn growth_of(length: usize) -> usize {
    if length == 0 { 2 } else { (length / 2).max(3) }
}

/// What a detector would lose if the record were evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    Nothing,
    /// History that the detector needs only if the conversation continues.
    History,
    /// A pending decision, such as a running timeout. It is needed even if no more events come.
    OpenQuestion,
}

impl Stake {
    pub fn history_if(has_any: bool) -> Self {
        if has_any { Self::History } else { Self::Nothing }
    }
}

impl Part for () {
    fn heap(&self, _: usize) -> usize {
        0
    }

    fn stake(&self) -> Stake {
        Stake::Nothing
    }
}

/// A record with a copy of everything that eviction ranks it by, so that ranking does not have to
/// load the records.
struct Slot {
    record: Box<Record>,
    /// The record's position in the order of creation.
    number: u64,
    /// The value of `Conversations::events` when the record was last used.
    used: u64,
    bytes: u32,
    /// The most heap bytes that the name of any of its events has used.
    per_name: u16,
    has_open_question: bool,
    /// The conversation has already been counted in `unchecked`.
    is_counted: bool,
}

/// The fixed cost of a conversation: its record, and two map slots because the map can be half
/// empty.
const FIXED_BYTES: usize = 2 * size_of::<(u64, Slot)>() + size_of::<Record>();

pub struct Conversations {
    slots: HashMap<u64, Slot>,
    /// The keys of the records that may have changed since their size was last measured.
    in_hand: SmallVec<[u64; 4]>,
    /// The number of events so far. It serves as the clock here, because events are what fills
    /// memory.
    events: u64,
    made: u64,
    bytes: usize,
    /// Finished conversations are kept up to `budget` bytes, and live ones up to `budget + loan`.
    budget: usize,
    loan: usize,
    /// Past this many bytes it is time to evict.
    threshold: usize,
    pace: Pace,
    forgotten: Forgotten,
    evicted: u64,
    unchecked: u64,
    missed: (Subjects, u64),
}

impl Conversations {
    pub fn new(memory: Memory) -> Self {
        Self {
            slots: HashMap::default(),
            in_hand: SmallVec::new(),
            events: 0,
            made: 0,
            bytes: 0,
            budget: memory.share(Share::Conversations),
            loan: memory.share(Share::Loan),
            threshold: memory.share(Share::Conversations),
            pace: Pace::default(),
            forgotten: Forgotten::new(memory.share(Share::Forgotten)),
            evicted: 0,
            unchecked: 0,
            missed: (Subjects::NONE, 0),
        }
    }

    /// Returns the record of a conversation that the current event belongs to, creating it if
    /// needed.
    pub fn entry(&mut self, key: u64) -> &mut Record {
        self.hold(key);
        let Self { slots, events, made, pace, forgotten, unchecked, missed, .. } = self;
        let slot = slots.entry(key).or_insert_with(|| {
            let loss = forgotten.recall(key, *events, pace);
            if loss.subjects != Subjects::NONE {
                *missed = (missed.0 | loss.subjects, missed.1 + 1);
            }
            *unchecked += loss.newly_unchecked;
            *made += 1;
            Slot {
                record: Box::default(),
                number: *made,
                used: *events,
                bytes: 0,
                per_name: 0,
                has_open_question: false,
                is_counted: loss.is_counted,
            }
        });
        if slot.used < *events {
            pace.note(*events - std::mem::replace(&mut slot.used, *events), 1);
        }
        &mut slot.record
    }

    /// Returns a record if it exists. Unlike [`Self::entry`], this does not mark the conversation
    /// as active.
    pub fn get(&mut self, key: u64) -> Option<&mut Record> {
        self.hold(key);
        self.slots.get_mut(&key).map(|slot| &mut *slot.record)
    }

    pub fn has(&self, key: u64) -> bool {
        self.slots.contains_key(&key)
    }

    fn hold(&mut self, key: u64) {
        if self.in_hand.last() != Some(&key) {
            self.in_hand.push(key);
        }
    }

    /// Looks `key` up only to load its slot into the CPU cache.
    pub fn warm(&self, key: u64) {
        std::hint::black_box(self.slots.contains_key(&key));
    }

    pub fn prefetch_record(&self, key: u64) {
        self.slots.get(&key).inspect(|slot| prefetch(&*slot.record));
    }

    pub fn prefetch_parts(&self, key: u64) {
        self.slots.get(&key).inspect(|slot| slot.record.prefetch());
    }

    /// Call this after the detectors have seen an event, to update sizes and evict if needed.
    /// `name_heap` is the heap size of the event's name.
    pub fn end_event(&mut self, name_heap: usize) {
        self.weigh(name_heap);
        if self.bytes > self.threshold {
            self.evict();
        }
        self.events += 1;
    }

    fn weigh(&mut self, name_heap: usize) {
        for key in self.in_hand.drain(..) {
            let Some(slot) = self.slots.get_mut(&key) else { continue };
            slot.per_name = slot.per_name.max(name_heap.try_into().unwrap_or(u16::MAX));
            let bytes = FIXED_BYTES + slot.record.heap(slot.per_name.into());
            let before = std::mem::replace(&mut slot.bytes, bytes.try_into().unwrap_or(u32::MAX));
            self.bytes = self.bytes + slot.bytes as usize - before as usize;
            slot.has_open_question = slot.record.at_stake(Stake::OpenQuestion) != Subjects::NONE;
        }
    }

    /// How many bytes the records use beyond `budget`.
    pub fn borrowed(&self) -> usize {
        self.bytes.saturating_sub(self.budget)
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    /// How many conversations were evicted before they were fully checked.
    pub fn unchecked(&self) -> u64 {
        self.unchecked
    }

    /// Returns the subjects that needed an evicted record since the last call, and how often.
    pub fn take_missed(&mut self) -> (Subjects, u64) {
        // Timeouts change records too, and on a quiet bus no event may follow to update their
        // sizes.
        self.weigh(0);
        std::mem::take(&mut self.missed)
    }
}
