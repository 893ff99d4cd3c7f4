//! A small map within a conversation's record, such as one with an entry for each speaker.

use super::growth_of;
use crate::observe::prefetch::prefetch;

/// The map is cleared when it reaches this size, because each insertion shifts the entries after
/// it.
const MAX_ENTRIES: usize = 4096;

/// Sorted by key.
pub struct ByKey<V>(Vec<(u64, V)>);

impl<V> Default for ByKey<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> ByKey<V> {
    fn place_of(&self, key: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |(key, _)| *key)
    }

    /// Returns the entry for `key`, calling `create` if there is none. If the map has to be cleared
    /// to make room, the number of lost entries is added to `dropped`.
    pub fn entry(&mut self, key: u64, create: impl FnOnce() -> V, dropped: &mut u64) -> &mut V {
        let place = self.place_of(key).unwrap_or_else(|mut place| {
            if self.0.len() == MAX_ENTRIES {
                (*dropped, place) = (*dropped + MAX_ENTRIES as u64, 0);
                self.0.clear();
            }
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(growth_of(self.0.len()));
            }
            self.0.insert(place, (key, create()));
            place
        });
        &mut self.0[place].1
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        Some(self.0.remove(self.place_of(key).ok()?).1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that it uses on the heap, assuming that each value uses `per_value` more.
    pub fn heap(&self, per_value: usize) -> usize {
        self.0.capacity() * size_of::<(u64, V)>() + self.0.len() * per_value
    }

    pub fn prefetch(&self) {
        prefetch(&self.0[..]);
    }
}
