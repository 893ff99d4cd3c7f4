//! The loop state of one conversation. It counts fruitless rounds, and reports each loop only once.

use super::round::Round;
use super::window::{Aside, Change, MAX_TURNS, SketchedTurn, Window};
use super::words::{WordSet, share};
use super::{LoopStatus, Occasion, Tuning, small_talk};
use crate::model::EventKind;

/// How many turns with new content end a loop. A single one is usually a detour within the same
/// loop.
const NEWS_TO_END: u8 = 2;
/// Rounds that may be real work need this many times as many repeats to count as a loop.
const BENEFIT_OF_THE_DOUBT: u32 = 2;

/// Follows one conversation. Push its turns in order.
#[derive(Clone, Default)]
pub struct Progress {
    window: Window,
    /// The number of turns so far. It wraps, which is harmless because only differences are used.
    pushed: u16,
    /// The latest rounds are slow, cheap polls of a job that is still running.
    is_waiting: bool,
    episode: Option<Episode>,
}

#[derive(Clone, Copy)]
struct Episode {
    /// Whether the loop consists of model calls only.
    llm: bool,
    /// Turns since the last fruitless round. `news` is how many of them had new content.
    idle: u8,
    news: u8,
}

impl Progress {
    /// Takes the conversation's next turn.
    pub fn push(
        &mut self,
        mut entry: SketchedTurn,
        occasion: &Occasion<'_>,
        tuning: &Tuning,
    ) -> LoopStatus {
        self.pushed = self.pushed.wrapping_add(1);
        if entry.kind.is_llm() && !entry.has_payload {
            return self.ongoing();
        }
        let follows_call =
            || self.window.turns.back().is_some_and(|it| it.kind == EventKind::ToolCall);
        if entry.kind == EventKind::ToolCall {
            self.window.mark_thoughts(&entry);
        } else if occasion.is_prompt && follows_call() {
            // A transcript that has no tool role gives a tool's result the user's role.
            entry.kind = EventKind::ToolResult;
        }
        (entry.ordinal, entry.since, entry.change) = (self.pushed, self.pushed, entry.as_first());
        entry.millis = occasion.millis;
        entry.tokens = occasion.tokens.try_into().unwrap_or(u16::MAX);
        entry.debut = self.pushed.try_into().unwrap_or(u8::MAX);
        if let Some(old) = self.window.turns.iter().find(|old| old.voice == entry.voice) {
            entry.debut = old.debut;
            self.compare(&mut entry, occasion, tuning);
        }
        if small_talk::is_small_talk(&self.window, &entry, occasion) {
            entry.aside = Some(Aside::SmallTalk);
            self.count_small_talk(&mut entry);
        }
        let step = if self.episode.is_some() {
            self.follow(&entry, tuning)
        } else {
            self.begin(&entry, tuning)
        };
        self.window.push(entry);
        step
    }

    fn compare(&mut self, entry: &mut SketchedTurn, occasion: &Occasion<'_>, tuning: &Tuning) {
        let mut words = WordSet::new();
        words.insert_all(entry.sketch.words());
        (entry.change, entry.drift) = self.window.change(entry, &words);
        let Some(round) = Round::fruitless(&self.window, (entry, occasion), &words, tuning) else {
            return;
        };
        // While waiting for a job, only the job's own answer can end the wait, and not what the
        // agent or its model says about it.
        let has_last_word = !self.is_waiting || entry.kind != EventKind::Message;
        // An early poll does not end the wait by itself, because its answer may show that the job
        // is done.
        self.is_waiting = (round.is_patient() || entry.kind == EventKind::ToolCall)
            && round
                .is_worth_a_wait()
                .filter(|_| has_last_word && !entry.kind.is_llm())
                .unwrap_or(self.is_waiting);
        let first = round.first();
        (entry.since, entry.rounds, entry.verbatim, entry.doubtful) = (
            first.since,
            first.rounds.saturating_add(1),
            first.verbatim && round.verbatim(),
            first.doubtful || round.is_doubtful(),
        );
    }

    /// Counts every two turns of small talk as one fruitless round, whoever speaks.
    fn count_small_talk(&self, entry: &mut SketchedTurn) {
        let Some((first, turns)) = small_talk::stretch(&self.window, entry) else { return };
        let rounds = u16::try_from(turns.div_ceil(2)).unwrap_or(u16::MAX);
        if rounds > entry.rounds || (entry.doubtful && rounds == entry.rounds) {
            (entry.since, entry.rounds) = (first.ordinal, rounds);
            (entry.verbatim, entry.doubtful) = (false, false);
        }
    }

    /// Resets the count of rounds, because something happened that this thread does not show. It
    /// has no effect during a reported loop.
    pub fn interrupt(&mut self) {
        if self.episode.is_none() {
            self.window = Window::default();
        }
    }

    pub fn prefetch(&self) {
        self.window.prefetch();
    }

    /// Heap in use: under 16 KB, however long the conversation.
    #[must_use]
    pub fn bytes(&self) -> usize {
        self.window.bytes()
    }

    fn ongoing(&self) -> LoopStatus {
        if self.episode.is_some() { LoopStatus::StillStuck } else { LoopStatus::Moving }
    }

    fn begin(&mut self, entry: &SketchedTurn, tuning: &Tuning) -> LoopStatus {
        // Do not count the round that a call opens, because its answer may still be new.
        let rounds = u32::from(entry.rounds) - u32::from(entry.kind.is_call());
        let factor = if entry.doubtful { BENEFIT_OF_THE_DOUBT } else { 1 };
        if rounds < tuning.rounds.max(2).saturating_mul(factor) || self.is_waiting {
            return LoopStatus::Moving;
        }
        self.episode = Some(Episode { llm: entry.kind.is_llm(), idle: 0, news: 0 });
        let turns = usize::from(self.pushed.wrapping_sub(entry.since)) + 1;
        LoopStatus::Stuck { turns, rounds, verbatim: entry.verbatim }
    }

    fn follow(&mut self, entry: &SketchedTurn, tuning: &Tuning) -> LoopStatus {
        let Some(mut episode) = self.episode else { return LoopStatus::Moving };
        if entry.rounds > 1 {
            episode = Episode { llm: episode.llm && entry.kind.is_llm(), idle: 0, news: 0 };
        } else if episode.llm || !entry.kind.is_llm() {
            episode.idle += 1;
            episode.news += u8::from(entry.aside.is_none() && self.is_news(entry, tuning));
        }
        let over = episode.news >= NEWS_TO_END || usize::from(episode.idle) >= MAX_TURNS;
        self.episode = (!over).then_some(episode);
        if over {
            // Clear the history, so that the next loop is counted from zero.
            self.window = Window::default();
        }
        self.ongoing()
    }

    fn is_news(&self, entry: &SketchedTurn, tuning: &Tuning) -> bool {
        if !matches!(entry.change, Change::First | Change::Worded) {
            return entry.change != Change::Same;
        }
        let mut known = WordSet::new();
        for turn in self.window.turns.iter().filter(|turn| !turn.kind.is_llm()) {
            known.insert_all(turn.sketch.words());
        }
        let words = entry.sketch.words();
        share(known.insert_all(words), words.len()) > tuning.novelty
    }
}
