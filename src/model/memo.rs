//! A small cache for a slow function of a name, since the same few names come with every event.

use std::cell::Cell;

use xxhash_rust::xxh3::xxh3_64;

const SLOTS: usize = 256;

/// A direct-mapped cache, for use in a `thread_local!`. The function must always give the same
/// result for a name, or results would depend on which thread handled which event.
pub struct Memo<V>([Cell<Option<(u64, V)>>; SLOTS]);

impl<V: Copy> Memo<V> {
    pub const fn new() -> Self {
        Self([const { Cell::new(None) }; SLOTS])
    }

    #[inline]
    pub fn get(&self, name: &[u8], work_out: impl FnOnce() -> V) -> V {
        let key = xxh3_64(name);
        let slot = &self.0[key as usize % SLOTS];
        if let Some((known, value)) = slot.get()
            && known == key
        {
            return value;
        }
        let value = work_out();
        slot.set(Some((key, value)));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_share_a_slot_keep_their_own_results() {
        let memo = Memo::new();
        for number in (0..4 * SLOTS).chain(0..4 * SLOTS) {
            let name = number.to_string();
            assert_eq!(memo.get(name.as_bytes(), || number), number);
            assert_eq!(memo.get(name.as_bytes(), || unreachable!("it is known")), number);
        }
    }
}
