//! The recent turns of a conversation, and how a new turn compares with them.

use std::collections::VecDeque;

use xxhash_rust::xxh3::xxh3_64;

use super::Turn;
use super::sketch::Sketch;
use super::words::{WordSet, mix, share, short};
use crate::model::EventKind;
use crate::observe::prefetch::prefetch;

pub const MAX_TURNS: usize = 48;
/// With the turns themselves, this keeps a conversation under 16 KB.
const MAX_SKETCH_BYTES: usize = 11_500;
/// Tokens from which a text has numbers in passing, as code and essays do.
const LONG_TEXT: u16 = 40;

/// How a turn stands to the earlier ones of its voice.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Change {
    /// Said before, noise aside.
    Same,
    /// The voice's first message.
    First,
    /// Other words, which may or may not say something new.
    Worded,
    /// A long text, reworded, in which a number changed too: progress only if it has an effect.
    Tweaked,
    /// A new item, measurement or result: progress, however few words changed.
    Moved,
}

#[derive(Clone)]
pub struct Entry {
    pub sketch: Sketch,
    pub agent: u32,
    /// Zero when unknown.
    pub to: u32,
    /// Sender, recipient, kind and tool together. Only turns of one voice repeat each other, so
    /// a relay or a fan-out is no repetition.
    pub voice: u32,
    pub kind: EventKind,
    pub change: Change,
    pub has_payload: bool,
    /// The run of fruitless rounds that ends here: the ordinal of its first turn, its length, and
    /// whether all of it was verbatim.
    pub since: u32,
    pub rounds: u32,
    pub verbatim: bool,
}

impl Entry {
    pub fn new(turn: &Turn<'_>) -> Self {
        let name = |name: &str| short(xxh3_64(name.as_bytes())) | 1;
        let (agent, to) = (name(turn.agent), turn.to.map_or(0, name));
        let parts = [agent, to, turn.tool.map_or(0, name), turn.kind as u32];
        Self {
            sketch: Sketch::new(turn.payload, turn.kind.is_call()),
            agent,
            to,
            voice: short(parts.into_iter().map(u64::from).fold(0, mix)),
            kind: turn.kind,
            change: Change::Worded,
            has_payload: !turn.payload.is_empty(),
            since: 0,
            rounds: 1,
            verbatim: true,
        }
    }

    /// How it stands if its voice has said nothing before.
    pub fn as_first(&self) -> Change {
        if self.kind == EventKind::Message { Change::First } else { Change::Moved }
    }

    /// The share of words in common with the turn whose `count` words are in `set`.
    pub fn likeness(&self, set: &WordSet, count: usize) -> f32 {
        share(2 * set.count_known(&self.sketch.words), self.sketch.words.len() + count)
    }
}

#[derive(Clone, Default)]
pub struct Window {
    pub turns: VecDeque<Entry>,
    sketch_bytes: usize,
}

impl Window {
    pub fn push(&mut self, entry: Entry) {
        self.sketch_bytes += entry.sketch.bytes();
        while self.turns.len() >= MAX_TURNS || self.sketch_bytes > MAX_SKETCH_BYTES {
            let Some(oldest) = self.turns.pop_front() else { break };
            self.sketch_bytes -= oldest.sketch.bytes();
        }
        if self.turns.len() == self.turns.capacity() {
            // Turns are the largest part of a record, so they grow in the smallest steps.
            let growth = (self.turns.len() / 2).max(2);
            self.turns.reserve_exact(growth.min(MAX_TURNS - self.turns.len()));
        }
        self.turns.push_back(entry);
    }

    pub fn bytes(&self) -> usize {
        self.turns.capacity() * size_of::<Entry>() + self.sketch_bytes
    }

    pub fn prefetch(&self) {
        prefetch(self.turns.as_slices().0);
    }

    /// Compares a new turn, whose words are in `set`, with what its voice said before.
    pub fn change(&self, entry: &Entry, set: &WordSet) -> Change {
        let new = &entry.sketch;
        let earlier =
            || self.turns.iter().rev().filter(|e| e.voice == entry.voice).map(|e| &e.sketch);
        if earlier().any(|old| old.gist == new.gist) {
            return Change::Same;
        }
        let Some(last) = earlier().next() else { return entry.as_first() };
        if entry.kind.is_llm() || earlier().any(|old| old.template == new.template) {
            return Change::Moved;
        }
        let kept = set.count_known(&last.words);
        let no_new_word = kept == new.words.len();
        // Rewording adds and drops numbers freely; progress puts a new one in an old one's place.
        let replaced = || {
            last.values.iter().any(|value| !new.values.contains(value))
                && new.values.iter().any(|value| earlier().all(|old| !old.values.contains(value)))
        };
        // The same length with a word or two swapped: a form filled in anew.
        let refilled = last.length == new.length && kept + 2 >= new.words.len();
        let renamed = || refilled && earlier().all(|old| old.names != new.names);
        // The same text with more struck out than ever: a list being worked off.
        let shrunk = || no_new_word && kept > 0 && earlier().all(|old| kept < old.words.len());
        match entry.kind {
            EventKind::Message if renamed() || shrunk() => Change::Moved,
            EventKind::ToolCall if refilled => Change::Moved,
            EventKind::Message | EventKind::ToolCall if !replaced() => Change::Worded,
            EventKind::Message if new.chat && new.length > LONG_TEXT => Change::Tweaked,
            // Tools do not rephrase: one new word in a result is news.
            EventKind::ToolResult | EventKind::Error if no_new_word && !shrunk() => Change::Worded,
            _ => Change::Moved,
        }
    }
}
