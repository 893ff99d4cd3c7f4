//! The recent turns of a conversation, and how a new turn compares with them.

use std::collections::VecDeque;

use xxhash_rust::xxh3::xxh3_64;

use super::Turn;
use super::drift::Drift;
use super::sketch::{MAX_VALUES, Sketch};
use super::small_talk::EMPTY_WORDS;
use super::value::{Sort, Value};
use super::words::{WordSet, mix, share, short};
use crate::model::EventKind;
use crate::observe::prefetch::prefetch;

pub const MAX_TURNS: usize = 48;
/// With the turns themselves, this keeps a conversation under 16 KB.
const MAX_SKETCH_BYTES: usize = 12_200;
/// A text with more words and values than this has incidental numbers, as code and essays do.
const LONG_TEXT: u16 = 40;
/// A text counts as a filled-in template if its unchanged start and end have at least `LEAST_FRAME`
/// words, and make up `SHARE_OF_FRAME` of the words that it shares with the previous text.
const LEAST_FRAME: usize = 3;
const SHARE_OF_FRAME: f32 = 0.75;
/// How many bytes of a call's arguments are searched for a `sleep` command.
const START_OF_A_COMMAND: usize = 64;

/// How a turn compares with the earlier turns of its voice.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Change {
    /// The same as an earlier turn, apart from noise and drift.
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

/// The kinds of turn that are not part of the work itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aside {
    SmallTalk,
    /// An unaddressed message that an agent sends just before it calls a tool.
    Thought,
    /// A tool call that only sleeps or waits.
    Pause,
}

/// A turn as the window stores it: its sketch, and how it compared with earlier turns.
#[derive(Clone)]
pub struct SketchedTurn {
    pub sketch: Sketch,
    pub agent: u32,
    /// Zero when unknown.
    pub to: u32,
    /// A hash of the sender, recipient, kind and tool. Only turns of the same voice can repeat each
    /// other, so relaying or fanning out a message is not repetition.
    pub voice: u32,
    pub kind: EventKind,
    pub change: Change,
    pub drift: Drift,
    pub has_payload: bool,
    pub aside: Option<Aside>,
    /// Its position in the conversation, from 1. It wraps, as `millis` does.
    pub ordinal: u16,
    /// The position of its voice's first turn. Of two voices, the one that started later is the one
    /// that answers.
    pub debut: u8,
    /// Its time; zero if it has none.
    pub millis: u32,
    /// The tokens that it cost, capped at `u16::MAX`.
    pub tokens: u16,
    /// This field and the next three describe the run of fruitless rounds that ends here: the
    /// ordinal of its first turn, the number of rounds, whether all were verbatim, and whether real
    /// work could look like it for a while.
    pub since: u16,
    pub rounds: u16,
    pub verbatim: bool,
    pub doubtful: bool,
}

impl SketchedTurn {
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
            drift: Drift::NONE,
            has_payload: !turn.payload.is_empty(),
            aside: is_pause(turn).then_some(Aside::Pause),
            ordinal: 0,
            debut: 0,
            millis: 0,
            tokens: 0,
            since: 0,
            rounds: 1,
            verbatim: true,
            doubtful: false,
        }
    }

    /// The `Change` that it gets if it is the first turn of its voice.
    pub fn as_first(&self) -> Change {
        if self.kind == EventKind::Message { Change::First } else { Change::Moved }
    }

    pub fn is(&self, aside: Aside) -> bool {
        self.aside == Some(aside)
    }

    pub fn repeats_a_message(&self) -> bool {
        self.kind == EventKind::Message && self.change == Change::Same && self.drift == Drift::NONE
    }

    /// Zero if either has no time, or if they are out of order.
    pub fn seconds_since(&self, earlier: &Self) -> f32 {
        let millis = self.millis.wrapping_sub(earlier.millis).cast_signed().max(0);
        if self.millis == 0 || earlier.millis == 0 { 0.0 } else { millis as f32 / 1000.0 }
    }

    /// The share of words in common with another turn (the Dice coefficient). `set` holds that
    /// turn's `count` words.
    pub fn likeness(&self, set: &WordSet, count: usize) -> f32 {
        share(2 * set.count_known(self.sketch.words()), self.sketch.words().len() + count)
    }
}

