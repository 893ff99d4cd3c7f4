//! Hashes of words, and sets of them.

const BITS: u32 = 14;

/// A word's hash. It can be short because words are only counted: a collision changes a ratio
/// slightly, but decides nothing by itself.
pub type Word = u16;

/// Folds `item` into a running hash, with a fixed seed so that results are reproducible.
pub fn mix(hash: u64, item: u64) -> u64 {
    let product =
        (hash.rotate_left(23) ^ item ^ 0x2545_f491_4f6c_dd1d).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

pub fn word(hash: u64) -> Word {
    (hash >> (64 - BITS)) as Word
}

/// The high 32 bits of a hash, which are the better mixed.
pub fn short(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// `part / whole`. A `whole` of 0 is treated as 1.
pub fn share(part: usize, whole: usize) -> f32 {
    let float = |count| f32::from(u16::try_from(count).unwrap_or(u16::MAX));
    float(part) / float(whole.max(1))
}

/// A set of words that lives on the stack.
#[derive(Clone)]
pub struct WordSet([u64; 1 << (BITS - 6)]);

impl WordSet {
    pub fn new() -> Self {
        Self([0; _])
    }

    /// Returns whether the word was new.
    pub fn insert(&mut self, word: Word) -> bool {
        let new = !self.contains(word);
        self.0[usize::from(word >> 6) % self.0.len()] |= 1 << (word & 63);
        new
    }

    /// Returns how many of the words were new.
    pub fn insert_all(&mut self, words: &[Word]) -> usize {
        words.iter().map(|&word| usize::from(self.insert(word))).sum()
    }

    pub fn count_known(&self, words: &[Word]) -> usize {
        words.iter().map(|&word| usize::from(self.contains(word))).sum()
    }

    pub fn contains(&self, word: Word) -> bool {
        self.0[usize::from(word >> 6) % self.0.len()] >> (word & 63) & 1 == 1
    }
}
