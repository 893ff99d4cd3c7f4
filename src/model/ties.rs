//! The values in a message that may tie it to the other messages of its conversation.

/// Where a candidate value came from. Earlier variants are likelier to identify a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TieSort {
    /// Its field has one of the usual names of a conversation.
    Named,
    Trace,
    Key,
    Text,
    Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tie {
    pub sort: TieSort,
    /// Hashes of the path and of the value. [`Ties::fill_keys`] sets them.
    pub path_key: u64,
    pub value_key: u64,
    /// Where its path starts in [`Ties::text`], where its value starts, and where that ends.
    bounds: [u16; 3],
}

/// A message's candidates for its conversation id. The decoder sees one message at a time, so it
/// only lists them, and the observer chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ties {
    text: String,
    pub list: Vec<Tie>,
    /// Nothing else in the message is readable, so it counts as an event only if one of these
    /// values links it to a conversation.
    pub is_all_there_is: bool,
}

impl Ties {
    const MAX: usize = 32;
    const MAX_BYTES_EACH: usize = 320;

    pub fn new() -> Self {
        Self { text: String::with_capacity(320), list: Vec::with_capacity(10), ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.list.len() == Self::MAX
    }

    /// Adds a candidate. The parts of `path` are concatenated with no separator.
    pub fn add(&mut self, sort: TieSort, path: &[&str], value: &str) {
        let length = path.iter().map(|part| part.len()).sum::<usize>() + value.len();
        if self.is_full() || value.is_empty() || length > Self::MAX_BYTES_EACH {
            return;
        }
        let start = self.text.len();
        self.text.extend(path.iter().copied());
        let middle = self.text.len();
        self.text.push_str(value);
        let bounds = [start, middle, self.text.len()].map(|bound| bound as u16);
        self.list.push(Tie { sort, path_key: 0, value_key: 0, bounds });
    }

    pub fn fill_keys(&mut self, key_of: impl Fn(&str) -> u64) {
        for index in 0..self.list.len() {
            let tie = self.list[index];
            let (path_key, value_key) = (key_of(self.path(&tie)), key_of(self.value(&tie)));
            self.list[index] = Tie { path_key, value_key, ..tie };
        }
    }

    /// The candidate's path, written as in `--map`.
    pub fn path(&self, tie: &Tie) -> &str {
        &self.text[tie.bounds[0].into()..tie.bounds[1].into()]
    }

    pub fn value(&self, tie: &Tie) -> &str {
        &self.text[tie.bounds[1].into()..tie.bounds[2].into()]
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.text.capacity() + self.list.capacity() * size_of::<Tie>()
    }
}