fn is_pause(turn: &Turn<'_>) -> bool {
    let start = || &turn.payload[..turn.payload.floor_char_boundary(START_OF_A_COMMAND)];
    turn.kind == EventKind::ToolCall
        && (matches!(turn.tool, Some("sleep" | "wait")) || start().contains("\"sleep "))
}

#[derive(Clone, Default)]
pub struct Window {
    pub turns: VecDeque<SketchedTurn>,
    sketch_bytes: usize,
}

impl Window {
    pub fn push(&mut self, entry: SketchedTurn) {
        self.sketch_bytes += entry.sketch.bytes();
        while self.turns.len() >= MAX_TURNS || self.sketch_bytes > MAX_SKETCH_BYTES {
            let Some(oldest) = self.turns.pop_front() else { break };
            self.sketch_bytes -= oldest.sketch.bytes();
        }
        if self.turns.len() == self.turns.capacity() {
            // Turns are the largest part of a record, so grow in small steps.
            let growth = (self.turns.len() / 2).max(2);
            self.turns.reserve_exact(growth.min(MAX_TURNS - self.turns.len()));
        }
        self.turns.push_back(entry);
    }

    /// Marks the latest unaddressed messages of the agent that makes `call` as thoughts. A message
    /// that relays a model's answer is the agent's real output, and is not marked.
    pub fn mark_thoughts(&mut self, call: &SketchedTurn) {
        let is_own = |turn: &SketchedTurn| {
            turn.kind == EventKind::Message && turn.agent == call.agent && turn.to == 0
        };
        let count = self.turns.iter().rev().take_while(|turn| is_own(turn)).count();
        let start = self.turns.len() - count;
        let answer = start.checked_sub(1).map(|before| &self.turns[before]);
        let answer = answer.filter(|it| it.kind == EventKind::LlmResult).map(|it| it.sketch.gist);
        for turn in self.turns.range_mut(start..).filter(|it| Some(it.sketch.gist) != answer) {
            turn.aside = Some(Aside::Thought);
        }
    }

    pub fn bytes(&self) -> usize {
        self.turns.capacity() * size_of::<SketchedTurn>() + self.sketch_bytes
    }

    pub fn prefetch(&self) {
        prefetch(self.turns.as_slices().0);
    }

    /// Compares a new turn, whose words are in `set`, with what its voice said before.
    pub fn change(&self, entry: &SketchedTurn, set: &WordSet) -> (Change, Drift) {
        let new = &entry.sketch;
        let earlier = self.turns.iter().rev().filter(|old| old.voice == entry.voice);
        if earlier.clone().any(|old| old.sketch.gist == new.gist) {
            return (Change::Same, Drift::NONE);
        }
        let same_words = earlier.clone().filter(|old| old.sketch.template == new.template);
        let change = if same_words.clone().next().is_some() {
            with_other_values(entry, &same_words).map(|drift| (Change::Same, drift))
        } else if entry.kind.is_llm() {
            None
        } else {
            with_other_words(entry, &earlier, set)
        };
        change.unwrap_or((Change::Moved, Drift::NONE))
    }
}

/// Compares a turn with earlier ones that have the same words. `None` if its values show progress.
fn with_other_values<'a>(
    entry: &SketchedTurn,
    earlier: &(impl Iterator<Item = &'a SketchedTurn> + Clone),
) -> Option<Drift> {
    let new = &entry.sketch;
    // If a request consists of a single number, a new number is a new request.
    if new.values().len() == MAX_VALUES || (new.length == 1 && !entry.kind.is_result()) {
        return None;
    }
    let drift = Drift::of(entry, earlier, false)? | Drift::of(entry, earlier, true)?;
    let is_a_new_sample = entry.kind.is_llm() && drift.has(Drift::IN_PROSE);
    (drift != Drift::NONE && !is_a_new_sample).then_some(drift)
}

