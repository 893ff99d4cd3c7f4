//! Chooses which conversations to evict, and recognises an evicted one when it continues.
//!
//! Finished conversations are evicted first. Among live ones, evicting the least recently used
//! would remove each just before its next turn. So the newest are evicted instead, and the older
//! ones are checked in full. The same goes for conversations with a running timeout, where the
//! oldest is the next to be judged.

use foldhash::HashMap;

use super::{Conversations, Slot, Stake};
use crate::model::Subjects;

/// Ranking needs a pass over all slots, so eviction frees a batch at a time: the budget and the
/// loan together, divided by twice this number.
const SLACK: usize = 16;
/// Up to 1/8 of the records are evicted last because they were just used. This lets short
/// conversations be checked during a storm of long ones.
const SPARED: u64 = 8;
/// Up to 1/3 of the records are kept for the oldest running timeouts, so that some losses are still
/// found when live conversations alone would fill the memory.
const AWAITED: usize = 3;
/// A conversation counts as finished once its silence is longer than 99 in 100 of the pauses after
/// which other conversations continued.
const RARE_PAUSE: u64 = 100;
/// When there are too many evicted keys to remember, only 1 in 16 is kept.
const SAMPLE: u64 = 16;

/// A histogram of the pauses between a conversation's events. A pause is measured as the number of
/// events that the observer saw in the meantime.
pub struct Pace {
    /// Counts by bit length of the pause, so each bucket covers a power of two.
    pauses: [u64; u64::BITS as usize + 1],
}

impl Default for Pace {
    fn default() -> Self {
        Self { pauses: [0; _] }
    }
}

impl Pace {
    pub fn note(&mut self, pause: u64, count: u64) {
        self.pauses[(u64::BITS - pause.leading_zeros()) as usize] += count;
    }

    /// Returns the 99th percentile, rounded up to a power of two. Each call also decays the counts
    /// by 1/8, so that old pauses fade.
    fn longest_usual_pause(&mut self) -> u64 {
        let (rare, mut longer) = (self.pauses.iter().sum::<u64>() / RARE_PAUSE, 0);
        let bits = self.pauses.iter().rposition(|count| {
            longer += count;
            longer > rare
        });
        self.pauses.iter_mut().for_each(|count| *count -= count.div_ceil(8));
        bits.map_or(0, |bits| 2_u64.saturating_pow(bits as u32))
    }
}

/// What is remembered of an evicted conversation.
#[derive(Clone, Copy)]
struct Remnant {
    /// The low 32 bits of the event count when it was last used. The lowest bit holds `COUNTED`.
    used: u32,
    subjects: Subjects,
}

/// A flag in `Remnant::used`: the conversation has already been counted as unchecked.
const COUNTED: u32 = 1;

pub struct Forgotten {
    remnants: HashMap<u64, Remnant>,
    room: usize,
    /// Only the keys that are a multiple of this are kept.
    step: u64,
    /// The union of the subjects of all remnants that were not kept.
    unkept: Subjects,
    /// Even some keys that are a multiple of `step` were dropped.
    has_lost_samples: bool,
}

/// What was lost by evicting a conversation that has since continued.
#[derive(Default)]
pub struct Loss {
    pub subjects: Subjects,
    pub newly_unchecked: u64,
    pub is_counted: bool,
}

impl Forgotten {
    pub fn new(budget: usize) -> Self {
        // The map has a power-of-two number of buckets, and grows when 7/8 of them are full.
        let buckets = 1 << (budget / (size_of::<(u64, Remnant)>() + 1)).max(8).ilog2();
        let (remnants, room) = (HashMap::default(), buckets / 8 * 7);
        Self { remnants, room, step: 1, unkept: Subjects::NONE, has_lost_samples: false }
    }

    fn add(&mut self, key: u64, remnant: Remnant, now: u64) {
        if self.remnants.capacity() == 0 {
            // Take the whole budget at once. A map that doubles would make the process jump in size
            // long after it had seemed to settle.
            self.remnants.reserve(self.room);
        } else if self.remnants.len() >= self.room {
            self.thin_out(now);
        }
        if key.is_multiple_of(self.step) {
            self.remnants.insert(key, remnant);
        } else {
            self.unkept |= remnant.subjects;
        }
    }

    /// Makes room. The first call keeps a 1-in-`SAMPLE` sample of the keys. Later calls drop the
    /// older half of that sample.
    fn thin_out(&mut self, now: u64) {
        let age = |remnant: &Remnant| (now as u32).wrapping_sub(remnant.used);
        self.has_lost_samples = std::mem::replace(&mut self.step, SAMPLE) == SAMPLE;
        let oldest = self.remnants.values().map(age).max().filter(|_| self.has_lost_samples);
        let mut kept = Vec::new();
        // Draining keeps the map's memory, and leaves no deleted buckets that would make it grow.
        for (key, remnant) in self.remnants.drain() {
            let stays = key.is_multiple_of(SAMPLE)
                && oldest.is_none_or(|oldest| age(&remnant) < oldest / 2);
            self.unkept |= remnant.subjects.only_if(!stays);
            kept.extend(stays.then_some((key, remnant)));
        }
        self.remnants.extend(kept);
    }

