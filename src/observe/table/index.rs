//! A hash set in one flat array, with linear probing.
//!
//! Unlike the standard library's set, it usually finds an entry within one cache line, and can
//! prefetch that line. The observer's tables are far larger than the CPU cache, so cache misses are
//! most of their cost.

use crate::observe::prefetch::prefetch;

const EMPTY: u64 = 0;
const MIN_CELLS: usize = 16;

/// The high 32 bits of an entry are its hash, and the low 32 bits are the caller's data. No entry
/// may be zero.
#[derive(Default)]
pub struct Index {
    /// An entry is in its home cell, or in the first cell after it that was free.
    cells: Vec<u64>,
    len: usize,
}

impl Index {
    /// Creates an index that can hold this many entries without growing.
    pub fn with_room(entries: usize) -> Self {
        Self { cells: vec![EMPTY; MIN_CELLS.max(entries / 3 * 4 + 8)], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn home(&self, entry: u64) -> usize {
        (((entry >> 32) * self.cells.len() as u64) >> 32) as usize
    }

    fn after(&self, cell: usize) -> usize {
        if cell + 1 == self.cells.len() { 0 } else { cell + 1 }
    }

    pub fn prefetch(&self, hash: u64) {
        self.cells.get(self.home(hash)).inspect(|cell| prefetch(*cell));
    }

    /// Finds the first entry that has the same high 32 bits as `hash` and that `is_it` accepts.
    /// Returns its cell and the entry.
    #[inline]
    pub fn find(&self, hash: u64, is_it: impl Fn(u64) -> bool) -> Option<(usize, u64)> {
        let mut cell = self.home(hash);
        loop {
            match *self.cells.get(cell)? {
                EMPTY => return None,
                entry if entry >> 32 == hash >> 32 && is_it(entry) => return Some((cell, entry)),
                _ => cell = self.after(cell),
            }
        }
    }

    pub fn insert(&mut self, entry: u64) {
        if 4 * (self.len + 1) > 3 * self.cells.len() {
            let entries = std::mem::replace(self, Self::with_room(self.len * 3 / 2)).cells;
            entries.into_iter().filter(|it| *it != EMPTY).for_each(|it| self.insert(it));
        }
        let mut cell = self.home(entry);
        while self.cells[cell] != EMPTY {
            cell = self.after(cell);
        }
        self.cells[cell] = entry;
        self.len += 1;
    }

    /// Removes `entry`, and returns whether it was present.
    pub fn remove(&mut self, entry: u64) -> bool {
        let Some((mut hole, _)) = self.find(entry, |it| it == entry) else { return false };
        let mut cell = self.after(hole);
        // Move back the entries that had probed past the hole, so that a search does not stop early
        // at it.
        while self.cells[cell] != EMPTY {
            let way_from = |from: usize| cell.wrapping_sub(from);
            if way_from(self.home(self.cells[cell])) >= way_from(hole) {
                (self.cells[hole], hole) = (self.cells[cell], cell);
            }
            cell = self.after(cell);
        }
        self.cells[hole] = EMPTY;
        self.len -= 1;
        true
    }
}