/// Compares a turn whose wording is new with the earlier turns. `None` if it shows progress.
fn with_other_words<'a>(
    entry: &SketchedTurn,
    turns: &(impl Iterator<Item = &'a SketchedTurn> + Clone),
    set: &WordSet,
) -> Option<(Change, Drift)> {
    let (new, earlier) = (&entry.sketch, || turns.clone().map(|turn| &turn.sketch));
    let last = earlier().next()?;
    // A different error is progress, however similar the tracebacks are.
    let fails_again = new.error != 0 && last.error != 0 && !entry.kind.is_call();
    if fails_again && earlier().all(|old| old.error != new.error) {
        return None;
    }
    // Rewording adds and drops numbers freely. Progress replaces an old number with a new one.
    let replaced = |in_prose| {
        let is_gone = |value: Value| value.sort() != Sort::Duration && !new.has(value);
        last.values_in(in_prose).any(is_gone)
            && new.values_in(in_prose).any(|it| earlier().all(|old| !old.has(it)))
    };
    let kept = set.count_known(last.words());
    let no_new_word = kept == new.words().len();
    // The same length with only a word or two swapped: a template that was filled in again.
    let refilled = last.length == new.length && kept + 2 >= new.words().len();
    let renamed = || refilled && earlier().all(|old| old.names != new.names);
    // The same text with fewer words than ever before: a to-do list that is getting shorter.
    let shrunk = || no_new_word && kept > 0 && earlier().all(|old| kept < old.words().len());
    match entry.kind {
        EventKind::Message if renamed() || shrunk() => return None,
        EventKind::Message => {}
        EventKind::ToolCall if !refilled => {}
        // Tools do not rephrase, so even one new word in a result is progress.
        EventKind::ToolResult | EventKind::Error if no_new_word && !shrunk() => {
            return Some((Change::Worded, Drift::NONE));
        }
        _ => return None,
    }
    let is_an_essay = entry.kind == EventKind::Message && new.is_chat() && new.length > LONG_TEXT;
    if is_an_essay && (replaced(false) || replaced(true)) {
        return Some((Change::Tweaked, Drift::NONE));
    }
    let mut drift = if replaced(false) { Drift::of(entry, turns, false)? } else { Drift::NONE };
    if replaced(true) {
        // If a call has arguments in fields, its free text is only a comment on them.
        if entry.kind.is_call() && new.values_in(false).next().is_some() {
            return Some((Change::Tweaked, drift));
        }
        drift = drift | Drift::of(entry, turns, true).filter(|it| !it.has(Drift::JUMPS))?;
    }
    if entry.kind == EventKind::Message && is_filled_in(new, &earlier(), kept) {
        drift = drift | Drift::FILLED_IN;
    }
    Some((Change::Worded, drift))
}

/// Whether `new` has the same start and end as the latest of the `earlier` turns, with new content
/// in between. `kept` is the number of words that the two share.
fn is_filled_in<'a>(
    new: &Sketch,
    earlier: &(impl Iterator<Item = &'a Sketch> + Clone),
    kept: usize,
) -> bool {
    let Some(last) = earlier.clone().next() else { return false };
    let same = |(new, old): &(&_, &_)| new == old;
    let head = new.words().iter().zip(last.words()).take_while(same).count();
    let (rest, old_rest) = (&new.words()[head..], &last.words()[head..]);
    let tail = rest.iter().rev().zip(old_rest.iter().rev()).take_while(same).count();
    // Short items often reuse words, so compare them with the previous turn only. A long text that
    // is reworded returns to older words, so compare it with all turns.
    let reach = if new.length > LONG_TEXT { MAX_TURNS } else { 1 };
    let has_content = |word: &_| {
        !EMPTY_WORDS.contains(*word)
            && earlier.clone().take(reach).all(|old| !old.words().contains(word))
    };
    // In a very short text, all the words but one are enough for a template.
    head + tail >= new.words().len().saturating_sub(1).clamp(1, LEAST_FRAME)
        && share(head + tail, kept) >= SHARE_OF_FRAME
        && rest.iter().any(has_content)
}