    /// Call this for a conversation that has no record. Returns what was lost, if the conversation
    /// may have been evicted earlier.
    pub fn recall(&mut self, key: u64, now: u64, pace: &mut Pace) -> Loss {
        let is_sampled = key.is_multiple_of(self.step);
        let Some(remnant) = is_sampled.then(|| self.remnants.remove(&key)).flatten() else {
            let subjects = self.unkept.only_if(!is_sampled || self.has_lost_samples);
            return Loss { subjects, ..Loss::default() };
        };
        pace.note((now as u32).wrapping_sub(remnant.used & !COUNTED).into(), self.step);
        let newly_unchecked = if remnant.used & COUNTED == 0 { self.step } else { 0 };
        Loss { subjects: remnant.subjects, newly_unchecked, is_counted: true }
    }
}

/// The order of eviction: earlier variants are evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EvictionClass {
    Finished,
    /// It looks finished, but a timeout is still running.
    Awaited,
    Live,
    JustUsed,
}

impl Conversations {
    pub(super) fn evict(&mut self) {
        let usual_pause = self.pace.longest_usual_pause();
        let spared = self.slots.len() as u64 / SPARED;
        let rank = |slot: &Slot| match self.events - slot.used {
            silence if silence <= spared => (EvictionClass::JustUsed, slot.used),
            silence if silence <= usual_pause => (EvictionClass::Live, u64::MAX - slot.number),
            _ if slot.has_open_question => (EvictionClass::Awaited, u64::MAX - slot.number),
            _ => (EvictionClass::Finished, slot.used),
        };
        let mut ranked: Vec<_> = self.slots.iter().map(|(key, slot)| (rank(slot), *key)).collect();
        let mut awaited: Vec<_> = ranked
            .iter_mut()
            .map(|(rank, _)| rank)
            .filter(|it| it.0 == EvictionClass::Awaited)
            .collect();
        let surplus = awaited.len().saturating_sub(self.slots.len() / AWAITED);
        if surplus < awaited.len() {
            awaited.select_nth_unstable(surplus);
            awaited[surplus..].iter_mut().for_each(|rank| rank.0 = EvictionClass::Live);
        }
        let (slack, most) = ((self.budget + self.loan) / (2 * SLACK), self.budget + self.loan);
        // Until some conversation has had a second event, there is no way to tell which are
        // finished, so keep more of them.
        let for_finished = self.budget + if usual_pause == 0 { self.loan / 3 } else { 0 };
        let mut rest = &mut ranked[..];
        // Sort one chunk at a time, because usually only a few records need to be evicted.
        'evicting: while rest.len() > 1 {
            let (first, ..) = rest.select_nth_unstable(rest.len().div_ceil(SLACK - 2));
            first.sort_unstable();
            let length = first.len();
            let stretch = rest.split_off_mut(..length).unwrap_or_default();
            for (place, ((standing, _), key)) in stretch.iter().enumerate() {
                stretch.get(place + 4).inspect(|(_, key)| self.prefetch_record(*key));
                stretch.get(place + 2).inspect(|(_, key)| self.prefetch_parts(*key));
                let limit = if *standing == EvictionClass::Finished { for_finished } else { most };
                if self.bytes <= limit - slack {
                    break 'evicting;
                }
                self.forget(*key);
            }
        }
        self.threshold = (self.bytes + slack).clamp(self.budget, most);
    }

    fn forget(&mut self, key: u64) {
        let Some(slot) = self.slots.remove(&key) else { return };
        self.bytes -= slot.bytes as usize;
        self.evicted += 1;
        if slot.has_open_question {
            let subjects = slot.record.at_stake(Stake::OpenQuestion);
            self.missed = (self.missed.0 | subjects, self.missed.1 + 1);
            self.unchecked += u64::from(!slot.is_counted);
        }
        let used =
            slot.used as u32 & !COUNTED | u32::from(slot.is_counted || slot.has_open_question);
        let subjects = slot.record.at_stake(Stake::History);
        self.forgotten.add(key, Remnant { used, subjects }, self.events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_evicted_conversations_take_the_same_memory_from_first_to_last() {
        let (mut forgotten, mut capacities) = (Forgotten::new(1 << 14), Vec::new());
        for key in 0..50_000 {
            forgotten.add(key, Remnant { used: key as u32, subjects: Subjects::NONE }, key);
            capacities.push(forgotten.remnants.capacity());
        }
        capacities.dedup();
        assert_eq!(capacities, [forgotten.room]);
        assert!(forgotten.has_lost_samples);
    }
}
